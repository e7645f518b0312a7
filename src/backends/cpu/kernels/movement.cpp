#include "backends/cpu/kernels/movement.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/kernels/scatter_rows.h"

namespace demitasse::kernels {
namespace {

/// `memcpy`, without the call for the sizes of single elements.
inline void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes) {
  // clang-format off
  switch (bytes) {
    case 1: std::memcpy(to, from, 1); break;
    case 2: std::memcpy(to, from, 2); break;
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    default: std::memcpy(to, from, bytes);
  }
  // clang-format on
}

/// Writes copies of one element.
class Filler {
 public:
  Filler(const std::byte* element, int64_t size)
      : element_(element),
        size_(size),
        uniform_(std::count(element, element + size, *element) == size) {}

  void operator()(std::byte* to, int64_t bytes) const {
    if (bytes == 0) return;
    if (uniform_) {
      std::memset(to, static_cast<int>(*element_), bytes);
      return;
    }
    copy_bytes(to, element_, size_);
    for (int64_t done = size_; done < bytes; done *= 2) {
      std::memcpy(to + done, to, std::min(done, bytes - done));
    }
  }

 private:
  const std::byte* element_;
  int64_t size_;
  bool uniform_;
};

/// One axis of a pad, in bytes. Its `count` pieces lie in the output with gaps around them.
struct PadLevel {
  int64_t count;
  int64_t input_piece;
  int64_t output_piece;
  int64_t low;
  int64_t high;
  int64_t interior;

  int64_t input_bytes() const { return count * input_piece; }
  int64_t output_bytes() const {
    return low + count * output_piece + std::max<int64_t>(count - 1, 0) * interior + high;
  }
  bool has_gaps() const { return low + high + interior > 0; }
};

/// The axes, outermost first, merged wherever no gap parts them. The last one's pieces are copied.
std::vector<PadLevel> levels_of(const PadProblem& problem) {
  std::vector<PadLevel> levels = {{1, problem.element_bytes, problem.element_bytes, 0, 0, 0}};
  for (size_t axis = problem.shape.size(); axis-- > 0;) {
    const PadLevel inner = levels.front();
    const int64_t piece = inner.output_bytes();
    PadLevel level = {
        problem.shape[axis],       inner.input_bytes(),        piece,
        problem.low[axis] * piece, problem.high[axis] * piece, problem.interior[axis] * piece};
    const bool innermost = levels.size() == 1;
    if (!inner.has_gaps() && (innermost || level.interior == 0)) {
      levels.erase(levels.begin());
      if (!innermost) {
        level.count *= inner.count;
        level.input_piece = inner.input_piece;
        level.output_piece = inner.output_piece;
      }
    }
    levels.insert(levels.begin(), level);
  }
  return levels;
}

class Pad final : public RangedKernel {
 public:
  Pad(const Target& target, std::vector<PadLevel> levels, int64_t element_bytes)
      : RangedKernel("pad", target, levels[0].count, levels[0].output_bytes()),
        levels_(std::move(levels)),
        element_bytes_(element_bytes) {}

 private:
  void run_items(const Arguments& arguments, Range items) const override {
    write(0, items, arguments.input(0), arguments.output(0),
          Filler(arguments.input(1), element_bytes_));
  }

  /// Writes some pieces of a level, each with the gap before it, and after the last that gap too.
  void write(size_t depth, Range pieces, const std::byte* input, std::byte* output,
             const Filler& fill) const {
    const PadLevel& level = levels_[depth];
    const bool copies = depth + 1 == levels_.size();
    const int64_t pitch = level.output_piece + level.interior;
    if (pieces.begin == 0) fill(output, level.low);
    if (copies && level.interior == 0) {
      std::memcpy(output + level.low + pieces.begin * pitch, input + pieces.begin * pitch,
                  (pieces.end - pieces.begin) * pitch);
    } else {
      for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
        const std::byte* from = input + piece * level.input_piece;
        std::byte* to = output + level.low + piece * pitch;
        if (piece > 0) fill(to - level.interior, level.interior);
        if (copies) {
          copy_bytes(to, from, level.input_piece);
        } else {
          write(depth + 1, {0, levels_[depth + 1].count}, from, to, fill);
        }
      }
    }
    if (pieces.end == level.count) fill(output + level.output_bytes() - level.high, level.high);
  }

  std::vector<PadLevel> levels_;
  int64_t element_bytes_;
};

/// Its items are the bytes of the output, so that a few long rows are shared out too.
class Concatenate final : public RangedKernel {
 public:
  Concatenate(const Target& target, int64_t rows, std::vector<int64_t> row_bytes, int64_t width)
      : RangedKernel("concatenate", target, rows * width, rows * width),
        row_bytes_(std::move(row_bytes)),
        width_(width) {}

 private:
  void run_items(const Arguments& arguments, Range bytes) const override {
    std::byte* output = arguments.output(0);
    for (int64_t row = bytes.begin / width_, at = row * width_; at < bytes.end; ++row) {
      for (size_t part = 0; part < row_bytes_.size(); ++part) {
        const int64_t size = row_bytes_[part];
        const int64_t begin = std::max(at, bytes.begin), end = std::min(at + size, bytes.end);
        if (begin < end) {
          copy_bytes(output + begin, arguments.input(part) + row * size + (begin - at),
                     end - begin);
        }
        at += size;
      }
    }
  }

  std::vector<int64_t> row_bytes_;
  int64_t width_;
};

class Gather final : public RangedKernel {
 public:
  Gather(const Target& target, const AroundAxis& source, int64_t count)
      : RangedKernel("gather", target, source.outer * count,
                     source.outer * count * (source.inner + kCostOfIndex)),
        source_(source),
        count_(count) {}

 private:
  void run_items(const Arguments& arguments, Range rows) const override {
    const auto [outer, extent, bytes] = source_;
    const auto* indices = arguments.input<int64_t>(1);
    const std::byte* table = arguments.input(0) + rows.begin / count_ * extent * bytes;
    std::byte* to = arguments.output(0) + rows.begin * bytes;
    for (int64_t row = rows.begin, turn = row % count_; row < rows.end; ++row, to += bytes) {
      const int64_t index = indices[turn];
      if (index >= 0 && index < extent) {
        copy_bytes(to, table + index * bytes, bytes);
      } else {
        std::memset(to, 0, bytes);
      }
      if (++turn == count_) {
        turn = 0;
        table += extent * bytes;
      }
    }
  }

  AroundAxis source_;
  int64_t count_;
};

class Overwrite final : public ScatterRows {
 public:
  Overwrite(const Target& target, const AroundAxis& source, int64_t count)
      : ScatterRows(target, source, count) {}

 private:
  void run_items(const Arguments& arguments, Range rows) const override {
    for_each_update(arguments, rows, copy_bytes);
  }
};

}  // namespace

KernelPointer make_pad(const Target& target, const PadProblem& problem) {
  return std::make_unique<Pad>(target, levels_of(problem), problem.element_bytes);
}

KernelPointer make_concatenate(const Target& target, int64_t rows,
                               const std::vector<int64_t>& row_bytes) {
  const int64_t width = std::accumulate(row_bytes.begin(), row_bytes.end(), int64_t{0});
  return std::make_unique<Concatenate>(target, rows, row_bytes, width);
}

KernelPointer make_gather(const Target& target, const AroundAxis& source, int64_t count) {
  return std::make_unique<Gather>(target, source, count);
}

KernelPointer make_overwrite(const Target& target, const AroundAxis& source, int64_t count) {
  return std::make_unique<Overwrite>(target, source, count);
}

}  // namespace demitasse::kernels
