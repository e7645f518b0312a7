// Watching eager ops and their gradients, for diagnostics.
#pragma once

#include <utility>

#include "ir/tensor_state.h"

namespace demitasse::ir {

class Observer {
 public:
  /// While one lives, `observer` sees this thread's work; with null, nothing does.
  class Scope {
   public:
    explicit Scope(Observer* observer) : outer_(std::exchange(current_, observer)) {}
    ~Scope() { current_ = outer_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Observer* outer_;
  };

  virtual ~Observer() = default;
  static Observer* current() { return current_; }

  virtual void ran(const Call& call, const Tensors& results) = 0;
  /// The ops that follow compute the gradient of `op`. Null says that the backward pass is over.
  virtual void differentiating(const Op* op) = 0;
  /// `gradient` is complete, and has the type that it is stored in.
  virtual void reached(const Tensor& value, const Tensor& gradient) = 0;

 private:
  static inline thread_local Observer* current_ = nullptr;
};

}  // namespace demitasse::ir
