// The usual modules. Channels are last; shapes of weights and defaults are those of Keras.
#pragma once

#include <functional>

#include "demitasse/nn/module.h"
#include "demitasse/ops/convolution.h"

namespace demitasse::nn {

class Dense : public Module {
 public:
  Dense(int64_t inputs, int64_t outputs);

 private:
  Tensor forward(const Tensor& x, bool training) override;

  Variable kernel_;
  Variable bias_;
};

/// Over as many spatial axes as `window` has.
class Conv : public Module {
 public:
  Conv(int64_t inputs, int64_t outputs, const Shape& window, ConvOptions options = {});

 private:
  Tensor forward(const Tensor& x, bool training) override;

  ConvOptions options_;
  Variable kernel_;
  Variable bias_;
};

class DepthwiseConv : public Conv {
 public:
  DepthwiseConv(int64_t channels, const Shape& window, ConvOptions options = {});
};

/// In training it uses, and follows, the statistics of the whole batch, over all processes.
class BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t channels, double momentum = 0.99, double epsilon = 1e-3);

 private:
  Tensor forward(const Tensor& x, bool training) override;

  double momentum_;
  double epsilon_;
  Variable scale_;
  Variable offset_;
  Variable mean_;
  Variable variance_;
};

class LayerNorm : public Module {
 public:
  explicit LayerNorm(int64_t channels, double epsilon = 1e-3);

 private:
  Tensor forward(const Tensor& x, bool training) override;

  double epsilon_;
  Variable scale_;
  Variable offset_;
};

class Dropout : public Module {
 public:
  explicit Dropout(double rate);

 private:
  Tensor forward(const Tensor& x, bool training) override;

  double rate_;
  Variable key_;
};

/// Replaces each integer by a row of its table.
class Embedding : public Module {
 public:
  Embedding(int64_t count, int64_t width);

 private:
  Tensor forward(const Tensor& x, bool training) override;

  Variable table_;
};

/// Multi-head self-attention over [batch, length, width].
class Attention : public Module {
 public:
  Attention(int64_t width, int64_t heads, bool causal = false);

 private:
  Tensor forward(const Tensor& x, bool training) override;

  int64_t heads_;
  bool causal_;
  Dense& query_;
  Dense& key_;
  Dense& value_;
  Dense& output_;
};

/// Any function without weights, such as an activation.
class Lambda : public Module {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}

 private:
  Tensor forward(const Tensor& x, bool /*training*/) override { return function_(x); }

  std::function<Tensor(const Tensor&)> function_;
};

class MaxPool : public Lambda {
 public:
  explicit MaxPool(const Shape& window, const PoolOptions& options = {});
};

class AveragePool : public Lambda {
 public:
  explicit AveragePool(const Shape& window, const PoolOptions& options = {});
};

/// Keeps the first axis, and joins the others.
class Flatten : public Lambda {
 public:
  Flatten();
};

/// Modules in a row, named by their positions.
class Sequential : public Module {
 public:
  template <typename Layer, typename... Arguments>
  Layer& add(Arguments&&... arguments) {
    auto& layer =
        add_module<Layer>(std::to_string(layers_.size()), std::forward<Arguments>(arguments)...);
    layers_.push_back(&layer);
    return layer;
  }

 private:
  Tensor forward(const Tensor& x, bool training) override;

  std::vector<Module*> layers_;
};

}  // namespace demitasse::nn
