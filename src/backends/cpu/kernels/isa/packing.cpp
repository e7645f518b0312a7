#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/tiles.h"
#include "backends/cpu/kernels/isa/deep_words.h"
#include "backends/cpu/kernels/isa/transpose.h"

namespace demitasse::kernels {
namespace {

/// Reads elements stored as `Stored` and makes words of their values in `T`.
template <typename Stored, typename T, bool kPairs>
struct Reader {
  using Element = Stored;
  using Vector = VectorOf<T>;
  static constexpr int kWidth = kLanesOf<T>;
  static constexpr int kDepth = kPairs ? 2 : 1;

  DEMITASSE_INLINE static Vector values(const Stored* from) {
    if constexpr (std::is_same_v<Stored, int8_t>) {
      return __builtin_convertvector(load_bytes(from), Floats);
    } else if constexpr (std::is_same_v<Stored, T>) {
      return load(from);
    } else {
      return round_to<T>(load(from));
    }
  }

  /// A vector of words from consecutive elements, of which `count` exist unless it is `kFull`.
  template <bool kFull>
  DEMITASSE_INLINE static Vector along(const Stored* from, int64_t count) {
    if constexpr (!kPairs) {
      return kFull ? values(from) : keep_first(values(from), count);
    } else if constexpr (kFull && std::is_same_v<Stored, T>) {
      return load_as<Floats>(from);
    } else {
      const Floats low = values(from);
      const Floats high = values(from + kLanes);
      BFloat16 pairs[2 * kLanes];
      store_results(pairs, kFull ? low : keep_first(low, count),
                    kFull ? high : keep_first(high, count - kLanes));
      return load_as<Floats>(pairs);
    }
  }

  /// A vector of words from one row, paired with the row `below` elements on if `has_next`.
  DEMITASSE_INLINE static Vector down(const Stored* from, int64_t below, bool has_next) {
    if constexpr (kPairs) {
      return Floats((UInts(values(from)) >> 16) |
                    (has_next ? UInts(values(from + below)) : UInts{}));
    } else {
      return values(from);
    }
  }
};

/// Reads int8, and makes words of two int16.
struct BytePairReader {
  using Element = int8_t;
  using Vector = Floats;
  static constexpr int kWidth = kLanes;
  static constexpr int kDepth = 2;

  template <bool kFull>
  DEMITASSE_INLINE static Floats along(const int8_t* from, int64_t count) {
    const UInts both = UInts(widen_bfloat16(load_as<Shorts>(from))) >> 16;
    const Ints first = Ints(both << 24) >> 24, second = Ints(both << 16) >> 24;
    return kFull ? paired(first, second)
                 : paired(keep_first(first, (count + 1) / 2), keep_first(second, count / 2));
  }

  DEMITASSE_INLINE static Floats down(const int8_t* from, int64_t below, bool has_next) {
    return paired(load_bytes(from), has_next ? load_bytes(from + below) : Ints{});
  }

