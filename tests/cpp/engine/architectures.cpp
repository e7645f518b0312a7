#include "engine/architectures.h"

namespace demitasse::engine_tests {
namespace {

const ConvOptions kHalving = {.strides = {2}, .padding = Padding::same()};

Tensor head(Network& net, const Tensor& x) {
  return net.dense(net.dropout(mean(x, {1, 2}), 0.25), 11);
}

Tensor squeeze_and_excite(Network& net, const Tensor& x) {
  const Tensor squeezed = reshape(mean(x, {1, 2}), {x.dim(0), 1, 1, x.dim(3)});
  const Tensor hidden = silu(net.bias(net.conv(squeezed, {1, 1}, 5)));
  return x * sigmoid(net.bias(net.conv(hidden, {1, 1}, x.dim(3))));
}

Tensor inverted_residual(Network& net, const Tensor& x, int64_t window, int64_t stride,
                         int64_t filters) {
  Tensor y = silu(net.batch_norm(net.conv(x, {1, 1}, 3 * x.dim(3))));
  if (stride == 1) {
    y = net.depthwise(y, window);
  } else {
    const int64_t after = window / 2;
    y = net.depthwise(pad(y, {0, after - 1, after, 0}, {0, after, after, 0}), window,
                      {.strides = {stride}});
  }
  y = net.batch_norm(net.conv(squeeze_and_excite(net, silu(net.batch_norm(y))), {1, 1}, filters));
  return y.shape() == x.shape() ? net.dropout(y, 0.25, Shape{x.dim(0), 1, 1, 1}) + x : y;
}

Tensor efficient_trunk(Network& net, const Tensor& x) {
  Tensor y = net.conv(pad(x, {0, 0, 1, 0}, {0, 1, 1, 0}), {3, 3}, 13, {.strides = {2}});
  y = inverted_residual(net, silu(net.batch_norm(y)), 3, 1, 13);
  return silu(inverted_residual(net, y, 5, 2, 19));
}

Tensor efficient(Network& net, const Tensor& x) { return head(net, efficient_trunk(net, x)); }

Tensor frozen_trunk(Network& net, const Tensor& x) {
  net.freeze(true);
  const Tensor features = efficient_trunk(net, x);
  net.freeze(false);
  return head(net, features);
}

template <auto kPool>
Tensor plain(Network& net, const Tensor& x) {
  const auto block = [&](const Tensor& input, int64_t filters) {
    return net.dropout(kPool(elu(net.bias(net.conv(input, {5, 5}, filters))), {2, 2}, {}), 0.25);
  };
  // The bias makes the first convolution give a gradient for its single channel.
  const Tensor y = block(net.batch_norm(block(net.bias(x, 1), 45)), 61);
  return net.dense(net.dropout(elu(net.dense(reshape(y, {x.dim(0), -1}), 37)), 0.5), 7);
}

Tensor residual(Network& net, const Tensor& x) {
  Tensor y = relu(net.batch_norm(net.conv(x, {7, 7}, 17, kHalving)));
  y = max_pool(pad(y, {0, 1, 1, 0}, {0, 1, 1, 0}), {3, 3}, {.strides = {2}});
  const Tensor shortcut = net.batch_norm(net.conv(y, {1, 1}, 35, kHalving));
  y = relu6(net.batch_norm(net.conv(y, {3, 3}, 21, kHalving)));
  y = relu(shortcut + net.batch_norm(net.conv(y, {1, 1}, 35)));
  return head(net, average_pool(y, {2, 2}, {.padding = Padding::same()}));
}

Tensor convnext(Network& net, const Tensor& x) {
  Tensor y = net.layer_norm(net.bias(net.conv(x, {2, 2}, 21, {.strides = {2}})));
  const Tensor mixed =
      net.bias(net.conv(y, {7, 7}, 21, {.padding = Padding::same(), .groups = 21}));
  y = y + net.scale(net.dense(gelu(net.dense(net.layer_norm(mixed), 67)), 21));
  y = net.conv(y, {3, 3}, 15, {.padding = Padding::same(), .dilations = {2, 1}, .groups = 3});
  return net.dense(net.layer_norm(mean(mish(y), {1, 2})), 9);
}

Tensor unet(Network& net, const Tensor& x) {
  const auto block = [&](const Tensor& input, int64_t filters) {
    return silu(net.batch_norm(net.conv(input, {3, 3}, filters)));
  };
  const Tensor top = block(x, 33);
  const Tensor middle = block(average_pool(top, {2, 2}), 47);
  Tensor y = net.bias(net.conv_transpose(net.conv(middle, {3, 3}, 9, kHalving), 3, 7, 2));
  y = slice(y, {{}, {0, middle.dim(1)}, {0, middle.dim(2)}});
  y = net.bias(net.conv_transpose(block(concatenate({y, middle}, -1), 19), 2, 29, 2));
  return net.bias(net.conv(block(concatenate({y, top}, -1), 45), {1, 1}, 3));
}

/// Multi-head attention, with the einsums that Keras's layer uses.
Tensor self_attention(Network& net, const Tensor& x, bool composite) {
  constexpr int64_t kHeads = 3, kDepth = 11;
  const int64_t width = x.dim(-1);
  Tensors parts;
  for (int i = 0; i < 3; ++i) {
    parts.push_back(einsum("abc,cde->abde", {x, net.kernel({width, kHeads, kDepth}, width)}));
  }
  const Tensor query = net.bias(parts[0]);
  Tensor attended;
  if (composite) {
    attended = dot_product_attention(query, parts[1], parts[2], {.causal = true});
  } else {
    const Tensor weights = softmax(einsum("aecd,abcd->acbe", {parts[1], query * 0.25}));
    attended = einsum("acbe,aecd->abcd", {net.dropout(weights, 0.125), parts[2]});
  }
  return net.bias(
      einsum("abcd,cde->abe", {attended, net.kernel({kHeads, kDepth, width}, kHeads * kDepth)}));
}

Tensor transformer(Network& net, const Tensor& x) {
  const ConvOptions channels_first = {.layout = Layout::kChannelsFirst};
  Tensor y = net.dropout(net.dense(swapaxes(x, 1, 2), 37), 0.125);
  y = net.layer_norm(y + net.dropout(self_attention(net, y, false), 0.125));
  Tensor z = gelu(net.bias(net.conv(swapaxes(y, 1, 2), {1}, 43, channels_first), 1));
  z = net.bias(net.conv(net.dropout(z, 0.125), {1}, 37, channels_first), 1);
  y = net.layer_norm(y + net.dropout(swapaxes(z, 1, 2), 0.125));
  y = net.layer_norm(y + self_attention(net, y, true));
  return net.dense(swapaxes(net.dense(y, 13), 1, 2), 5);
}

}  // namespace

const std::vector<Architecture>& small_architectures() {
  static const std::vector<Architecture> kAll = {
      {"efficient", {6, 22, 19, 3}, efficient},
      {"frozen_trunk", {5, 18, 23, 3}, frozen_trunk},
      {"plain", {9, 15, 14, 1}, plain<average_pool>},
      {"max_pooled", {4, 13, 10, 1}, plain<max_pool>, true},
      {"residual", {7, 27, 21, 3}, residual, true},
      {"convnext", {5, 19, 23, 3}, convnext},
      {"unet", {3, 14, 22, 2}, unet},
      {"transformer", {9, 19, 7}, transformer}};
  return kAll;
}

const std::vector<Architecture>& large_architectures() {
  static const std::vector<Architecture> kAll = {{"efficient", {6, 150, 139, 3}, efficient},
                                                 {"frozen_trunk", {5, 118, 123, 3}, frozen_trunk},
                                                 {"transformer", {45, 19, 101}, transformer}};
  return kAll;
}

}  // namespace demitasse::engine_tests
