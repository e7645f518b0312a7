#include "backends/cpu/kernels/lines.h"

#include <array>
#include <bit>
#include <cmath>
#include <functional>

#include "base/element.h"

namespace demitasse::kernels {
namespace {

/// Its items are lines; line i starts at element i % inner of block i / inner.
class LineKernel : public RangedKernel {
 protected:
  LineKernel(std::string_view name, const Target& target, const AroundAxis& shape,
             int64_t element_cost, size_t thread_scratch = 0)
      : RangedKernel(name, target, shape.outer * shape.inner,
                     shape.outer * shape.extent * shape.inner * element_cost, thread_scratch),
        shape_(shape) {}

  /// Where a line starts in a tensor whose lines have `extent` elements.
  int64_t start_of(int64_t line, int64_t extent) const {
    return line / shape_.inner * extent * shape_.inner + line % shape_.inner;
  }

  AroundAxis shape_;
};

template <typename T>
class Cumulative final : public LineKernel {
 public:
  Cumulative(const Target& target, const AroundAxis& shape, bool multiply, bool reverse)
      : LineKernel(multiply ? "cumprod" : "cumsum", target, shape, 16),
        multiply_(multiply),
        reverse_(reverse) {}

 private:
  /// float64 totals keep a long run of float32 from drifting.
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  /// Neighbouring lines advance together, so that memory is read in order.
  static constexpr int64_t kMaxLines = 64;

  void run_items(const Arguments& arguments, Range lines) const override {
    for (int64_t line = lines.begin; line < lines.end;) {
      const int64_t count =
          std::min({kMaxLines, lines.end - line, shape_.inner - line % shape_.inner});
      const int64_t start = start_of(line, shape_.extent);
      const T* input = arguments.input<T>(0) + start;
      T* output = arguments.output<T>(0) + start;
      if (multiply_) {
        accumulate(input, output, count, 1, std::multiplies<Total>());
      } else {
        accumulate(input, output, count, 0, std::plus<Total>());
      }
      line += count;
    }
  }

  template <typename Function>
  void accumulate(const T* input, T* output, int64_t count, Total identity,
                  Function function) const {
    std::array<Total, kMaxLines> totals;
    std::fill_n(totals.begin(), count, identity);
    for (int64_t step = 0; step < shape_.extent; ++step) {
      const int64_t at = (reverse_ ? shape_.extent - 1 - step : step) * shape_.inner;
      for (int64_t i = 0; i < count; ++i) {
        totals[i] = function(totals[i], static_cast<Total>(input[at + i]));
        output[at + i] = static_cast<T>(totals[i]);
      }
    }
  }

  bool multiply_;
  bool reverse_;
};

template <typename T>
class ArgExtreme final : public LineKernel {
 public:
  ArgExtreme(const Target& target, const AroundAxis& shape, bool largest)
      : LineKernel(largest ? "argmax" : "argmin", target, shape, 16), largest_(largest) {}

 private:
  void run_items(const Arguments& arguments, Range lines) const override {
    auto* positions = arguments.output<int64_t>(0);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const T* values = arguments.input<T>(0) + start_of(line, shape_.extent);
      positions[line] =
          largest_ ? find(values, std::less_equal<T>()) : find(values, std::greater_equal<T>());
    }
  }

  template <typename NoBetter>
  int64_t find(const T* values, NoBetter no_better) const {
    int64_t position = 0;
    T best = values[0];
    for (int64_t i = 0; i < shape_.extent; ++i) {
      const T value = values[i * shape_.inner];
      if (no_better(value, best)) continue;
      if (std::isnan(value)) return i;
      best = value;
      position = i;
    }
    return position;
  }

  bool largest_;
};

/// Ordered by key and then by position, so that any sort of these is stable.
struct Entry {
  uint64_t key;
  int64_t position;

  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// An unsigned number that orders as `value` does.
template <typename T>
uint64_t key_of(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return UINT64_MAX;
    const auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : static_cast<double>(value));
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

void order_first(Entry* entries, int64_t count, int64_t size) {
  if (count < size) std::nth_element(entries, entries + count, entries + size);
  std::sort(entries, entries + count);
}

template <typename T>
class Argsort final : public LineKernel {
 public:
  Argsort(const Target& target, const AroundAxis& shape, int64_t count, bool descending)
      : LineKernel("argsort", target, shape, 256, shape.extent * sizeof(Entry)),
        count_(count),
        flip_(descending ? UINT64_MAX : 0) {}