  DEMITASSE_INLINE static Floats paired(Ints first, Ints second) {
    return Floats((UInts(first) & 0xffff) | (UInts(second) << 16));
  }
};

template <typename R>
void repack_along(const Repack& request) {
  const Repack block = request;
  constexpr int64_t kSpan = R::kWidth * R::kDepth;
  for (int64_t row = 0; row < block.rows; ++row) {
    const auto* from = elements<typename R::Element>(block.from) + row * block.from_row;
    std::byte* to = block.to + row * block.to_row * (kVectorBytes / R::kWidth);
    int64_t left = block.columns;
#pragma GCC unroll 2
    for (; left >= kSpan; left -= kSpan, from += kSpan, to += kVectorBytes) {
      store_as(to, R::template along<true>(from, left));
    }
    if (left > 0) store_as(to, R::template along<false>(from, left));
  }
}

template <typename R>
void repack_down(const Repack& request) {
  const Repack block = request;
  for (int64_t row = 0; row < block.rows; row += R::kDepth) {
    const auto* from = elements<typename R::Element>(block.from) + row * block.from_row;
    std::byte* to = block.to + row / R::kDepth * block.to_row * (kVectorBytes / R::kWidth);
    const bool has_next = row + 1 < block.rows;
    int64_t left = block.columns;
    for (; left >= R::kWidth; left -= R::kWidth, from += R::kWidth, to += kVectorBytes) {
      store_as(to, R::down(from, block.from_row, has_next));
    }
    if (left > 0) store_as(to, keep_first(R::down(from, block.from_row, has_next), left));
  }
}

template <typename R>
void repack_transposed(const Repack& request) {
  const Repack block = request;
  constexpr int64_t kSpan = R::kWidth * R::kDepth;
  constexpr int64_t kWordBytes = kVectorBytes / R::kWidth;
  const int64_t to_row = block.to_row * kWordBytes;
  for (int64_t row = 0; row < block.rows; row += R::kWidth) {
    const auto* from = elements<typename R::Element>(block.from) + row * block.from_row;
    std::byte* to = block.to + row * kWordBytes;
    const int64_t rows = block.rows - row;
    for (int64_t left = block.columns; left > 0;
         left -= kSpan, from += kSpan, to += R::kWidth * to_row) {
      if (rows >= R::kWidth && left >= kSpan) {
        typename R::Vector square[R::kWidth];
        DEMITASSE_UNROLL
        for (int i = 0; i < R::kWidth; ++i) {
          square[i] = R::template along<true>(from + i * block.from_row, left);
        }
        transpose(square);
        DEMITASSE_UNROLL
        for (int i = 0; i < R::kWidth; ++i) store_as(to + i * to_row, square[i]);
      } else {
        typename R::Vector square[R::kWidth];
        for (int i = 0; i < R::kWidth; ++i) {
          square[i] = i < rows ? R::template along<false>(from + i * block.from_row, left)
                               : typename R::Vector{};
        }
        transpose(square);
        for (int i = 0; i < R::kWidth && i * R::kDepth < left; ++i) {
          store_as(to + i * to_row, square[i]);
        }
      }
    }
  }
}

template <typename Stored, typename T, bool kPairs = false>
constexpr Repackers repackers_of() {
  using R = Reader<Stored, T, kPairs>;
  return {repack_along<R>, repack_down<R>, repack_transposed<R>};
}

Repackers paired([[maybe_unused]] DType stored, [[maybe_unused]] DType dtype) {
  if constexpr (kIsa.has(Isa::kAvx512Bf16)) {
    return stored == dtype ? repackers_of<BFloat16, BFloat16, true>()
                           : repackers_of<float, BFloat16, true>();
  }
  return {};
}

Repackers byte_pairs(DType /*stored*/, DType /*dtype*/) {
  using R = BytePairReader;
  return {repack_along<R>, repack_down<R>, repack_transposed<R>};
}

template <typename T, int kDepth>
Repackers deep([[maybe_unused]] DType stored, [[maybe_unused]] DType dtype) {
  if constexpr (kIsa.has(Isa::kNeon)) {
    const auto of = []<typename R>(R) -> Repackers {
      return {repack_along<R>, repack_deep_down<R>, repack_transposed<R>};
    };
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (stored != dtype) return of(DeepReader<float, T, kDepth>{});
    }
    return of(DeepReader<T, T, kDepth>{});
  }
  return {};
}

Repackers widened(DType stored, DType dtype) {
  if (stored == DType::kInt8) return {repack_along<Reader<int8_t, float, false>>, nullptr, nullptr};
  return visit_float_type(dtype, [&]<typename T>(T) {
    return stored == dtype ? repackers_of<T, T>() : repackers_of<ComputeType<T>, T>();
  });
}

template <typename From, typename To>
void unfold_stretches(const Stretches& request, const std::byte* image, std::byte* matrix) {
  const Stretches stretches = request;
  constexpr int kWidth = kLanesOf<From>;
  for (int64_t i = 0; i < stretches.count; ++i) {
    const int64_t start = stretches.start + i * stretches.step;
    To* to = elements<To>(matrix) + i * stretches.matrix_row;
    const From* from = elements<From>(image);
    const auto copy = [&](int64_t at) {
      if constexpr (std::is_same_v<From, To>) {
        std::memcpy(to + at, from + (start + at), kWidth * sizeof(To));
      } else {
        store(to + at, load(from + (start + at)));
      }
    };
    if (start >= 0 && start + stretches.length <= stretches.limit) [[likely]] {
      // The index is hidden, or the loop would become a call to memcpy for a vector or two.
      for (int64_t at = 0; at < stretches.length; at = opaque(at + kWidth)) copy(at);
      continue;
    }
    for (int64_t j = 0; j < stretches.length; j += kWidth) store(to + j, VectorOf<From>{});
    int64_t at = greater(0, -start);
    const int64_t end = lesser(stretches.length, stretches.limit - start);
    for (; at + kWidth <= end; at += kWidth) copy(at);
    if (at < end) store(to + at, keep_first(load(from + (start + at)), end - at));
  }
}

StretchFunction unfold(DType dtype, DType matrix) {
  if (matrix == DType::kBFloat16) return unfold_stretches<BFloat16, BFloat16>;
  return visit_float_type(
      dtype, []<typename T>(T) -> StretchFunction { return unfold_stretches<T, ComputeType<T>>; });
}

template <typename T>
void fold_stretches(const Stretches& request, const std::byte* matrix, std::byte* image) {
  const Stretches stretches = request;
  constexpr int kWidth = kLanesOf<T>;
  // A load that partly overlaps a recent store stalls, so close neighbours go in separate passes.
  const int64_t passes = stretches.step % kWidth == 0 ? 1 : lesser(stretches.count, kWidth);
  T* to = elements<T>(image);
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (int64_t i = pass; i < stretches.count; i += passes) {
      const int64_t start = stretches.start + i * stretches.step;
      const T* from = elements<T>(matrix) + i * stretches.matrix_row;
      int64_t at = greater(0, -start);
      const int64_t end = lesser(stretches.length, stretches.limit - start);
      for (; at + kWidth <= end; at += kWidth) {
        store(to + (start + at), load(to + (start + at)) + load(from + at));
      }
      if (at < end) {
        store(to + (start + at), load(to + (start + at)) + keep_first(load(from + at), end - at));
      }
    }
  }
}

