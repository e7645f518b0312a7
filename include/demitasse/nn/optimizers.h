// Rules that update weights from their gradients. The formulas are those of Keras.
#pragma once

#include "demitasse/nn/module.h"

namespace demitasse::nn {

class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Makes the state of these weights, unless it exists.
  void prepare(const NamedVariables& weights);
  /// One step, with a gradient for each weight in turn. An undefined one leaves its weight alone.
  void apply(const NamedVariables& weights, const Tensors& gradients);

  /// A compiled step reads it each time.
  void set_learning_rate(double rate);
  /// "learning_rate", "steps", and for each weight such as "0.kernel.momentum".
  const NamedVariables& variables() const { return variables_; }

 protected:
  /// Each weight gets a variable of zeros for each of `slots`.
  Optimizer(double learning_rate, std::vector<std::string> slots);

  /// `step` counts from one.
  virtual void update(const Variable& weight, const Tensor& gradient,
                      const std::vector<Variable>& slots, const Tensor& learning_rate,
                      const Tensor& step) const = 0;

 private:
  std::vector<std::string> slots_;
  NamedVariables variables_;
};

class Sgd : public Optimizer {
 public:
  explicit Sgd(double learning_rate, double momentum = 0);

 private:
  void update(const Variable& weight, const Tensor& gradient, const std::vector<Variable>& slots,
              const Tensor& learning_rate, const Tensor& step) const override;

  double momentum_;
};

struct AdamWOptions {
  double weight_decay = 0.004;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-7;
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(double learning_rate, const AdamWOptions& options = {});

 private:
  void update(const Variable& weight, const Tensor& gradient, const std::vector<Variable>& slots,
              const Tensor& learning_rate, const Tensor& step) const override;

  AdamWOptions options_;
};

}  // namespace demitasse::nn
