#include "engine/network.h"

#include <cmath>
#include <random>

#include "base/message.h"
#include "base/shape.h"

namespace demitasse::engine_tests {
namespace {

constexpr double kLossScale = 256;
constexpr double kLearningRate = 1.0 / 64;
constexpr double kFirstDecay = 0.5;
constexpr double kSecondDecay = 0.75;
/// Large, so that the update is a smooth function of a small gradient and not just its sign.
constexpr double kAdamEpsilon = 1.0 / 32;

}  // namespace

Tensor noise(const Shape& shape, uint32_t seed, DType dtype, double spread, double centre) {
  std::mt19937 generator(seed);
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    value = centre + spread * (static_cast<double>(generator() % 256) - 127.5) / 128;
  }
  return Tensor::from_values(values, shape, dtype);
}

Network::Network(Architecture architecture, DType dtype)
    : architecture_(std::move(architecture)), dtype_(dtype) {
  const auto build = [&](const Tensors& x) { return Tensors{forward(x[0], false)}; };
  output_ = infer_types(build, {{compute_type(dtype), architecture_.input}})[0].shape;
}

Tensors Network::batch(uint32_t seed) const {
  const Shape examples(output_.begin(), output_.end() - 1);
  return {noise(architecture_.input, 1000 + seed, compute_type(dtype_), 2),
          random::randint(random::key(seed), examples, 0, output_.back())};
}

Tensor Network::forward(const Tensor& x, bool training) {
  next_weight_ = 0;
  training_ = training;
  frozen_ = false;
  return cast(architecture_.forward(*this, cast(x, dtype_)), compute_type(dtype_));
}

Tensor Network::predict(const Tensor& x) { return forward(x, false); }

Tensor Network::train(const Tensor& x, const Tensor& labels) {
  const bool scales = dtype_ == DType::kFloat16;
  std::vector<Variable> trained;
  for (const Weight& weight : weights_) {
    if (!weight.moments.empty()) trained.push_back(weight.value);
  }
  const auto objective = [&](const Tensors&) {
    const Tensor losses = sparse_categorical_crossentropy(labels, softmax(forward(x, true)));
    return Tensors{mean(losses) * (scales ? kLossScale : 1), losses};
  };
  const ValueAndGrad found = value_and_grad(objective, {}, trained);
  if (!scales) {
    update(found.variable_grads);
    return found.outputs[1];
  }
  Tensor finite = true;
  for (const Tensor& gradient : found.variable_grads) finite = finite & all(isfinite(gradient));
  const auto unscale_and_update = [&] {
    Tensors gradients = found.variable_grads;
    for (Tensor& gradient : gradients) gradient = gradient / kLossScale;
    update(gradients);
    return Tensors{};
  };
  cond(finite, unscale_and_update, [] { return Tensors{}; });
  return found.outputs[1];
}

void Network::update(const Tensors& gradients) {
  steps_.assign(steps_.read() + 1);
  const Tensor step = cast(steps_.read(), compute_type(dtype_));
  const Tensor rate =
      kLearningRate * sqrt(1 - power(kSecondDecay, step)) / (1 - power(kFirstDecay, step));
  auto gradient = gradients.begin();
  for (const Weight& weight : weights_) {
    if (weight.moments.empty()) continue;
    const Variable &first = weight.moments[0], &second = weight.moments[1];
    first.assign(first.read() + (*gradient - first.read()) * (1 - kFirstDecay));
    second.assign(second.read() + (square(*gradient) - second.read()) * (1 - kSecondDecay));
    weight.value.assign(weight.value.read() -
                        first.read() * rate / (sqrt(second.read()) + kAdamEpsilon));
    ++gradient;
  }
}

std::vector<Network::Reading> Network::state() const {
  std::vector<Reading> readings;
  for (const Weight& weight : weights_) {
    readings.push_back(
        {"change in " + weight.name, (weight.value.read() - weight.initial).to_vector()});
    if (weight.moments.empty()) continue;
    readings.push_back({"mean gradient of " + weight.name, weight.moments[0].read().to_vector()});
    readings.push_back(
        {"gradient magnitude of " + weight.name, sqrt(weight.moments[1].read()).to_vector()});
  }
  return readings;
}