StretchFunction fold(DType dtype) {
  return dtype == DType::kFloat64 ? fold_stretches<double> : fold_stretches<float>;
}

void sum(const std::byte* from, int64_t stride, int64_t terms, std::byte* to, DType dtype,
         int64_t count, bool accumulate) {
  if (dtype == DType::kInt32) {
    for (int64_t i = 0; i < count; i += kLanes) {
      UInts total = accumulate ? load_as<UInts>(to + 4 * i) : UInts{};
      for (int64_t term = 0; term < terms; ++term) {
        total += load_as<UInts>(from + 4 * (term * stride + i));
      }
      store_up_to(elements<float>(to) + i, Floats(total), count - i);
    }
    return;
  }
  visit_float_type(dtype, [=]<typename T>(T) {
    const auto* first = elements<ComputeType<T>>(from);
    for (int64_t i = 0; i < count; i += kLanesOf<T>) {
      auto total = load(first + i);
      for (int64_t term = 1; term < terms; ++term) total += load(first + term * stride + i);
      if (accumulate) total += load(elements<T>(to) + i);
      store_up_to(elements<T>(to) + i, total, count - i);
    }
  });
}

}  // namespace

template <>
const PackingTable& table_for<PackingTable, kIsa.features>() {
  static constexpr PackingTable kTable = {
      widened, paired, byte_pairs, deep<int8_t, 4>, deep<BFloat16, 4>, deep<int8_t, 8>,
      unfold,  fold,   sum};
  return kTable;
}

}  // namespace demitasse::kernels
