// Each task reads whole lines of the right operand, so that its memory is one stretch.
#include "backends/cpu/kernels/gemm/few_rows.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/streams.h"
#include "backends/cpu/kernels/partial_sums.h"
#include "base/message.h"

namespace demitasse::kernels {
namespace {

/// Two of the widest vectors.
constexpr int64_t kColumnUnit = 32;

class FewRowsKernel : public Kernel {
 public:
  void run(const Arguments& arguments) const final {
    parallel_for(task_count(), threads_, [&](int64_t task, int thread) {
      const int64_t term = task / column_pieces_;
      const Range units =
          piece_of(ceil_div(matmul_.columns, kColumnUnit), column_pieces_, task % column_pieces_);
      const Range columns = {units.begin * kColumnUnit,
                             std::min(units.end * kColumnUnit, matmul_.columns)};
      run_task(arguments,
               {.b = arguments.input(1) + matmul_.b.offset * bytes_of(matmul_.b.layout.stored),
                .b_line_bytes = line_bytes(matmul_.b.layout),
                .sums = arguments.scratch + term * term_bytes() + 4 * columns.begin,
                .sums_row_bytes = sums_row_bytes_,
                .is_exact = matmul_.dtype == DType::kInt8},
               piece_of(matmul_.depth, terms_, term), columns,
               arguments.scratch + terms_ * term_bytes() + thread * thread_bytes_);
    });
    for (int64_t row = 0; row < matmul_.rows; ++row) {
      add_terms(isa_, {arguments.scratch + row * sums_row_bytes_, term_bytes(), terms_},
                {0, matmul_.columns},
                arguments.output(0) + row * matmul_.columns * bytes_of(matmul_.result),
                matmul_.result, false);
    }
  }

  size_t scratch_bytes() const final { return terms_ * term_bytes() + threads_ * thread_bytes_; }
  std::string implementation() const final { return concat("stream ", name_of(isa_)); }
  int64_t task_count() const final { return terms_ * column_pieces_; }

 protected:
  /// At most `max_terms` tasks divide the depth, and then add up their sums.
  FewRowsKernel(const Target& target, const Matmul& matmul, int64_t max_terms)
      : matmul_(matmul),
        streams_(streams_of(target.isa, matmul.b.layout)),
        isa_(target.isa),
        widen_(dispatch<PackingTable>(target.isa).widened(matmul.dtype, matmul.dtype).depth_along),
        sums_row_bytes_(4 * round_up(matmul.columns, kColumnUnit)) {
    const double work = static_cast<double>(matmul.depth * matmul.columns) * (matmul.rows + 2) / 4;
    // A long stretch is worth dividing further, so that a slow core can be helped.
    const int64_t tasks =
        std::min(wanted_tasks(target, work),
                 std::max<int64_t>(target.threads, wanted_tasks(target, work / 64)));
    terms_ = std::clamp<int64_t>(matmul.depth / 64, 1, std::min(tasks, max_terms));
    column_pieces_ = std::min(ceil_div(tasks, terms_), ceil_div(matmul.columns, kColumnUnit));
    threads_ = static_cast<int>(std::min<int64_t>(target.threads, task_count()));
  }

  virtual void run_task(const Arguments& arguments, StreamOperands operands, Range depth,
                        Range columns, std::byte* scratch) const = 0;

  void widen_a(const Arguments& arguments, Range depth, float* to, int64_t to_row) const {
    widen_({arguments.input(0) + (matmul_.a.offset + depth.begin) * bytes_of(matmul_.dtype),
            matmul_.a.layout.row, reinterpret_cast<std::byte*>(to), to_row, matmul_.rows,
            depth.end - depth.begin});
  }

  /// Calls `visit` with the operands for a few rows at a time, the first row and the count.
  template <typename Visit>
  void in_passes(const StreamOperands& operands, const Visit& visit) const {
    const int64_t passes = ceil_div(matmul_.rows, kStreamRows);
    for (int64_t pass = 0; pass < passes; ++pass) {
      const Range rows = piece_of(matmul_.rows, passes, pass);
      StreamOperands own = operands;
      own.a += rows.begin * own.a_row;
      own.sums += rows.begin * own.sums_row_bytes;
      visit(own, rows.begin, rows.end - rows.begin);
    }
  }

