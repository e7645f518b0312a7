// Times the heavy kernels on layers of common networks.
//
//   kernel_bench [name filter] [dtype] [threads]
//
// A line gives the forward pass, the input gradient and the weight gradient: the best time, and the
// GFLOP/s that the direct algorithm would need for it. The time includes packing the weights. With
// one thread, a batch runs in slabs as it would inside a stage.
#include <chrono>
#include <cstdio>
#include <cstring>
#include <random>

#include "backends/cpu/kernels/conv/convolution.h"
#include "backends/cpu/kernels/conv/pooling.h"
#include "backends/cpu/kernels/gemm/matmul.h"
#include "base/element.h"
#include "platform/buffer.h"

namespace demitasse::kernels {
namespace {

struct Layer {
  const char* name;
  int64_t images;
  int64_t slab_images;
  int64_t side;
  int64_t channels;
  int64_t filters;
  /// A window of one is a matrix product with side * side rows for each image.
  int64_t window = 1;
  int64_t stride = 1;
  int64_t groups = 1;
};

constexpr Layer kLayers[] = {
    {"dense 672x512x512", 672, 672, 1, 512, 512},
    {"dense 672x512x512 in slabs", 672, 84, 1, 512, 512},
    {"dense 100x2304x256", 100, 100, 1, 2304, 256},
    {"dense 2048x1024x1024", 2048, 2048, 1, 1024, 1024},
    {"tokens 2048x384x384", 2048, 2048, 1, 384, 384},
    {"tokens 2048x384x1536", 2048, 2048, 1, 384, 1536},
    {"tokens 2048x1536x384", 2048, 2048, 1, 1536, 384},
    {"tokens 2048x384x128", 2048, 2048, 1, 384, 128},
    {"tokens 512x384x16384", 512, 512, 1, 384, 16384},
    {"dense 1x2048x1000", 1, 1, 1, 2048, 1000},
    {"pointwise 112 32>16", 8, 1, 112, 32, 16},
    {"pointwise 112 16>96", 8, 1, 112, 16, 96},
    {"pointwise 56 24>144", 8, 1, 56, 24, 144},
    {"pointwise 56 144>24", 8, 1, 56, 144, 24},
    {"pointwise 28 240>40", 16, 1, 28, 240, 40},
    {"pointwise 14 112>672", 16, 1, 14, 112, 672},
    {"pointwise 7 192>1152", 32, 1, 7, 192, 1152},
    {"pointwise 7 1152>192", 32, 1, 7, 1152, 192},
    {"pointwise 14 1024>256", 8, 1, 14, 1024, 256},
    {"pointwise 7 512>2048 single", 1, 1, 7, 512, 2048},
    {"stem 224 3x3/2 3>32", 8, 1, 224, 3, 32, 3, 2},
    {"stem 224 7x7/2 3>64", 4, 1, 224, 3, 64, 7, 2},
    {"stem 28 5x5 1>64", 100, 2, 28, 1, 64, 5},
    {"conv 14 5x5 64>128", 100, 100, 14, 64, 128, 5},
    {"conv 7 5x5 128>256", 100, 100, 7, 128, 256, 5},
    {"conv 128 3x3 32>32", 4, 1, 128, 32, 32, 3},
    {"conv 56 3x3 64>64", 16, 2, 56, 64, 64, 3},
    {"conv 28 3x3 128>128", 16, 16, 28, 128, 128, 3},
    {"conv 14 3x3 256>256", 16, 16, 14, 256, 256, 3},
    {"conv 7 3x3 512>512", 16, 16, 7, 512, 512, 3},
    {"conv 14 3x3 256>256 single", 1, 1, 14, 256, 256, 3},
    {"conv 7 3x3 512>512 single", 1, 1, 7, 512, 512, 3},
    {"conv 28 3x3/2 128>128", 16, 1, 28, 128, 128, 3, 2},
    {"depthwise 112 3x3 32", 8, 1, 112, 32, 32, 3, 1, 32},
    {"depthwise 112 3x3/2 96", 8, 1, 112, 96, 96, 3, 2, 96},
    {"depthwise 56 3x3 144", 8, 1, 56, 144, 144, 3, 1, 144},
    {"depthwise 56 5x5/2 144", 8, 1, 56, 144, 144, 5, 2, 144},
    {"depthwise 28 5x5 240", 8, 1, 28, 240, 240, 5, 1, 240},
    {"depthwise 14 5x5 672", 8, 1, 14, 672, 672, 5, 1, 672},
    {"depthwise 7 5x5 1152", 32, 1, 7, 1152, 1152, 5, 1, 1152},
    {"depthwise 14 7x7 384", 8, 1, 14, 384, 384, 7, 1, 384},
};

constexpr ConvPass kPasses[] = {ConvPass::kForward, ConvPass::kInputGrad, ConvPass::kKernelGrad};

struct Bench {
  Target target;
  DType dtype;

