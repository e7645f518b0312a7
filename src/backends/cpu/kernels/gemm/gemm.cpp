#include "backends/cpu/kernels/gemm/gemm.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cpu/kernels/dispatch.h"
#include "base/message.h"
#include "platform/machine.h"

namespace demitasse::kernels {
namespace {

/// The partial sums of a 16-bit result are float32.
constexpr int64_t kSumBytes = 4;
/// The depth of one block.
constexpr int64_t kMaxWords = 384;
/// An operand of this size is not expected in a core's own caches.
constexpr int64_t kMinFarElements = 64 << 10;

/// Whether walking down a matrix with rows this far apart stays within the first-level cache and
/// its address translations.
bool is_compact(int64_t stride_bytes, int64_t rows) {
  return rows <= 8 || (stride_bytes > 0 && stride_bytes <= 128) ||
         (stride_bytes > 0 && stride_bytes <= 1280 && stride_bytes % 256 != 0);
}

/// Whether a matrix's own elements are already what the kernel's words are made of.
bool is_native(const Packing& packing, DType dtype, const MatrixLayout& layout) {
  return layout.stored == dtype && dtype == packing.element;
}

/// Brings one of several shares of a block into the second-level cache.
void prefetch_block(const std::byte* matrix, const MatrixLayout& layout, Range rows, Range columns,
                    int64_t shares, int64_t share) {
  const auto [lines, positions] =
      layout.column == 1 ? std::pair(rows, columns) : std::pair(columns, rows);
  const Range own = piece_of(lines.end - lines.begin, shares, share);
  const int64_t bytes = stored_bytes(layout, positions.end - positions.begin),
                step = line_bytes(layout);
  const std::byte* line =
      matrix + stored_bytes(layout, positions.begin) + (lines.begin + own.begin) * step;
  for (int64_t left = own.end - own.begin; left > 0; --left, line += step) {
    for (int64_t at = 0; at < bytes + 63; at += 64)
      __builtin_prefetch(line + std::min(at, bytes - 1), 0, 2);
  }
}

}  // namespace

const Streams& streams_of(Isa isa, const MatrixLayout& layout) {
  return dispatch<StreamTable>(isa).streams_for(layout.stored, has_nibbles(layout));
}

Panels::Panels(Isa isa, const ProductTypes& types, int64_t depth, int64_t columns)
    : kernel_(&choose_product_kernel(isa, types, std::min(depth, columns))),
      word_bytes_(kernel_->b.word_bytes()),
      word_shift_(std::countr_zero(static_cast<uint64_t>(kernel_->b.depth))),
      depth_(depth),
      columns_(columns),
      count_(1 + ceil_div(std::max<int64_t>(0, columns - kernel_->tile.max_columns),
                          kernel_->tile.columns)) {}

PanelPacker::PanelPacker(DType dtype, const Panels& panels, const MatrixLayout& layout)
    : panels_(panels),
      layout_(layout),
      element_bytes_(layout.coding ? 4 : bytes_of(layout.stored)),
      // Decoded weights are rounded only for a kernel that takes 16 bits.
      repackers_(layout.coding
                     ? panels.kernel().b.repackers(DType::kFloat32, panels.kernel().b.element)
                     : panels.kernel().b.repackers(layout.stored, dtype)),
      decoder_(layout.coding ? streams_of(panels.kernel().needs, layout).decode : nullptr) {}

void PanelPacker::repack(const std::byte* from, const MatrixLayout& layout, int64_t panel,
                         int64_t depth, std::byte* words) const {
  const int64_t columns = panels_.start(panel + 1) - panels_.start(panel);
  if (layout.column == 1) {
    repackers_.depth_down({from, layout.row, words, panels_.padded(columns), depth, columns});
  } else {
    repackers_.transpose({from, layout.column, words, panels_.padded(columns), columns, depth});
  }
}

void PanelPacker::pack(const std::byte* b, Range range, Range depth, std::byte* to,
                       int64_t capacity, int64_t first_word, const CodeTables& tables) const {
  const auto words_at = [&](int64_t panel, int64_t k) {
    return to +
           (panels_.start(panel) - panels_.start(range.begin)) * capacity * panels_.word_bytes() +
           (first_word + panels_.words(k - depth.begin)) * panels_.step(panel);
  };
  if (decoder_ != nullptr && layout_.column == 1 && panels_.kernel().b.depth == 1) {
    for (int64_t panel = range.begin; panel < range.end; ++panel) {
      const int64_t start = panels_.start(panel), columns = panels_.start(panel + 1) - start;
      decoder_(*layout_.coding, tables,
               {b, line_bytes(layout_), depth.begin, depth.end - depth.begin, start, columns,
                reinterpret_cast<float*>(words_at(panel, depth.begin)), panels_.padded(columns)});
    }
    return;
  }
  // Other codes are decoded a piece at a time, which stays in the first-level cache.
  constexpr int64_t kDecodedLine = 256 + 16, kDecodedLines = 16, kDecodedColumns = 64;
  alignas(64) std::array<float, kDecodedLine * kDecodedColumns> decoded;  // NOLINT(*-member-init)
  const bool by_rows = layout_.column == 1;
  // A few rows at a time go to all panels, so that the source is read nearly in order.
  const int64_t run = by_rows ? kDecodedLines : decoder_ != nullptr ? 256 : depth.end - depth.begin;
  const int64_t together = by_rows ? 192 / panels_.kernel().tile.columns : 1;
  for (int64_t k = depth.begin; k < depth.end; k += run) {
    const int64_t count = std::min(run, depth.end - k);
    for (int64_t first = range.begin; first < range.end; first += together) {
      const int64_t end = std::min(first + together, range.end), left = panels_.start(first);
      MatrixLayout layout = {layout_.stored, layout_.row, layout_.column};
      const auto* from = reinterpret_cast<const std::byte*>(decoded.data());
      if (decoder_ == nullptr) {
        from = b + (k * layout.row + left * layout.column) * element_bytes_;
      } else {
        const int64_t columns = panels_.start(end) - left;
        (by_rows ? layout.row : layout.column) = kDecodedLine;
        decoder_(*layout_.coding, tables,
                 {b, line_bytes(layout_), by_rows ? k : left, by_rows ? count : columns,
                  by_rows ? left : k, by_rows ? columns : count, decoded.data(), kDecodedLine});
      }
      for (int64_t panel = first; panel < end; ++panel) {
        repack(from + (panels_.start(panel) - left) * layout.column * element_bytes_, layout, panel,
               count, words_at(panel, k));
      }
    }
  }
}

struct Gemm::Call {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  Range depth;
  bool accumulate;
  std::byte* staged_a;
  std::byte* packed_b;
  std::byte* sums;
  const CodeTables& tables;
};

Gemm::Gemm(Isa isa, const GemmProblem& problem)
    : problem_(problem),
      panels_(isa, problem.types, problem.depth, problem.columns),
      a_is_transposed_(problem.a.column != 1),
      a_element_bytes_(static_cast<int64_t>(size_of(problem.a.stored))),
      a_word_bytes_(panels_.kernel().a.word_bytes()),
      c_element_bytes_(static_cast<int64_t>(size_of(problem.types.result))) {
  const Packing& a = panels_.kernel().a;
  const Packing& b = panels_.kernel().b;
  const bool a_has_words =
      a_is_transposed_
          ? a.depth == 1 && is_compact(problem.a.column * a_element_bytes_, problem.depth)
          : problem.depth % a.depth == 0 && a.rows_together == 1;
  if (!is_native(a, problem.types.a, problem.a) || !a_has_words) {
    const Repackers repackers = a.repackers(problem.a.stored, problem.types.a);
    a_repacker_ = a_is_transposed_      ? repackers.depth_down
                  : a.rows_together > 1 ? repackers.transpose
                                        : repackers.depth_along;
  }
  if (problem.b &&
      !(is_native(b, problem.types.b, *problem.b) && b.depth == 1 && problem.b->column == 1 &&
        is_compact(problem.b->row * b.word_bytes(), problem.depth))) {
    b_packer_.emplace(problem.types.b, panels_, *problem.b);
  }
  a_is_far_ =
      a_is_transposed_ && a_repacker_ != nullptr && problem.depth * problem.rows >= kMinFarElements;
  b_is_far_ = b_packer_ && problem.depth * problem.columns >= kMinFarElements;
  choose_blocks();
}

void Gemm::choose_blocks() {
  const TileKernel& kernel = panels_.kernel().tile;
  const int64_t word_bytes = panels_.word_bytes();
  const auto cache_words = static_cast<int64_t>(l2_cache_size()) / word_bytes;
  // Each further block of depth reads and writes the sums again, which a shallow product cannot
  // repay.
  const int64_t near_depth = kernel.near_depth(word_bytes);
  const bool stays_near = near_depth < kMaxWords && problem_.columns >= kernel.columns &&
                          panels_.words(problem_.depth) > 256;
  const int64_t max_words = a_is_transposed_ ? 128 : stays_near ? near_depth : kMaxWords;
  const Packing& a = panels_.kernel().a;
  block_depth_ = even_block(problem_.depth, max_words * a.depth, a.depth_unit());
  const int64_t words = panels_.words(block_depth_);
  if (a_is_transposed_) {
    block_rows_ = problem_.rows <= 64 ? problem_.rows : round_up(48, kernel.rows);
    staged_stride_ = spread_stride(block_rows_ * a_word_bytes_) / a_word_bytes_;
    a_bytes_ = words * staged_stride_ * a_word_bytes_;
  } else {
    const int64_t most =
        std::clamp<int64_t>(cache_words / 3 / words, 48, 120 * kMaxWords / max_words);
    block_rows_ = even_block(problem_.rows, most, kernel.rows);
    staged_stride_ = spread_stride(words * a_word_bytes_) / a_word_bytes_;
    a_bytes_ = block_rows_ * staged_stride_ * a_word_bytes_;
  }
  if (a_repacker_ == nullptr) a_bytes_ = 0;

  const bool keeps_sums = c_element_bytes_ == 2 && block_depth_ < problem_.depth;
  block_panels_ = ceil_div(panels_.count(), problem_.panel_pieces);
  if (b_packer_ || keeps_sums) {
    const int64_t columns =
        b_packer_ ? std::clamp<int64_t>(cache_words / 2 / words, 128, 1024) : 512;
    block_panels_ = even_block(block_panels_, columns / kernel.columns);
  }
  const int64_t block_columns = panels_.max_columns(block_panels_);
  if (b_packer_) b_bytes_ = round_up(block_columns * words * word_bytes, 64);

  sweep_rows_ = block_rows_;
  if (b_packer_) sweep_rows_ = even_block(problem_.rows, keeps_sums ? 512 : 4096, block_rows_);
  if (keeps_sums) {
    sums_row_ = spread_stride(block_columns * kSumBytes);
    sums_bytes_ = sweep_rows_ * sums_row_;
  }
}

std::string Gemm::description() const {
  const ProductKernel& kernel = panels_.kernel();
  return concat(kernel.name, " ", kernel.tile.rows, "x", kernel.tile.columns);
}

void Gemm::stage_a(const Call& call, Range rows, Range depth, PanelProduct& product) const {
  const MatrixLayout& layout = problem_.a;
  const std::byte* from =
      call.a + (rows.begin * layout.row + depth.begin * layout.column) * a_element_bytes_;
  const int64_t count = depth.end - depth.begin;
  int64_t stride = (a_is_transposed_ ? layout.column : layout.row) * a_element_bytes_;
  product.rows = rows.end - rows.begin;
  product.a = from;
  const int64_t together = panels_.kernel().a.rows_together;
  if (a_repacker_ != nullptr) {
    product.a = call.staged_a;
    stride = staged_stride_ * a_word_bytes_;
    if (a_is_transposed_) {
      a_repacker_({from, layout.column, call.staged_a, staged_stride_, count, product.rows});
    } else if (together == 1) {
      a_repacker_({from, layout.row, call.staged_a, staged_stride_, product.rows, count});
    } else {
      for (int64_t row = 0; row < product.rows; row += together) {
        a_repacker_({from + row * layout.row * a_element_bytes_, layout.row,
                     call.staged_a + row * stride, together, std::min(together, product.rows - row),
                     count});
      }
    }
  }
  product.a_row = a_is_transposed_ ? a_word_bytes_ : stride;
  product.a_step = a_is_transposed_ ? stride : together * a_word_bytes_;
}

void Gemm::prefetch_b(const Call& call, const Ranges& block, int64_t shares, int64_t share) const {
  if (!b_is_far_ || !problem_.b) return;
  prefetch_block(call.b, *problem_.b, block.depth,
                 {panels_.start(block.panels.begin), panels_.start(block.panels.end)}, shares,
                 share);
}

void Gemm::look_ahead(const Call& call, const Ranges& block, const Ranges& next, int64_t row,
                      int64_t panel) const {
  const int64_t panels = block.panels.end - block.panels.begin;
  const bool is_last = row + block_rows_ >= block.rows.end;
  if (is_last && next.depth.end == next.depth.begin) return;
  if (is_last) prefetch_b(call, next, panels, panel);
  if (!a_is_far_) return;
  const Ranges& coming = is_last ? next : block;
  const int64_t first = is_last ? next.rows.begin : row + block_rows_;
  prefetch_block(call.a, problem_.a, {first, std::min(first + block_rows_, coming.rows.end)},
                 coming.depth, panels, panel);
}

void Gemm::multiply_block(const Call& call, const Ranges& block, const Ranges& next) const {
  const int64_t word_bytes = panels_.word_bytes();
  const int64_t words = panels_.words(block.depth.end - block.depth.begin);
  const int64_t first_word = panels_.words(block.depth.begin);
  const int64_t first_column = panels_.start(block.panels.begin);
  const int64_t c_row = problem_.result_row * c_element_bytes_;
  const bool is_first = block.depth.begin == call.depth.begin;
  const bool to_sums = sums_bytes_ > 0 && block.depth.end != call.depth.end;
  if (b_packer_)
    b_packer_->pack(call.b, block.panels, block.depth, call.packed_b, words, 0, call.tables);

  const auto packed_at = [&](int64_t panel, int64_t k) {
    return call.b + panels_.offset(panel) + panels_.words(k) * panels_.step(panel);
  };
  PanelProduct product{};
  product.depth = words;
  product.c_type = to_sums ? DType::kFloat32 : problem_.types.result;
  product.c_row = to_sums ? sums_row_ : c_row;
  product.addend_row = sums_bytes_ > 0 ? sums_row_ : c_row;
  for (int64_t row = block.rows.begin; row < block.rows.end; row += block_rows_) {
    stage_a(call, {row, std::min(row + block_rows_, block.rows.end)}, block.depth, product);
    for (int64_t panel = block.panels.begin; panel < block.panels.end; ++panel) {
      look_ahead(call, block, next, row, panel - block.panels.begin);
      const int64_t column = panels_.start(panel);
      product.columns = panels_.start(panel + 1) - column;
      product.b_step = panels_.step(panel);
      if (b_packer_) {
        product.b = call.packed_b + (column - first_column) * words * word_bytes;
      } else if (problem_.b) {
        product.b_step = problem_.b->row * word_bytes;
        product.b = call.b + first_word * product.b_step + column * word_bytes;
      } else {
        product.b = packed_at(panel, block.depth.begin);
        // After the last block, what follows in memory is probably the next task's.
        product.upcoming = product.b + words * product.b_step;
        if (panel + 1 < block.panels.end) {
          product.upcoming = packed_at(panel + 1, block.depth.begin);
        } else if (row + block_rows_ < block.rows.end) {
          product.upcoming = packed_at(block.panels.begin, block.depth.begin);
        } else if (next.depth.end > next.depth.begin) {
          product.upcoming = packed_at(next.panels.begin, next.depth.begin);
        }
        product.upcoming_bytes = panels_.bytes() < 65536 ? 0 : words * product.b_step;
      }
      std::byte* c = call.c + row * c_row + column * c_element_bytes_;
      std::byte* sums = sums_bytes_ == 0 ? c
                                         : call.sums + (row - block.rows.begin) * sums_row_ +
                                               (column - first_column) * kSumBytes;
      product.addend = is_first && !call.accumulate ? nullptr : sums;
      product.c = to_sums ? sums : c;
      panels_.kernel().tile.multiply(product);
    }
  }
}

void Gemm::run(const std::byte* a, const std::byte* b, std::byte* c, const Ranges& piece,
               bool accumulate, std::byte* scratch, const CodeTables& tables) const {
  const Call call = {a,
                     b,
                     c,
                     piece.depth,
                     accumulate,
                     scratch,
                     scratch + a_bytes_,
                     scratch + a_bytes_ + b_bytes_,
                     tables};
  const auto block_at = [&](int64_t row, int64_t panel, int64_t k) -> Ranges {
    if (k >= piece.depth.end) k = piece.depth.begin, panel += block_panels_;
    if (panel >= piece.panels.end) panel = piece.panels.begin, row += sweep_rows_;
    if (row >= piece.rows.end) return {};
    return {{row, std::min(row + sweep_rows_, piece.rows.end)},
            {panel, std::min(panel + block_panels_, piece.panels.end)},
            {k, std::min(k + block_depth_, piece.depth.end)}};
  };
  Ranges block = block_at(piece.rows.begin, piece.panels.begin, piece.depth.begin);
  prefetch_b(call, block, 1, 0);
  while (block.depth.end > block.depth.begin) {
    const Ranges next = block_at(block.rows.begin, block.panels.begin, block.depth.end);
    multiply_block(call, block, next);
    block = next;
  }
}

}  // namespace demitasse::kernels