  bool is_group(int64_t group) const {
    return group >= 0 && group < matmul_.b.layout.coding->groups;
  }

  Matmul matmul_;
  const Streams& streams_;
  int64_t thread_bytes_ = 0;

 private:
  int64_t term_bytes() const { return matmul_.rows * sums_row_bytes_; }

  Isa isa_;
  Repackers::Function widen_;
  int64_t sums_row_bytes_;
  int64_t terms_;
  int64_t column_pieces_;
  int threads_;
};

/// For a right operand whose rows are contiguous.
class MixingKernel final : public FewRowsKernel {
 public:
  MixingKernel(const Target& target, const Matmul& matmul)
      : FewRowsKernel(target, matmul, 16),
        in_streams_(matmul.rows == 1),
        run_(bytes_of(matmul.b.layout.stored) == 1 ? 32 : 16),
        a_row_(spread_stride(4 * matmul.depth) / 4) {
    thread_bytes_ = 4 * (matmul.rows * a_row_ +
                         (in_streams_ ? round_up(matmul.columns + 4 * kColumnUnit, 16) : 0));
  }

 private:
  void run_task(const Arguments& arguments, StreamOperands operands, Range depth, Range columns,
                std::byte* scratch) const override {
    const CodeTables tables = code_tables(matmul_, arguments);
    const bool may_round = has_nibbles(matmul_.b.layout) && size_of(matmul_.dtype) == 2;
    const int64_t width = columns.end - columns.begin;
    auto* a = reinterpret_cast<float*>(scratch);
    widen_a(arguments, depth, a, a_row_);
    for (int64_t row = 0; row < matmul_.rows; ++row) {
      std::memset(operands.sums + row * operands.sums_row_bytes, 0,
                  4 * round_up(width, kColumnUnit));
    }
    const std::byte* b = operands.b + stored_bytes(matmul_.b.layout, columns.begin);
    operands.a_row = a_row_;
    for (int64_t k = depth.begin, end = 0; k < depth.end; k = end) {
      end = depth.end;
      int64_t entry = 0;
      if (tables.group_of != nullptr) {
        const int64_t group = tables.group_of[k];
        end = std::find_if(tables.group_of + k, tables.group_of + end,
                           [=](int64_t other) { return other != group; }) -
              tables.group_of;
        if (!is_group(group)) continue;
        entry = group * matmul_.columns + columns.begin;
      }
      for (int64_t count = 0; k < end; k += count) {
        const bool in_streams = in_streams_ && end - k >= kMemoryStreams;
        count = std::min(!in_streams ? run_
                         : may_round ? kMaxFixedDepth
                                     : kMaxExactTerms,
                         in_streams ? (end - k) / kMemoryStreams * kMemoryStreams : end - k);
        operands.a = a + (k - depth.begin);
        operands.b = b + k * operands.b_line_bytes;
        in_passes(operands, [&](const StreamOperands& own, int64_t /*first*/, int64_t rows) {
          const Mixing mixing = {
              own, count, width, tables.scales + entry, tables.zeros + entry, may_round};
          in_streams ? streams_.mix_streams(mixing, a + a_row_) : streams_.mix[rows - 1](mixing);
        });
      }
    }
  }

  /// Otherwise the arithmetic is the limit, and longer runs of lines need less of it.
  bool in_streams_;
  int64_t run_;
  int64_t a_row_;
};

/// For a right operand whose columns are contiguous.
class DottingKernel final : public FewRowsKernel {
 public:
  DottingKernel(const Target& target, const Matmul& matmul)
      : FewRowsKernel(target, matmul, 1),
        pair_(int64_t{2} * streams_.lanes),
        plain_row_(round_up(matmul.depth, kColumnUnit)),
        // At worst, each position is in another group than the one before.
        max_segments_(matmul.b.layout.coding ? matmul.depth
                                             : ceil_div(matmul.depth, kLongestExactSegment)),
        a_row_(spread_stride(4 * (matmul.b.layout.coding ? matmul.depth * pair_ : plain_row_)) /
               4) {
    thread_bytes_ = round_up(
        4 * matmul.rows * (plain_row_ + a_row_) + max_segments_ * int64_t{sizeof(Segment)}, 64);
  }

