#include "backends/cpu/kernels/conv/convolution.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "arrays.h"
#include "backends/cpu/kernels/conv/winograd.h"
#include "backends/cpu/kernels/onednn.h"
#include "base/message.h"
#include "windows.h"

namespace demitasse::kernels::test {
namespace {

using MethodMaker = std::function<ConvMethod(Isa, const Convolution&)>;

constexpr ConvPass kPasses[] = {ConvPass::kForward, ConvPass::kInputGrad, ConvPass::kKernelGrad};

Convolution conv_of(int64_t images, int64_t channels, int64_t filters, int64_t groups,
                    const std::vector<AxisSpec>& axes) {
  return {.images = images,
          .channels = channels,
          .filters = filters,
          .groups = groups,
          .window = window_from(axes)};
}

/// The three passes, in the order of `ConvPass`.
std::array<Values, 3> reference(const Convolution& conv, const Values& x, const Values& weights,
                                const Values& dy) {
  std::array<Values, 3> results = {Values(dy.size()), Values(x.size()), Values(weights.size())};
  const int64_t channels = conv.channels / conv.groups;
  const int64_t filters = conv.filters / conv.groups;
  const double* operands[] = {x.data(), weights.data(), dy.data()};
  double* sums[] = {results[0].data(), results[1].data(), results[2].data()};
  for (int64_t output = 0; output < conv.images * conv.window.output_pixels(); ++output) {
    for (int64_t tap = 0; tap < conv.window.taps(); ++tap) {
      const int64_t input = pixel_read(conv.window, output, tap);
      for (int64_t filter = 0; input >= 0 && filter < conv.filters; ++filter) {
        const int64_t in_y = output * conv.filters + filter;
        int64_t in_x = input * conv.channels + filter / filters * channels;
        int64_t in_weights = tap * channels * conv.filters + filter;
        for (int64_t c = 0; c < channels; ++c, ++in_x, in_weights += conv.filters) {
          sums[0][in_y] += operands[0][in_x] * operands[1][in_weights];
          sums[1][in_x] += operands[2][in_y] * operands[1][in_weights];
          sums[2][in_weights] += operands[0][in_x] * operands[2][in_y];
        }
      }
    }
  }
  return results;
}

void convolve(const ConvMethod& method, const Target& target, const Convolution& conv,
              int64_t parts, const Array& first, const Array& second, const Array& result) {
  const Array packed(DType::kUInt8, method.packed_bytes);
  if (method.pack) run(*method.pack(target), {second.at(0)}, packed.at(0));
  EXPECT_TRUE(packed.slack_is_intact());
  const KernelPointer kernel = method.build(target, conv.images / parts);
  const int64_t x = conv.images / parts * conv.window.input_pixels() * conv.channels;
  const int64_t y = conv.images / parts * conv.window.output_pixels() * conv.filters;
  for (int64_t part = 0; part < parts; ++part) {
    if (conv.pass == ConvPass::kKernelGrad) {
      run(*kernel, {first.at(part * x), second.at(part * y)}, result.at(0), part > 0);
    } else {
      const bool forward = conv.pass == ConvPass::kForward;
      run(*kernel, {first.at(part * (forward ? x : y)), (method.pack ? packed : second).at(0)},
          result.at(part * (forward ? y : x)));
    }
  }
}

/// All passes: whole with a result of the operands' type, and in slabs with one of the compute
/// type.
void check(const MethodMaker& make, Convolution conv, DType dtype, double noise = 8e-6) {
  std::string shape = concat(conv.images, " images, ", conv.channels, " to ", conv.filters, " in ",
                             conv.groups, " groups");
  for (const WindowAxis& axis : conv.window.axes) {
    shape += concat(
        " ", Shape{axis.input, axis.output, axis.size, axis.stride, axis.dilation, axis.padding});
  }
  const DType wide = compute_type(dtype);
  const Array x(dtype, random_values(conv.images * conv.window.input_pixels() * conv.channels, 1));
  const Array dy(dtype, random_values(conv.images * conv.window.output_pixels() * conv.filters, 2));
  const Array master(wide, random_values(conv.weight_count(), 3));
  const Array weights(dtype, master.values());
  const auto expected = reference(conv, x.values(), weights.values(), dy.values());
  conv.dtype = dtype;
  for (const Target& target : all_targets()) {
    for (const ConvPass pass : kPasses) {
      for (const bool in_slabs : {false, true}) {
        const auto index = static_cast<size_t>(pass);
        SCOPED_TRACE(concat(shape, ", pass ", index, in_slabs ? " in slabs, " : ", ",
                            describe(target, dtype)));
        conv.pass = pass;
        conv.result = in_slabs ? wide : dtype;
        conv.stored_weights = in_slabs ? dtype : wide;
        conv.weights = in_slabs == (target.threads > 1) ? Weights::kSteady : Weights::kChanging;
        const Array result(conv.result, std::ssize(expected[index]));
        convolve(make(target.isa, conv), target, conv, in_slabs ? conv.images : 1,
                 pass == ConvPass::kInputGrad ? dy : x,
                 pass == ConvPass::kKernelGrad ? dy
                 : in_slabs                    ? weights
                                               : master,
                 result);
        expect_close(result, expected[index], noise);
      }
    }
  }
}

std::vector<AxisSpec> random_axes(std::mt19937& bits) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(bits() % end); };
  std::vector<AxisSpec> axes(1 + below(3));
  for (AxisSpec& axis : axes) {
    axis = {1 + below(15 / std::ssize(axes)),
            1 + below(4),
            1 + below(3),
            below(4),
            below(3),
            1 + below(2)};
    axis.after =
        std::max(axis.after, (axis.size - 1) * axis.dilation + 1 - axis.input - axis.before);
  }
  return axes;
}

