// Layers with weights, and the precision that they compute in.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "demitasse/variable.h"

namespace demitasse::nn {

/// The type of a module's arithmetic. Its weights are float32 under all three.
enum class Policy : uint8_t { kFloat32, kMixedBFloat16, kMixedFloat16 };

using NamedVariables = std::map<std::string, Variable>;

/// Restarts the draws behind the initial weights and dropout masks of the modules made from now on.
void set_seed(uint64_t seed);
/// The next key of those draws.
Tensor next_key();

class Module {
 public:
  Module() = default;
  virtual ~Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// Calls `forward`. A module with none inside it first casts a float `x` to its compute type.
  Tensor operator()(const Tensor& x, bool training = false);

  /// It holds for the modules inside too, unless they have their own.
  Module& set_policy(Policy policy);
  Policy policy() const;
  DType compute_dtype() const;
  /// A frozen module, and all inside it, gets no updates, and keeps its batch statistics.
  Module& set_trainable(bool trainable);
  bool is_trainable() const;

  /// By path, such as "encoder.0.kernel".
  NamedVariables variables() const;
  NamedVariables trainable_variables() const;
  /// Whether this module or one inside it computes in `dtype`.
  bool uses(DType dtype) const;

 protected:
  virtual Tensor forward(const Tensor& x, bool training) = 0;

  Variable add_weight(const std::string& name, const Tensor& initial);
  /// A variable that no optimizer updates.
  Variable add_state(const std::string& name, const Tensor& initial);
  /// Makes a module inside this one, which owns it.
  template <typename Child, typename... Arguments>
  Child& add_module(const std::string& name, Arguments&&... arguments) {
    return static_cast<Child&>(
        adopt(name, std::make_unique<Child>(std::forward<Arguments>(arguments)...)));
  }
  /// The weight in the compute type.
  Tensor read(const Variable& weight) const;

 private:
  Module& adopt(const std::string& name, std::unique_ptr<Module> child);
  void variable_lock(const std::string& name) const;
  void collect(const std::string& prefix, bool only_trainable, NamedVariables& found) const;
  std::string path() const;

  const Module* parent_ = nullptr;
  std::string name_;
  std::optional<Policy> policy_;
  bool trainable_ = true;
  NamedVariables weights_;
  NamedVariables states_;
  std::map<std::string, std::unique_ptr<Module>> children_;
};

}  // namespace demitasse::nn