Variable Network::weight(const char* kind, const Shape& shape, double spread, double centre,
                         bool trained) {
  if (next_weight_ == weights_.size()) {
    const EagerScope eager;
    const Tensor initial = noise(shape, next_weight_, compute_type(dtype_), spread, centre);
    weights_.push_back({concat(kind, " ", next_weight_, " ", shape), initial, Variable(initial)});
    for (int i = 0; i < 2 && trained && !frozen_; ++i) {
      weights_.back().moments.emplace_back(zeros_like(initial));
    }
  }
  return weights_[next_weight_++].value;
}

Tensor Network::kernel(const Shape& shape, int64_t fan_in) {
  const double spread = std::exp2(std::round(std::log2(3.0 / static_cast<double>(fan_in)) / 2));
  return cast(weight("kernel", shape, spread, 0, true).read(), dtype_);
}

Tensor Network::dense(const Tensor& x, int64_t units) {
  return bias(matmul(x, kernel({x.dim(-1), units}, x.dim(-1))));
}

Tensor Network::conv(const Tensor& x, const Shape& window, int64_t filters,
                     const ConvOptions& options) {
  Shape shape = window;
  shape.push_back(x.dim(options.layout == Layout::kChannelsLast ? -1 : 1) / options.groups);
  const int64_t fan_in = element_count(shape);
  shape.push_back(filters);
  return demitasse::conv(x, kernel(shape, fan_in), options);
}

Tensor Network::depthwise(const Tensor& x, int64_t window, const ConvOptions& options) {
  return depthwise_conv(x, kernel({window, window, x.dim(-1), 1}, window * window), options);
}

Tensor Network::conv_transpose(const Tensor& x, int64_t window, int64_t filters, int64_t stride) {
  return demitasse::conv_transpose(x, kernel({window, window, filters, x.dim(-1)}, x.dim(-1)),
                                   {.strides = {stride}, .padding = Padding::same()});
}

Tensor Network::bias(const Tensor& x, int64_t axis) {
  Shape shape(x.rank(), 1);
  shape[(axis + x.rank()) % x.rank()] = x.dim(axis);
  return x + reshape(cast(weight("bias", {x.dim(axis)}, 0.25, 0, true).read(), dtype_), shape);
}

Tensor Network::scale(const Tensor& x) {
  return x * cast(weight("scale", {x.dim(-1)}, 1, 0, true).read(), dtype_);
}

Tensor Network::batch_norm(const Tensor& x) {
  const Shape channels = {x.dim(-1)};
  const Tensor gamma = weight("gamma", channels, 0.5, 1, true).read();
  const Tensor beta = weight("beta", channels, 0.5, 0, true).read();
  const Variable moving_mean = weight("moving mean", channels, 0.5, 0, false);
  const Variable moving_variance = weight("moving variance", channels, 0.5, 1, false);
  const Tensor wide = cast(x, compute_type(dtype_));
  Moments used = {moving_mean.read(), moving_variance.read()};
  if (training_ && !frozen_) {
    used = moments(wide, all_axes(x.rank() - 1));
    moving_mean.assign(moving_mean.read() * 0.5 + used.mean * 0.5);
    moving_variance.assign(moving_variance.read() * 0.5 + used.variance * 0.5);
  }
  return cast(demitasse::batch_norm(wide, used.mean, used.variance, beta, gamma), dtype_);
}

Tensor Network::layer_norm(const Tensor& x) {
  const Tensor gamma = weight("gamma", {x.dim(-1)}, 0.5, 1, true).read();
  const Tensor beta = weight("beta", {x.dim(-1)}, 0.5, 0, true).read();
  return demitasse::layer_norm(x, -1, beta, gamma);
}

Tensor Network::dropout(const Tensor& x, double rate, const std::optional<Shape>& shape) {
  if (!training_ || frozen_) return x;
  key_.assign(key_.read() + Tensor::from_values({0, 1}, {2}, DType::kInt32));
  return random::dropout(key_.read(), x, rate, shape);
}

}  // namespace demitasse::engine_tests
