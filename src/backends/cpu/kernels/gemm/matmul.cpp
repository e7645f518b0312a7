#include "backends/cpu/kernels/gemm/matmul.h"

#include "backends/cpu/kernels/gemm/few_rows.h"
#include "backends/cpu/kernels/onednn.h"
#include "backends/cpu/kernels/partial_sums.h"
#include "base/message.h"

namespace demitasse::kernels {
namespace {

/// Weights of this size stream through a core in some ten microseconds.
constexpr int64_t kSmallWeightBytes = 256 << 10;

/// The byte offset of a matrix, by its row-major index in the batch.
class BatchOffsets {
 public:
  BatchOffsets(Shape batch, const MatrixBatch& matrices)
      : batch_(std::move(batch)),
        strides_(matrices.batch_strides),
        offset_(matrices.offset),
        element_bytes_(static_cast<int64_t>(size_of(matrices.layout.stored))) {}

  int64_t operator[](int64_t index) const {
    int64_t offset = offset_;
    for (size_t axis = batch_.size(); axis-- > 0; index /= batch_[axis]) {
      offset += index % batch_[axis] * strides_[axis];
    }
    return offset * element_bytes_;
  }

 private:
  Shape batch_;
  Strides strides_;
  int64_t offset_;
  int64_t element_bytes_;
};

/// How many pieces each axis of a product is cut into.
struct Pieces {
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t panels = 1;
  int64_t depth = 1;

  int64_t tasks() const { return batch * rows * panels * depth; }
};

/// Halves whichever axis repeats the least work: cutting rows reads b again, cutting columns reads
/// a again, and cutting the depth writes and adds another copy of the result.
Pieces choose_pieces(const Target& target, const Matmul& matmul) {
  const Panels panels(target.isa, matmul.types(), matmul.depth, matmul.columns);
  const int64_t matrices = element_count(matmul.batch);
  const int64_t wanted =
      wanted_tasks(target, static_cast<double>(matrices) * (matmul.rows + 8) * matmul.depth *
                               panels.padded(matmul.columns) / panels.kernel().tile.lanes);
  const int64_t result_bytes = matmul.rows * matmul.columns * size_of(compute_type(matmul.result));
  const int64_t operand_bytes =
      (matmul.rows + matmul.columns) * matmul.depth * size_of(matmul.dtype);
  // A weight gradient's tasks each pack both operands.
  const int64_t min_extent = matmul.a.layout.column == 1 ? 256 : 1024;
  const bool rereads_cheaply = matmul.b_is_packed && panels.bytes() <= kSmallWeightBytes;
  Pieces pieces{.batch = std::min(matrices, wanted)};
  while (pieces.tasks() < wanted) {
    const int64_t rows = matmul.rows / pieces.rows;
    const int64_t depth = matmul.depth / pieces.depth;
    const int64_t by_rows = rows < 12 ? 0 : rows * (rereads_cheaply ? 4 : 1);
    const int64_t by_panels =
        panels.count() < 2 * pieces.panels ? 0 : matmul.columns / pieces.panels;
    // Many threads even out without more copies of the result, which may not outgrow the operands.
    const bool enough = pieces.tasks() >= std::max(target.threads, 8) ||
                        2 * pieces.depth * result_bytes > operand_bytes;
    const int64_t by_depth = depth < 256 || enough ? 0 : depth / 3;
    const int64_t best = std::max({by_rows, by_panels, by_depth});
    // Once every thread has a task, finer ones are not worth much repeated work.
    if (best == 0 || (best < min_extent && pieces.tasks() >= target.threads &&
                      pieces.tasks() % target.threads == 0)) {
      break;
    }
    (best == by_rows ? pieces.rows : best == by_panels ? pieces.panels : pieces.depth) *= 2;
  }
  return pieces;
}

class MatmulKernel final : public Kernel {
 public:
  MatmulKernel(const Target& target, const Matmul& matmul)
      : threads_(target.threads),
        matmul_(matmul),
        matrices_(element_count(matmul.batch)),
        pieces_(choose_pieces(target, matmul)),
        written_(pieces_.depth > 1 ? compute_type(matmul.result) : matmul.result),
        gemm_(target.isa, {{matmul.dtype, matmul.dtype, written_},
                           ceil_div(matmul.rows, pieces_.rows),
                           matmul.columns,
                           matmul.depth,
                           matmul.a.layout,
                           matmul.b_is_packed ? std::nullopt : std::optional(matmul.b.layout),
                           matmul.columns,
                           pieces_.panels}),
        a_offsets_(matmul.batch, matmul.a),
        b_offsets_(matmul.batch, matmul.b) {
    if (pieces_.depth > 1) {
      sums_.emplace(target, matmul.result, matrices_ * matmul.rows * matmul.columns, pieces_.depth);
    }
  }