TEST(ConvKernels, UnfoldedOnRandomGeometry) {
  std::mt19937 bits(1);
  for (int trial = 0; trial < 48; ++trial) {
    const int64_t groups = 1 + trial % 3 / 2 * 2;
    const auto channels = static_cast<int64_t>(1 + bits() % 9) * groups;
    const auto filters = static_cast<int64_t>(1 + bits() % 11) * groups;
    check(unfolded_method, conv_of(2, channels, filters, groups, random_axes(bits)),
          kFloatTypes[trial % 4], 2e-5);
  }
}

TEST(ConvKernels, UnfoldedAcrossBlocksAndBands) {
  const Convolution cases[] = {
      conv_of(1, 3, 32, 1, {{75, 3, 2, 0, 1}, {41, 3, 2, 0, 1}}),
      conv_of(3, 1, 17, 1, {{14, 5, 1, 2, 2}, {13, 5, 1, 2, 2}}),
      conv_of(1, 70, 135, 1, {{5, 3, 2, 1, 1}, {4, 3, 1, 1, 1}}),
      conv_of(1, 20, 6, 2, {{900, 4, 3, 5, 0, 2}}),
      conv_of(1, 4, 9, 1, {{20, 3, 2, 4, 4}, {6, 2}, {9, 2, 2}}),
  };
  for (const Convolution& conv : cases) {
    for (const DType dtype : {DType::kBFloat16, DType::kFloat32})
      check(unfolded_method, conv, dtype);
  }
}

TEST(ConvKernels, OnednnOnRandomGeometry) {
  if (!has_onednn()) GTEST_SKIP() << "oneDNN is not there";
  int taken = 0;
  const MethodMaker make = [&](Isa isa, const Convolution& conv) {
    const auto method = onednn_method({isa, 1}, conv, OnednnUse::kAlways);
    taken += method ? 1 : 0;
    return method.value_or(unfolded_method(isa, conv));
  };
  std::mt19937 bits(3);
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
    check(make, conv_of(7, 17, 33, 1, {{23, 3, 1, 1, 1}, {21, 3, 1, 1, 1}}), dtype, 2e-5);
    for (int trial = 0; trial < 24; ++trial) {
      const auto channels = static_cast<int64_t>(1 + bits() % 40);
      const auto filters = static_cast<int64_t>(1 + bits() % 40);
      check(make, conv_of(2, channels, filters, 1, random_axes(bits)), dtype, 2e-5);
    }
  }
  EXPECT_GT(taken, 0);
}