 private:
  void run_items(const Arguments& arguments, Range lines) const override {
    auto* entries = reinterpret_cast<Entry*>(arguments.scratch);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const T* values = arguments.input<T>(0) + start_of(line, shape_.extent);
      for (int64_t i = 0; i < shape_.extent; ++i) {
        entries[i] = {key_of(values[i * shape_.inner]) ^ flip_, i};
      }
      order_first(entries, count_, shape_.extent);
      int64_t* positions = arguments.output<int64_t>(0) + start_of(line, count_);
      for (int64_t i = 0; i < count_; ++i) positions[i * shape_.inner] = entries[i].position;
    }
  }

  int64_t count_;
  uint64_t flip_;
};

template <typename T>
class Search final : public RangedKernel {
 public:
  Search(const Target& target, int64_t length, int64_t count, bool right)
      : RangedKernel("bisection", target, count,
                     count * 8 * static_cast<int64_t>(std::bit_width<uint64_t>(length))),
        length_(length),
        right_(right) {}

 private:
  /// Searches advance together and without branches, so that their loads overlap.
  static constexpr int64_t kTogether = 16;

  void run_items(const Arguments& arguments, Range items) const override {
    for (int64_t first = items.begin; first < items.end; first += kTogether) {
      const int64_t count = std::min(kTogether, items.end - first);
      const T *sequence = arguments.input<T>(0), *values = arguments.input<T>(1) + first;
      int32_t* found = arguments.output<int32_t>(0) + first;
      if (right_) {
        bisect(sequence, values, found, count, [](T x, T value) { return x <= value; });
      } else {
        bisect(sequence, values, found, count, [](T x, T value) { return x < value; });
      }
      for (int64_t i = 0; i < count; ++i) {
        if (std::isnan(values[i])) found[i] = place_of_nan(sequence);
      }
    }
  }

  template <typename Precedes>
  void bisect(const T* sequence, const T* values, int32_t* found, int64_t count,
              Precedes precedes) const {
    std::fill_n(found, count, 0);
    // Each answer is at most `open` places after what has been found.
    for (auto open = static_cast<int32_t>(length_); open > 0; open /= 2) {
      const int32_t step = open - open / 2;
      for (int64_t i = 0; i < count; ++i) {
        found[i] += step * static_cast<int32_t>(precedes(sequence[found[i] + step - 1], values[i]));
      }
    }
  }

  int32_t place_of_nan(const T* sequence) const {
    const auto precedes = [&](T x) { return right_ || !std::isnan(x); };
    return static_cast<int32_t>(std::partition_point(sequence, sequence + length_, precedes) -
                                sequence);
  }

  int64_t length_;
  bool right_;
};

}  // namespace

KernelPointer make_cumulative(const Target& target, DType dtype, const AroundAxis& shape,
                              bool multiply, bool reverse) {
  return make_for_kernel_type<Cumulative>(dtype, target, shape, multiply, reverse);
}

KernelPointer make_arg_extreme(const Target& target, DType dtype, const AroundAxis& shape,
                               bool largest) {
  return visit_dtype(dtype, [&]<typename T>(T) -> KernelPointer {
    if constexpr (std::is_integral_v<T>) {
      return std::make_unique<ArgExtreme<T>>(target, shape, largest);
    } else {
      return make_for_kernel_type<ArgExtreme>(dtype, target, shape, largest);
    }
  });
}

KernelPointer make_argsort(const Target& target, DType dtype, const AroundAxis& shape,
                           int64_t count, bool descending) {
  return make_for_kernel_type<Argsort>(dtype, target, shape, count, descending);
}

KernelPointer make_search(const Target& target, DType dtype, int64_t length, int64_t count,
                          bool right) {
  return make_for_kernel_type<Search>(dtype, target, length, count, right);
}

}  // namespace demitasse::kernels