  void run(const Arguments& arguments) const override {
    parallel_for(pieces_.tasks(), threads_, [&](int64_t task, int thread) {
      const int64_t owner = pieces_.tasks() < threads_ ? task : thread;
      run_task(arguments, task, arguments.scratch + sums_bytes() + owner * gemm_.scratch_bytes());
    });
    if (sums_) sums_->finish(arguments);
  }

  size_t scratch_bytes() const override {
    return sums_bytes() + std::min<int64_t>(threads_, pieces_.tasks()) * gemm_.scratch_bytes();
  }
  std::string implementation() const override { return concat("gemm ", gemm_.description()); }
  int64_t task_count() const override { return pieces_.tasks(); }

 private:
  int64_t sums_bytes() const { return sums_ ? sums_->scratch_bytes() : 0; }

  void run_task(const Arguments& arguments, int64_t task, std::byte* scratch) const {
    const Range panels = piece_of(gemm_.panels().count(), pieces_.panels, task % pieces_.panels);
    task /= pieces_.panels;
    const Range rows = piece_of(matmul_.rows, pieces_.rows, task % pieces_.rows);
    task /= pieces_.rows;
    const int64_t term = task % pieces_.depth;
    const int64_t unit = gemm_.panels().kernel().a.depth_unit();
    const Range units = piece_of(ceil_div(matmul_.depth, unit), pieces_.depth, term);
    const Range depth = {units.begin * unit, std::min(units.end * unit, matmul_.depth)};
    const Range matrices = piece_of(matrices_, pieces_.batch, task / pieces_.depth);

    std::byte* result = sums_ ? sums_->term(arguments, term) : arguments.output(0);
    const int64_t result_bytes = matmul_.rows * matmul_.columns * size_of(written_);
    for (int64_t i = matrices.begin; i < matrices.end; ++i) {
      const int64_t b_offset = matmul_.b_is_packed ? i * gemm_.panels().bytes() : b_offsets_[i];
      gemm_.run(arguments.input(0) + a_offsets_[i], arguments.input(1) + b_offset,
                result + i * result_bytes, {rows, panels, depth}, arguments.accumulate && !sums_,
                scratch, code_tables(matmul_, arguments));
    }
  }

