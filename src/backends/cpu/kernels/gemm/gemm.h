// A cache-blocked matrix product on one thread: the engine of matmul and dense convolution.
#pragma once

#include <optional>

#include "backends/cpu/kernels/gemm/product_table.h"
#include "backends/cpu/kernels/gemm/streams.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/threading/threads.h"
#include "base/shape.h"

namespace demitasse::kernels {

/// How a matrix lies in memory. Strides are in elements, and one of the two is 1.
struct MatrixLayout {
  /// The operand's type, or float32 to be rounded to that, or that of its codes.
  DType stored = DType::kFloat32;
  int64_t row = 0;
  int64_t column = 1;
  /// Only for a right operand.
  std::optional<Coding> coding = std::nullopt;
};

inline bool has_nibbles(const MatrixLayout& layout) {
  return layout.coding && layout.coding->has_nibbles;
}

/// The bytes that `count` elements take.
inline int64_t stored_bytes(const MatrixLayout& layout, int64_t count) {
  return has_nibbles(layout) ? count / 2 : count * bytes_of(layout.stored);
}

/// From one contiguous row, or column, to the next.
inline int64_t line_bytes(const MatrixLayout& layout) {
  return stored_bytes(layout, layout.column == 1 ? layout.row : layout.column);
}

const Streams& streams_of(Isa isa, const MatrixLayout& layout);

/// The packed form of a right operand: panels of columns, each with all of its depth contiguous.
class Panels {
 public:
  Panels(Isa isa, const ProductTypes& types, int64_t depth, int64_t columns);

  const ProductKernel& kernel() const { return *kernel_; }
  int64_t word_bytes() const { return word_bytes_; }
  /// How many words hold this much depth.
  int64_t words(int64_t depth) const { return (depth + (1 << word_shift_) - 1) >> word_shift_; }

  int64_t count() const { return count_; }
  /// A panel's first column; for the one past the last, the number of columns.
  int64_t start(int64_t panel) const {
    return panel < count_ ? panel * kernel_->tile.columns : columns_;
  }
  /// The most that this many panels in a row can hold.
  int64_t max_columns(int64_t panels) const {
    return (panels - 1) * kernel_->tile.columns + kernel_->tile.max_columns;
  }
  int64_t padded(int64_t columns) const {
    return (columns + kernel_->tile.lanes - 1) & -kernel_->tile.lanes;
  }
  /// The bytes from one word of depth to the next.
  int64_t step(int64_t panel) const {
    return padded(start(panel + 1) - start(panel)) * word_bytes();
  }
  int64_t offset(int64_t panel) const { return start(panel) * words(depth_) * word_bytes(); }
  int64_t bytes() const { return round_up(padded(columns_) * words(depth_) * word_bytes(), 64); }

 private:
  const ProductKernel* kernel_;
  int64_t word_bytes_;
  int word_shift_;
  int64_t depth_;
  int64_t columns_;
  int64_t count_;
};

/// Packs blocks of a right operand.
class PanelPacker {
 public:
  PanelPacker(DType dtype, const Panels& panels, const MatrixLayout& layout);

  /// Writes the words of `depth`, which starts at a whole word, for each panel in `range`. A panel
  /// has room for `capacity` words, and this depth goes to its word `first_word`.
  void pack(const std::byte* b, Range range, Range depth, std::byte* to, int64_t capacity,
            int64_t first_word, const CodeTables& tables = {}) const;

 private:
  void repack(const std::byte* from, const MatrixLayout& layout, int64_t panel, int64_t depth,
              std::byte* words) const;

  Panels panels_;
  MatrixLayout layout_;
  int64_t element_bytes_;
  Repackers repackers_;
  /// Null unless the operand has a coding.
  Decoder decoder_;
};

struct GemmProblem {
  ProductTypes types;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  MatrixLayout a;
  /// Nothing if it comes as `Panels`.
  std::optional<MatrixLayout> b;
  int64_t result_row = 0;
  /// The panels are cut into this many pieces, and a call takes at most one.
  int64_t panel_pieces = 1;
};

class Gemm {
 public:
  /// A piece of the product. No range is empty, and the depth starts at a whole word.
  struct Ranges {
    Range rows;
    Range panels;
    Range depth;
  };

  Gemm(Isa isa, const GemmProblem& problem);

  const Panels& panels() const { return panels_; }

  /// A multiple of 64.
  int64_t scratch_bytes() const { return a_bytes_ + b_bytes_ + sums_bytes_; }
  /// "avx2 6x16"
  std::string description() const;

  /// The pointers are to the matrices' first elements, whatever the piece. Only a result of the
  /// compute type can be accumulated into.
  void run(const std::byte* a, const std::byte* b, std::byte* c, const Ranges& piece,
           bool accumulate, std::byte* scratch, const CodeTables& tables = {}) const;

 private:
  struct Call;

  void choose_blocks();
  void stage_a(const Call& call, Range rows, Range depth, PanelProduct& product) const;
  void prefetch_b(const Call& call, const Ranges& block, int64_t shares, int64_t share) const;
  /// Prefetches a panel's share of what will be packed after the rows from `row` on.
  void look_ahead(const Call& call, const Ranges& block, const Ranges& next, int64_t row,
                  int64_t panel) const;
  /// `next` has no depth if there is no further block.
  void multiply_block(const Call& call, const Ranges& block, const Ranges& next) const;

  GemmProblem problem_;
  Panels panels_;
  std::optional<PanelPacker> b_packer_;
  /// Null if `a` is read where it lies.
  Repackers::Function a_repacker_ = nullptr;
  /// Whether blocks are prefetched for packing.
  bool a_is_far_ = false;
  bool b_is_far_ = false;
  bool a_is_transposed_;
  int64_t a_element_bytes_;
  int64_t a_word_bytes_;
  int64_t c_element_bytes_;

  int64_t block_rows_ = 0;
  /// The rows that share one packed block of `b`.
  int64_t sweep_rows_ = 0;
  int64_t block_panels_ = 0;
  int64_t block_depth_ = 0;
  /// In words.
  int64_t staged_stride_ = 0;
  /// In bytes. A 16-bit result waits in scratch as float32 until its last block of depth.
  int64_t sums_row_ = 0;
  int64_t a_bytes_ = 0;
  int64_t b_bytes_ = 0;
  int64_t sums_bytes_ = 0;
};

/// At least `bytes`, and an odd number of cache lines, so that rows this far apart use every set.
constexpr int64_t spread_stride(int64_t bytes) { return (ceil_div(bytes, 64) | 1) * 64; }

/// The size of the nearly equal blocks, multiples of `unit` and at most about `most`, that cover
/// `extent`.
constexpr int64_t even_block(int64_t extent, int64_t most, int64_t unit = 1) {
  return round_up(ceil_div(extent, ceil_div(extent, most)), unit);
}

}  // namespace demitasse::kernels