 private:
  void run_task(const Arguments& arguments, StreamOperands operands, Range depth, Range columns,
                std::byte* scratch) const override {
    const CodeTables tables = code_tables(matmul_, arguments);
    auto* plain = reinterpret_cast<float*>(scratch);
    float* a = plain + matmul_.rows * plain_row_;
    auto* segments = reinterpret_cast<Segment*>(a + matmul_.rows * a_row_);
    widen_a(arguments, depth, plain, plain_row_);
    const int64_t segment_count = cut_segments(tables, plain, a, segments);

    const int64_t groups = tables.group_of == nullptr ? 0 : matmul_.b.layout.coding->groups;
    // A second pass over the rows finds a block still in cache.
    const int64_t block = matmul_.rows <= kStreamRows ? matmul_.columns : 64;
    operands.a = a;
    operands.a_row = a_row_;
    const std::byte* b = operands.b;
    for (int64_t column = columns.begin; column < columns.end; column += block) {
      operands.b = b + column * operands.b_line_bytes;
      in_passes(operands, [&](StreamOperands own, int64_t first, int64_t rows) {
        own.sums += 4 * (column - columns.begin);
        streams_.dot[rows - 1]({own, matmul_.depth, std::min(block, columns.end - column), segments,
                                segment_count, first, tables.scales + column * groups,
                                tables.zeros + column * groups, groups});
      });
    }
  }

  int64_t cut_segments(const CodeTables& tables, const float* plain, float* a,
                       Segment* segments) const {
    const int64_t longest = matmul_.dtype == DType::kInt8 ? kLongestExactSegment : matmul_.depth;
    Segment* next = segments;
    for (int64_t k = 0, end = 0; k < matmul_.depth; k = end) {
      end = std::min(k + longest, matmul_.depth);
      const int64_t group = tables.group_of == nullptr ? 0 : tables.group_of[k];
      if (tables.group_of != nullptr) {
        for (end = k + 1; end < matmul_.depth && tables.group_of[end] == group;) ++end;
        if (!is_group(group)) continue;
      }
      const int64_t start = k / pair_ * pair_;
      Segment& segment = *next++ = {start, round_up(end, pair_) - start, group, {}};
      for (int64_t row = 0; row < matmul_.rows; ++row) {
        const float* from = plain + row * plain_row_;
        float* to = a + row * a_row_;
        std::fill_n(to, segment.length, 0.0F);
        std::copy(from + k, from + end, to + (k - start));
        streams_.arrange(to, segment.length);
        if (tables.group_of != nullptr) segment.totals[row] = std::reduce(from + k, from + end);
      }
      a += segment.length;
    }
    return next - segments;
  }

  int64_t pair_;
  int64_t plain_row_;
  int64_t max_segments_;
  int64_t a_row_;
};

}  // namespace

bool has_few_rows(const Matmul& matmul) {
  const MatrixLayout& b = matmul.b.layout;
  const bool is_as_stored =
      b.coding ? b.coding->groups_lines == (b.column == 1) : b.stored == matmul.dtype;
  // Past four rows, products of 16-bit pairs outrun those of floats.
  const int64_t max_rows = matmul.dtype == DType::kInt8 ? kStreamRows : 2 * kStreamRows;
  return matmul.batch.empty() && matmul.rows <= max_rows && matmul.dtype != DType::kFloat64 &&
         matmul.a.layout.column == 1 && is_as_stored && matmul.depth * matmul.columns >= 4096;
}

KernelPointer make_few_rows(const Target& target, const Matmul& matmul) {
  if (matmul.b.layout.column == 1) return std::make_unique<MixingKernel>(target, matmul);
  return std::make_unique<DottingKernel>(target, matmul);
}

}  // namespace demitasse::kernels