  int threads_;
  Matmul matmul_;
  int64_t matrices_;
  Pieces pieces_;
  DType written_;
  Gemm gemm_;
  BatchOffsets a_offsets_;
  BatchOffsets b_offsets_;
  std::optional<PartialSums> sums_;
};

class PanelPackingKernel final : public Kernel {
 public:
  PanelPackingKernel(const Target& target, const Matmul& matmul)
      : target_(target),
        depth_(matmul.depth),
        matrices_(element_count(matmul.batch)),
        panels_(target.isa, matmul.types(), matmul.depth, matmul.columns),
        packer_(matmul.dtype, panels_, matmul.b.layout),
        offsets_(matmul.batch, matmul.b),
        recipe_(concat("panels of ", panels_.kernel().name, matmul.dtype, matmul.batch,
                       matmul.b.batch_strides, matmul.b.layout.stored,
                       Shape{matmul.depth, matmul.columns, matmul.b.layout.row,
                             matmul.b.layout.column, matmul.b.offset})) {
    // Each task reads whole rows of the source.
    const int64_t pieces =
        ceil_div(wanted_tasks(target, static_cast<double>(matrices_ * panels_.bytes())), matrices_);
    const bool by_depth = matmul.b.layout.column == 1;
    depth_run_ = by_depth ? round_up(ceil_div(depth_, pieces), 16) : depth_;
    panel_pieces_ = by_depth ? 1 : std::min(pieces, panels_.count());
  }

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), target_.threads, [&](int64_t task, int) {
      const int64_t matrix = task % matrices_;
      task /= matrices_;
      const Range range = piece_of(panels_.count(), panel_pieces_, task % panel_pieces_);
      const int64_t first = task / panel_pieces_ * depth_run_;
      packer_.pack(arguments.input(0) + offsets_[matrix], range,
                   {first, std::min(first + depth_run_, depth_)},
                   arguments.output(0) + matrix * panels_.bytes() + panels_.offset(range.begin),
                   panels_.words(depth_), panels_.words(first));
    });
  }

  std::string implementation() const override { return concat("pack ", name_of(target_.isa)); }
  std::string recipe() const override { return implementation() + recipe_; }
  int64_t task_count() const override {
    return matrices_ * panel_pieces_ * ceil_div(depth_, depth_run_);
  }

 private:
  Target target_;
  int64_t depth_;
  int64_t matrices_;
  Panels panels_;
  PanelPacker packer_;
  BatchOffsets offsets_;
  std::string recipe_;
  int64_t depth_run_;
  int64_t panel_pieces_;
};

}  // namespace

MatmulMethod choose_matmul_method(const Target& target, const Matmul& matmul, Weights weights) {
  if (has_few_rows(matmul)) return {.build = make_few_rows, .max_slabs = 1};
  if (matmul.b.layout.coding) return {.build = make_matmul, .max_slabs = 1};
  if (auto method = onednn_method(target, matmul, weights != Weights::kNone, onednn_use()))
    return *method;
  if (!matmul.batch.empty()) return {.build = make_matmul};
  const int64_t bytes = packed_bytes(target.isa, matmul);
  if (!is_worth_packing(weights, matmul.rows, bytes)) {
    return {.build = make_matmul,
            .max_slabs = max_slabs(matmul.depth, matmul.rows * matmul.columns * 4)};
  }
  return {.pack = [matmul](const Target& where) { return make_panel_packing(where, matmul); },
          .packed_bytes = bytes,
          .build =
              [](const Target& where, Matmul slab) {
                slab.b_is_packed = true;
                return make_matmul(where, slab);
              },
          .max_slabs = max_slabs(matmul.rows, bytes)};
}

CodeTables code_tables(const Matmul& matmul, const Arguments& arguments) {
  if (!matmul.b.layout.coding) return {};
  return {arguments.input<float>(2), arguments.input<float>(3), arguments.input<int64_t>(4)};
}

KernelPointer make_matmul(const Target& target, const Matmul& matmul) {
  return std::make_unique<MatmulKernel>(target, matmul);
}

KernelPointer make_panel_packing(const Target& target, const Matmul& matmul) {
  return std::make_unique<PanelPackingKernel>(target, matmul);
}

int64_t packed_bytes(Isa isa, const Matmul& matmul) {
  return element_count(matmul.batch) *
         Panels(isa, matmul.types(), matmul.depth, matmul.columns).bytes();
}

bool is_worth_packing(Weights weights, int64_t rows, int64_t packed_bytes) {
  if (weights != Weights::kChanging) return weights == Weights::kSteady;
  return rows >= 256 || (rows > 1 && packed_bytes <= kSmallWeightBytes);
}

int64_t max_slabs(int64_t rows, int64_t shared_bytes) {
  return shared_bytes <= kSmallWeightBytes ? rows : std::max<int64_t>(1, rows / 42);
}

}  // namespace demitasse::kernels
