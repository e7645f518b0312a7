#include "backends/cpu/kernels/onednn/pieces.h"

#include "backends/cpu/kernels/partial_sums.h"
#include "base/message.h"

namespace demitasse::kernels::onednn {
namespace {

PrimitivePointer required(PrimitivePointer primitive) {
  if (primitive) return primitive;
  throw Error(
      "oneDNN has no kernel for a part of a product that it accepted whole. Set "
      "DEMITASSE_ONEDNN=never to do without it.");
}

class PiecesKernel : public Kernel {
 public:
  std::string implementation() const override { return "onednn " + full_->implementation(); }
  int64_t task_count() const override { return ceil_div(pieces_.items, pieces_.piece); }

 protected:
  PiecesKernel(const Target& target, const Pieces& pieces)
      : threads_(target.threads),
        pieces_(pieces),
        full_(required(pieces.create(pieces.piece))),
        last_(pieces.items % pieces.piece == 0
                  ? full_
                  : required(pieces.create(pieces.items % pieces.piece))),
        primitive_bytes_(std::max(full_->scratch_bytes(), last_->scratch_bytes())) {}

  bool is_last(int64_t task) const { return (task + 1) * pieces_.piece >= pieces_.items; }

  void run_piece(const Arguments& arguments, int64_t task, void* result, std::byte* scratch) const {
    const int64_t item = task * pieces_.piece;
    (is_last(task) ? last_ : full_)
        ->run(arguments.input(0) + pieces_.first.offset + item * pieces_.first.step,
              arguments.input(1) + pieces_.second.offset + item * pieces_.second.step, result,
              scratch);
  }

  int threads_;
  Pieces pieces_;
  PrimitivePointer full_;
  PrimitivePointer last_;
  int64_t primitive_bytes_;
};

class SplitKernel final : public PiecesKernel {
 public:
  SplitKernel(const Target& target, const Pieces& pieces, int64_t result_step)
      : PiecesKernel(target, pieces), result_step_(result_step) {}

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), threads_, [&](int64_t task, int thread) {
      run_piece(arguments, task, arguments.output(0) + task * pieces_.piece * result_step_,
                arguments.scratch + thread * primitive_bytes_);
    });
  }

  size_t scratch_bytes() const override { return threads_ * primitive_bytes_; }

 private:
  int64_t result_step_;
};

class SummedKernel final : public PiecesKernel {
 public:
  SummedKernel(const Target& target, const Pieces& pieces, DType result, int64_t count,
               const Layout& plain)
      : PiecesKernel(target, pieces),
        sums_(target, result, count, ceil_div(pieces.items, pieces.piece),
              /*terms_can_accumulate=*/false) {
    if (!plain) return;
    for (const PrimitivePointer& primitive : {full_, last_}) {
      reorders_.push_back(required(reorder(primitive->weights(), plain)));
      blocked_bytes_ = std::max(blocked_bytes_, round_up(bytes_of(primitive->weights()), 64));
      primitive_bytes_ = std::max(primitive_bytes_, reorders_.back()->scratch_bytes());
    }
  }

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), threads_, [&](int64_t task, int thread) {
      std::byte* blocked =
          arguments.scratch + sums_.scratch_bytes() + thread * (blocked_bytes_ + primitive_bytes_);
      std::byte* scratch = blocked + blocked_bytes_;
      std::byte* term = sums_.term(arguments, task);
      run_piece(arguments, task, reorders_.empty() ? term : blocked, scratch);
      if (!reorders_.empty())
        reorders_[is_last(task) ? 1 : 0]->run(blocked, nullptr, term, scratch);
    });
    sums_.finish(arguments);
  }

  size_t scratch_bytes() const override {
    return sums_.scratch_bytes() + threads_ * (blocked_bytes_ + primitive_bytes_);
  }

 private:
  PartialSums sums_;
  /// For a full piece and for the last.
  std::vector<PrimitivePointer> reorders_;
  int64_t blocked_bytes_ = 0;
};

class ReorderKernel final : public Kernel {
 public:
  ReorderKernel(PrimitivePointer primitive, int64_t offset)
      : primitive_(required(std::move(primitive))), offset_(offset) {}

  void run(const Arguments& arguments) const override {
    primitive_->run(arguments.input(0) + offset_, nullptr, arguments.output(0), arguments.scratch);
  }

  size_t scratch_bytes() const override { return primitive_->scratch_bytes(); }
  std::string implementation() const override { return "onednn " + primitive_->implementation(); }

 private:
  PrimitivePointer primitive_;
  int64_t offset_;
};

}  // namespace

KernelPointer make_split(const Target& target, const Pieces& pieces, int64_t result_step) {
  return std::make_unique<SplitKernel>(target, pieces, result_step);
}

KernelPointer make_summed(const Target& target, const Pieces& pieces, DType result, int64_t count,
                          const Layout& plain) {
  return std::make_unique<SummedKernel>(target, pieces, result, count, plain);
}

KernelPointer make_reorder(const Layout& from, int64_t offset, const Layout& to) {
  return std::make_unique<ReorderKernel>(reorder(from, to), offset);
}

}  // namespace demitasse::kernels::onednn
