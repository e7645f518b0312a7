#include "demitasse/nn/module.h"

#include <algorithm>
#include <atomic>

#include "base/message.h"
#include "demitasse/demitasse.h"
#include "ops/primitives.h"

namespace demitasse::nn {
namespace {

std::atomic<uint64_t> next_seed = 0;

}  // namespace

// The halves of a key are the seed and a count of the draws.
void set_seed(uint64_t seed) { next_seed = (seed ^ (seed >> 32)) << 32; }
Tensor next_key() { return random::key(next_seed++); }

Tensor Module::operator()(const Tensor& x, bool training) {
  const LayerScope scope(path());
  // A module that holds others leaves it to them, since the first may want float32.
  return forward(is_float(x.dtype()) && children_.empty() ? ops::loose_cast(x, compute_dtype()) : x,
                 training);
}

Module& Module::set_policy(Policy policy) {
  policy_ = policy;
  return *this;
}

Policy Module::policy() const {
  return policy_.value_or(parent_ != nullptr ? parent_->policy() : Policy::kFloat32);
}

DType Module::compute_dtype() const {
  const Policy own = policy();
  return own == Policy::kMixedBFloat16  ? DType::kBFloat16
         : own == Policy::kMixedFloat16 ? DType::kFloat16
                                        : DType::kFloat32;
}

Module& Module::set_trainable(bool trainable) {
  trainable_ = trainable;
  return *this;
}

bool Module::is_trainable() const {
  return trainable_ && (parent_ == nullptr || parent_->is_trainable());
}

NamedVariables Module::variables() const {
  NamedVariables found;
  collect("", false, found);
  return found;
}

NamedVariables Module::trainable_variables() const {
  NamedVariables found;
  collect("", true, found);
  return found;
}

bool Module::uses(DType dtype) const {
  return compute_dtype() == dtype || std::ranges::any_of(children_, [&](const auto& child) {
           return child.second->uses(dtype);
         });
}

Variable Module::add_weight(const std::string& name, const Tensor& initial) {
  variable_lock(name);
  return weights_.emplace(name, cast(initial, DType::kFloat32)).first->second;
}

Variable Module::add_state(const std::string& name, const Tensor& initial) {
  variable_lock(name);
  return states_.emplace(name, initial).first->second;
}

Tensor Module::read(const Variable& weight) const {
  return ops::loose_cast(weight.read(), compute_dtype());
}

Module& Module::adopt(const std::string& name, std::unique_ptr<Module> child) {
  variable_lock(name);
  child->parent_ = this;
  child->name_ = name;
  return *(children_[name] = std::move(child));
}

void Module::variable_lock(const std::string& name) const {
  if (name.empty() || name.find('.') != std::string::npos || weights_.contains(name) ||
      states_.contains(name) || children_.contains(name)) {
    fail("module", "the name '", name, "' is empty, has a dot, or is taken");
  }
}

void Module::collect(const std::string& prefix, bool only_trainable, NamedVariables& found) const {
  if (only_trainable && !is_trainable()) return;
  for (const auto& [name, weight] : weights_) found.emplace(prefix + name, weight);
  for (const auto& [name, state] : states_) {
    if (!only_trainable) found.emplace(prefix + name, state);
  }
  for (const auto& [name, child] : children_)
    child->collect(concat(prefix, name, "."), only_trainable, found);
}

std::string Module::path() const {
  return parent_ == nullptr || parent_->parent_ == nullptr ? name_
                                                           : concat(parent_->path(), ".", name_);
}

}  // namespace demitasse::nn