  static std::unique_ptr<Buffer> random_buffer(DType dtype, int64_t count) {
    auto buffer = std::make_unique<Buffer>(count * size_of(dtype));
    std::minstd_rand bits(count);
    const int64_t period = std::min<int64_t>(count, 10007);
    for (int64_t i = 0; i < period; ++i) {
      write_element(buffer->data(), dtype, i, static_cast<float>(bits() % 2001) / 1000 - 1);
    }
    const size_t bytes = period * size_of(dtype);
    for (size_t at = bytes; at < buffer->size(); at += bytes) {
      std::memcpy(buffer->data() + at, buffer->data(), std::min(bytes, buffer->size() - at));
    }
    return buffer;
  }

  /// Every slab uses the same memory, as intermediates of a stage do.
  void time(const ConvMethod& method, int64_t images, int64_t slab, const Buffer& first,
            const Buffer& second, const Buffer& result, double flops) const {
    if (target.threads > 1 || images / slab > method.max_slabs) slab = images;
    const KernelPointer pack = method.pack ? method.pack(target) : nullptr;
    const KernelPointer kernel = method.build(target, slab);
    const Buffer packed(method.packed_bytes);
    const Buffer scratch(std::max(kernel->scratch_bytes(), pack ? pack->scratch_bytes() : 0));
    const void* weights = second.data();
    void* packed_data = packed.data();
    const void* inputs[] = {first.data(), pack ? packed_data : weights};
    void* output = result.data();
    double best = 1e9;
    double total = 0;
    for (int repeat = 0; repeat < 4 || total < 0.04; ++repeat) {
      const auto start = std::chrono::steady_clock::now();
      if (pack) pack->run({&weights, &packed_data, scratch.data()});
      for (int64_t part = 0; part < images / slab; ++part) {
        kernel->run({inputs, &output, scratch.data(), part, part > 0 && !pack});
      }
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      best = std::min(best, took.count());
      total += took.count();
    }
    std::printf(" | %7.3f ms %5.1f %-15.15s", best * 1e3, flops / best / 1e9,
                kernel->implementation().c_str());
  }

  ConvMethod pointwise_method(const Convolution& conv) const {
    const int64_t pixels = conv.window.input_pixels();
    const bool forward = conv.pass == ConvPass::kForward;
    const bool sums = conv.pass == ConvPass::kKernelGrad;
    Matmul matmul = {.dtype = dtype, .result = conv.result};
    if (sums) {
      matmul.rows = conv.channels;
      matmul.columns = conv.filters;
      matmul.a.layout = {dtype, 1, conv.channels};
      matmul.b.layout = {dtype, conv.filters, 1};
    } else {
      matmul.columns = forward ? conv.filters : conv.channels;
      matmul.depth = forward ? conv.channels : conv.filters;
      matmul.a.layout = {dtype, matmul.depth, 1};
      matmul.b.layout = {conv.stored_weights, forward ? conv.filters : 1,
                         forward ? 1 : conv.filters};
    }
    (sums ? matmul.depth : matmul.rows) = conv.images * pixels;
    const MatmulMethod method =
        choose_matmul_method(target, matmul, sums ? Weights::kNone : Weights::kChanging);
    const auto build = [=](const Target& where, int64_t images) mutable {
      (sums ? matmul.depth : matmul.rows) = images * pixels;
      return method.build(where, matmul);
    };
    return {method.pack, method.packed_bytes, build, method.max_slabs};
  }

  static Window square_window(int64_t side, int64_t size, int64_t stride) {
    const int64_t output = ceil_div(side, stride);
    const WindowAxis axis = {side,   output, size,
                             stride, 1,      ((output - 1) * stride + size - side) / 2};
    return {{WindowAxis{}, axis, axis}};
  }

