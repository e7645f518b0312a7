#include "demitasse/nn/layers.h"

#include <algorithm>
#include <cmath>

#include "demitasse/runtime.h"
#include "ops/primitives.h"
#include "ops/support.h"

namespace demitasse::nn {
namespace {

/// Glorot's initial values for a kernel [window..., inputs, outputs].
Tensor glorot(std::string_view layer, Shape shape, int64_t inputs, int64_t outputs) {
  const int64_t fan = element_count(shape) * (inputs + outputs);
  shape.insert(shape.end(), {inputs, outputs});
  if (*std::ranges::min_element(shape) < 1) fail(layer, "the kernel's shape cannot be ", shape);
  const double limit = std::sqrt(6 / static_cast<double>(fan));
  const HostScope host;
  return random::uniform(next_key(), shape, -limit, limit);
}

int64_t per_group(int64_t inputs, int64_t groups) {
  if (groups < 1 || inputs % groups != 0)
    fail("Conv", inputs, " channels cannot be cut into ", groups, " groups");
  return inputs / groups;
}

ConvOptions with_groups(ConvOptions options, int64_t groups) {
  options.groups = groups;
  return options;
}

/// Broadcasting would let one channel pass for many.
void check_channels(std::string_view layer, const Tensor& x, const Variable& scale) {
  if (x.rank() < 2 || x.dim(-1) != scale.type().shape[0]) {
    fail(layer, "the input ", x.type(), " is not a batch with ", scale.type().shape[0],
         " channels");
  }
}

}  // namespace

Dense::Dense(int64_t inputs, int64_t outputs)
    : kernel_(add_weight("kernel", glorot("Dense", {}, inputs, outputs))),
      bias_(add_weight("bias", zeros({outputs}))) {}

Tensor Dense::forward(const Tensor& x, bool /*training*/) {
  return matmul(x, read(kernel_)) + read(bias_);
}

Conv::Conv(int64_t inputs, int64_t outputs, const Shape& window, ConvOptions options)
    : options_(std::move(options)),
      kernel_(add_weight("kernel",
                         glorot("Conv", window, per_group(inputs, options_.groups), outputs))),
      bias_(add_weight("bias", zeros({outputs}))) {}

Tensor Conv::forward(const Tensor& x, bool /*training*/) {
  const Tensor y = conv(x, read(kernel_), options_);
  Shape along_channels(y.rank(), 1);
  along_channels[options_.layout == Layout::kChannelsLast ? y.rank() - 1 : 1] = -1;
  return y + reshape(read(bias_), along_channels);
}

DepthwiseConv::DepthwiseConv(int64_t channels, const Shape& window, ConvOptions options)
    : Conv(channels, channels, window, with_groups(std::move(options), channels)) {}

BatchNorm::BatchNorm(int64_t channels, double momentum, double epsilon)
    : momentum_(momentum),
      epsilon_(epsilon),
      scale_(add_weight("gamma", ones({channels}))),
      offset_(add_weight("beta", zeros({channels}))),
      mean_(add_state("moving_mean", zeros({channels}))),
      variance_(add_state("moving_variance", ones({channels}))) {}

Tensor BatchNorm::forward(const Tensor& x, bool training) {
  check_channels("BatchNorm", x, scale_);
  const Tensor wide = ops::widen(x);
  Moments statistics = {mean_.read(), variance_.read()};
  if (training && is_trainable()) {
    statistics = moments(wide, all_axes(x.rank() - 1));
    mean_.assign(mean_.read() * momentum_ + statistics.mean * (1 - momentum_));
    variance_.assign(variance_.read() * momentum_ + statistics.variance * (1 - momentum_));
  }
  return ops::loose_cast(batch_norm(wide, statistics.mean, statistics.variance, offset_.read(),
                                    scale_.read(), epsilon_),
                         compute_dtype());
}

LayerNorm::LayerNorm(int64_t channels, double epsilon)
    : epsilon_(epsilon),
      scale_(add_weight("gamma", ones({channels}))),
      offset_(add_weight("beta", zeros({channels}))) {}

Tensor LayerNorm::forward(const Tensor& x, bool /*training*/) {
  check_channels("LayerNorm", x, scale_);
  return layer_norm(x, -1, offset_.read(), scale_.read(), epsilon_);
}

Dropout::Dropout(double rate) : rate_(rate), key_(add_state("key", next_key())) {}

Tensor Dropout::forward(const Tensor& x, bool training) {
  if (!training) return x;
  const Tensors keys = random::split(key_.read());
  key_.assign(keys[0]);
  return random::dropout(keys[1], x, rate_);
}

Embedding::Embedding(int64_t count, int64_t width)
    : table_(add_weight("embeddings", random::uniform(next_key(), {count, width}, -0.05, 0.05))) {}

Tensor Embedding::forward(const Tensor& x, bool /*training*/) { return take(read(table_), x); }

Attention::Attention(int64_t width, int64_t heads, bool causal)
    : heads_(heads),
      causal_(causal),
      query_(add_module<Dense>("query", width, width)),
      key_(add_module<Dense>("key", width, width)),
      value_(add_module<Dense>("value", width, width)),
      output_(add_module<Dense>("output", width, width)) {
  if (heads < 1 || width % heads != 0)
    fail("Attention", "a width of ", width, " cannot be cut into ", heads, " heads");
}

Tensor Attention::forward(const Tensor& x, bool /*training*/) {
  if (x.rank() != 3) fail("Attention", "the input must be [batch, length, width], not ", x.type());
  const auto by_head = [&](Dense& projection) {
    return reshape(projection(x), {x.dim(0), x.dim(1), heads_, -1});
  };
  const Tensor query = by_head(query_), key = by_head(key_), value = by_head(value_);
  return output_(reshape(dot_product_attention(query, key, value, {.causal = causal_}), x.shape()));
}

MaxPool::MaxPool(const Shape& window, const PoolOptions& options)
    : Lambda([=](const Tensor& x) { return max_pool(x, window, options); }) {}

AveragePool::AveragePool(const Shape& window, const PoolOptions& options)
    : Lambda([=](const Tensor& x) { return average_pool(x, window, options); }) {}

Flatten::Flatten() : Lambda([](const Tensor& x) { return reshape(x, {x.dim(0), -1}); }) {}

Tensor Sequential::forward(const Tensor& x, bool training) {
  Tensor y = x;
  for (Module* layer : layers_) y = (*layer)(y, training);
  return y;
}

}  // namespace demitasse::nn