TEST(ConvKernels, DepthwiseOnRandomGeometry) {
  std::mt19937 bits(2);
  for (int trial = 0; trial < 48; ++trial) {
    const auto channels = static_cast<int64_t>(2 + bits() % 40);
    check(depthwise_method, conv_of(2, channels, channels, channels, random_axes(bits)),
          kFloatTypes[trial % 4], 2e-5);
  }
}

TEST(ConvKernels, DepthwiseAcrossTiles) {
  const Convolution cases[] = {
      conv_of(1, 18, 18, 18, {{33, 3, 1, 1, 1}, {37, 3, 1, 1, 1}}),
      conv_of(1, 9, 9, 9, {{31, 5, 2, 1, 2}, {66, 5, 2, 1, 2}}),
      conv_of(2, 72, 72, 72, {{7, 7, 1, 3, 3}, {7, 7, 1, 3, 3}}),
      conv_of(1, 5, 5, 5, {{700, 9, 1, 8, 0, 3}}),
  };
  for (const Convolution& conv : cases) {
    for (const DType dtype : {DType::kBFloat16, DType::kFloat32})
      check(depthwise_method, conv, dtype);
  }
}

TEST(ConvKernels, EveryWinogradShape) {
  for (size_t shape = 0; shape < std::size(kWinogradShapes); ++shape) {
    const int64_t size = kWinogradShapes[shape].window;
    const MethodMaker make = [shape](Isa isa, const Convolution& conv) {
      EXPECT_TRUE(fits_winograd(conv, shape));
      return winograd_method(isa, conv, shape);
    };
    const AxisSpec same = {7, size, 1, size / 2, size / 2};
    for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
      check(make, conv_of(2, 35, 19, 1, {same, {9, size}}), dtype, 1e-4);
    }
    check(make, conv_of(1, 5, 72, 1, {{3, size, 1, 9, 0}, {2, size, 1, 0, 12}}), DType::kFloat32,
          2e-4);
    if (kWinogradShapes[shape].outputs() == 2) {
      check(make, conv_of(4, 2, 3, 1, {{23, size}, {27, size, 1, 1, 1}}), DType::kFloat32, 1e-4);
    }
  }
}

TEST(ConvKernels, WinogradKeepsNonFiniteValuesVisible) {
  Convolution conv = conv_of(1, 16, 16, 1, {{6, 3, 1, 1, 1}, {6, 3, 1, 1, 1}});
  conv.dtype = conv.result = conv.stored_weights = DType::kFloat16;
  const Target target = {active_isa(), 1};
  const auto centre_of = [&](const Values& x) {
    const Array y(conv.result, 36 * 16);
    convolve(winograd_method(target.isa, conv, 1), target, conv, 1, Array(conv.dtype, x),
             Array(conv.dtype, Values(conv.weight_count(), 1)), y);
    return y.values()[14 * 16];
  };
  EXPECT_EQ(centre_of(Values(36 * 16, 256)), 9 * 16 * 256);
  EXPECT_EQ(centre_of(Values(36 * 16, 512)), INFINITY);
  Values x(36 * 16, 1);
  x[7 * 16] = INFINITY;
  EXPECT_FALSE(std::isfinite(centre_of(x)));
}

TEST(ConvKernels, ChoiceFollowsTheWorkAndSplitsForManyThreads) {
  const AxisSpec same = {56, 3, 1, 1, 1};
  const AxisSpec strided = {56, 3, 2, 1, 1};
  const std::pair<Convolution, std::string> cases[] = {
      {conv_of(16, 64, 64, 1, {same, same}), "winograd"},
      {conv_of(16, 3, 64, 1, {same, same}), "unfolded"},
      {conv_of(16, 64, 64, 1, {strided, strided}), "unfolded"},
      {conv_of(16, 64, 64, 64, {same, same}), "depthwise"}};
  for (auto [conv, expected] : cases) {
    for (const ConvPass pass : kPasses) {
      conv.pass = pass;
      const KernelPointer kernel =
          choose_conv_method({Isa::kBaseline, 64}, conv).build({Isa::kBaseline, 64}, 16);
      EXPECT_TRUE(kernel->implementation().starts_with(expected)) << kernel->implementation();
      EXPECT_GE(kernel->task_count(), 64) << kernel->implementation();
    }
  }
}

}  // namespace
}  // namespace demitasse::kernels::test
