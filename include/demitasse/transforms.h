// Differentiating, compiling and branching on functions of tensors.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "demitasse/tensor.h"
#include "demitasse/variable.h"

namespace demitasse {

using Function = std::function<Tensors(const Tensors&)>;

struct ValueAndGrad {
  /// All that the function returned.
  Tensors outputs;
  /// One gradient for each argument: zeros if the loss does not depend on it.
  Tensors argument_grads;
  /// One gradient for each variable: an undefined tensor if the loss does not depend on it.
  Tensors variable_grads;
};

/// Calls `function` and differentiates its first output, a float scalar, with respect to
/// `arguments` and `variables`. Works eagerly, inside `jit`, and inside itself.
ValueAndGrad value_and_grad(const Function& function, const Tensors& arguments,
                            const std::vector<Variable>& variables = {});

/// The function that maps `function`'s arguments to their gradients.
Function grad(Function function);

struct ValueAndTangent {
  Tensors outputs;
  /// How fast each output changes: zero for one that is not a float.
  Tensors tangents;
};

/// Calls `function`, and differentiates its outputs along `tangents`, which have
/// the shapes of `arguments`.
ValueAndTangent jvp(const Function& function, const Tensors& arguments, const Tensors& tangents);

/// `results`, but differentiated as if they depended on `arguments` alone, in the way that
/// `backward` says. That maps a cotangent for each result to a gradient, or an undefined tensor,
/// for each argument. It is traced once, before this returns.
Tensors with_custom_gradient(const Tensors& results, const Tensors& arguments,
                             const Function& backward);

/// `x`, as a constant to differentiation.
Tensor stop_gradient(const Tensor& x);

enum class Parallelism : uint8_t {
  kNone,
  /// The batch is shared out by rows among the devices, or the processes, and the results are those
  /// of the whole batch. The batch is each argument whose first extent is that of the first
  /// argument with any axis. A process may pass it whole, or pass only its `distributed::own_rows`.
  kData,
};

/// A function traced for one list of argument types and compiled into a single program.
class Program {
 public:
  /// Calls `function` once, on tensors that have types but no values.
  Program(const Function& function, const std::vector<TensorType>& argument_types,
          Parallelism parallelism = Parallelism::kNone);

  /// Safe to call from several threads. If it throws, no variable has changed. Inside another
  /// trace or under `grad`, the program's ops become part of that.
  Tensors operator()(const Tensors& arguments) const;

  /// Copies the arguments of a later call to the program's devices, even during another call.
  void send(const Tensors& arguments) const;

  /// The simplified graph and the kernels that run it, for reading. The format may change.
  std::string describe() const;
  /// The program as a StableHLO module. It needs no plugin.
  std::string stablehlo() const;
  /// Roughly, the host memory that it holds between runs. What it shares counts in part.
  size_t held_bytes() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// `function`, compiled on first use for each list of argument types. The most recently used
/// programs are kept, in up to an eighth of the available memory.
Function jit(Function function, Parallelism parallelism = Parallelism::kNone);

/// The types that `function` would return. Computes nothing and changes no variable.
std::vector<TensorType> infer_types(const Function& function,
                                    const std::vector<TensorType>& argument_types);

/// Calls one of two functions, which must return the same types. Both are traced if `predicate`
/// has no value yet; only the assignments of the one chosen take effect.
Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);

/// Replaces `state` with `body(state)` while `condition(state)`, a bool scalar, holds, but no
/// more than `max_iterations` times. Without that bound, it has a gradient only where it is eager.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition, const Function& body,
                   const Tensors& state, std::optional<int64_t> max_iterations = std::nullopt);

struct Scanned {
  Tensors carry;
  Tensors outputs;
};

using ScanBody = std::function<Scanned(const Tensors& carry, const Tensors& slices)>;

/// Calls `body` on each of the `length` slices along the first axes of `sequences`, from the last
/// if `reverse` is set. Gives the final carry, and the outputs stacked in the order of the slices.
/// Inside `jit`, the body is traced once.
Scanned scan(const ScanBody& body, const Tensors& carry, const Tensors& sequences, int64_t length,
             bool reverse = false);

/// Whether ops on this thread are being recorded for a program instead of being run.
bool is_tracing();

/// While one lives, ops on this thread run at once and unrecorded, even inside `jit` or `grad`.
class EagerScope {
 public:
  EagerScope();
  ~EagerScope();
  EagerScope(const EagerScope&) = delete;
  EagerScope& operator=(const EagerScope&) = delete;

 private:
  void* suspended_;
};

/// What is computed while one lives is not kept for the backward pass, which computes it again from
/// the same inputs and random draws. Scopes nest. Each must end before the function around it does.
class RematScope {
 public:
  RematScope();
  ~RematScope();
  RematScope(const RematScope&) = delete;
  RematScope& operator=(const RematScope&) = delete;

 private:
  void* trace_;
  size_t first_node_ = 0;
};

/// While one lives, ops on this thread belong to the named layer in errors and profiles.
class LayerScope {
 public:
  explicit LayerScope(std::string name);
  ~LayerScope();
  LayerScope(const LayerScope&) = delete;
  LayerScope& operator=(const LayerScope&) = delete;

 private:
  std::string outer_;
};

}  // namespace demitasse