  void time_layer(const Layer& layer) const {
    const DType wide = compute_type(dtype);
    Convolution conv = {ConvPass::kForward,
                        dtype,
                        dtype,
                        wide,
                        layer.images,
                        layer.channels,
                        layer.filters,
                        layer.groups,
                        square_window(layer.side, layer.window, layer.stride)};
    const auto x = random_buffer(dtype, conv.images * conv.window.input_pixels() * conv.channels);
    const auto dy = random_buffer(dtype, conv.images * conv.window.output_pixels() * conv.filters);
    const auto weights = random_buffer(wide, conv.weight_count());
    const Buffer result(std::max({x->size(), dy->size(), weights->size()}));
    for (const ConvPass pass : kPasses) {
      conv.pass = pass;
      conv.result = pass == ConvPass::kKernelGrad ? wide : dtype;
      time(layer.window == 1 ? pointwise_method(conv) : choose_conv_method(target, conv),
           layer.images, layer.slab_images, pass == ConvPass::kInputGrad ? *dy : *x,
           pass == ConvPass::kKernelGrad ? *dy : *weights, result, conv.flops());
    }
  }

  /// Heads lie side by side: q k^T, p v and p^T dy.
  void time_attention(int64_t batch, int64_t tokens, int64_t heads, int64_t width) const {
    const int64_t row = heads * width;
    const MatrixBatch by_token = {{dtype, row, 1}, {tokens * row, width}};
    const MatrixBatch by_feature = {{dtype, 1, row}, by_token.batch_strides};
    const MatrixBatch scores = {{dtype, tokens, 1}, {heads * tokens * tokens, tokens * tokens}};
    const MatrixBatch turned_scores = {{dtype, 1, tokens}, scores.batch_strides};
    const Matmul products[] = {{dtype, dtype, {}, tokens, tokens, width, by_token, by_feature},
                               {dtype, dtype, {}, tokens, width, tokens, scores, by_token},
                               {dtype, dtype, {}, tokens, width, tokens, turned_scores, by_token}};
    const auto data = random_buffer(dtype, batch * tokens * heads * std::max(width, tokens));
    const Buffer result(data->size());
    for (Matmul matmul : products) {
      const auto build = [=](const Target& where, int64_t images) mutable {
        matmul.batch = {images, heads};
        return make_matmul(where, matmul);
      };
      time({.build = build}, batch, batch, *data, *data, result,
           2.0 * batch * tokens * tokens * row);
    }
  }

  void time_pooling(int64_t batch, int64_t side, int64_t channels, int64_t size) const {
    const auto data = random_buffer(dtype, batch * side * side * channels);
    const Buffer result(data->size());
    for (const PoolPass pass : {PoolPass::kMax, PoolPass::kMaxGrad}) {
      const Window window = square_window(side, size, 2);
      const auto build = [&](const Target& where, int64_t images) {
        return make_pooling(where, {pass, dtype, images, channels, window});
      };
      time({.build = build}, batch, 1, *data, *data, result,
           1.0 * batch * window.output_pixels() * window.taps() * channels);
    }
  }
};

}  // namespace
}  // namespace demitasse::kernels

int main(int count, char** words) {
  using namespace demitasse;
  const std::string_view filter = count > 1 ? words[1] : "";
  const kernels::Bench bench = {{active_isa(), count > 3 ? std::stoi(words[3]) : 1},
                                dtype_named(count > 2 ? words[2] : "float32")};
  const auto line = [&](const char* name, const auto& body) {
    if (std::string_view(name).find(filter) == std::string_view::npos) return;
    std::printf("%-28s", name);
    body();
    std::printf("\n");
  };
  for (const kernels::Layer& layer : kernels::kLayers)
    line(layer.name, [&] { bench.time_layer(layer); });
  line("attention 32x21x8x64", [&] { bench.time_attention(32, 21, 8, 64); });
  line("attention 4x196x6x64", [&] { bench.time_attention(4, 196, 6, 64); });
  line("max pool 28 2x2/2 64", [&] { bench.time_pooling(100, 28, 64, 2); });
  line("max pool 112 3x3/2 64", [&] { bench.time_pooling(4, 112, 64, 3); });
}
