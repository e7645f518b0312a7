// Following infinities and NaNs to where they began, and keeping gradients of intermediate values.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "ir/observer.h"

namespace demitasse::api {

/// Where values that are not finite came from: a named tensor, or else an op.
struct Origin {
  std::string source;
  ir::Call call{};
  std::string layer;
  /// The op whose gradient `call` is a part of; null in the forward pass.
  const ir::Op* differentiated = nullptr;
  Tensor result;
  size_t result_index = 0;

  /// What the op gives when it is handed float64 operands.
  Tensor exact_result() const;
};

/// Sees the eager ops that run inside an `ir::Observer::Scope` of it.
class Inspection final : public ir::Observer {
 public:
  /// Gives a name to a tensor that was made beforehand, such as an input or a weight.
  void name_source(const Tensor& tensor, const std::string& name);
  /// Null if `tensor` is finite, or is a constant.
  std::shared_ptr<const Origin> origin_of(const Tensor& tensor) const;

  /// For probabilities, a loss passes its gradient straight to the logits, which then stand in.
  void keep_gradient(const Tensor& tensor);
  /// Undefined if no gradient has reached it.
  Tensor gradient_of(const Tensor& tensor) const;

  void ran(const ir::Call& call, const Tensors& results) override;
  void differentiating(const ir::Op* op) override { differentiated_ = op; }
  void reached(const Tensor& value, const Tensor& gradient) override;

 private:
  /// In rising order of suspicion: masks are made of negative infinities on purpose.
  enum class Worst : uint8_t { kFinite, kNegativeInfinity, kInfinity, kNan };

  struct Taint {
    /// Tells whether the address that this is found by has been used again.
    std::weak_ptr<const Buffer> buffer;
    Worst worst;
    std::shared_ptr<const Origin> origin;
  };

  static Worst worst_in(const Tensor& tensor);
  const Taint* taint_of(const Tensor& tensor) const;
  void taint(const Tensor& tensor, Worst worst, std::shared_ptr<const Origin> origin);

  std::unordered_map<const Buffer*, Taint> taints_;
  /// By trace and value.
  std::map<std::pair<uint64_t, ir::ValueId>, Tensor> gradients_;
  const ir::Op* differentiated_ = nullptr;
};

}  // namespace demitasse::api
