#include "backends/cpu/kernels/conv/convolution.h"

#include "backends/cpu/kernels/conv/winograd.h"
#include "backends/cpu/kernels/gemm/gemm.h"
#include "backends/cpu/kernels/onednn.h"
#include "base/settings.h"

namespace demitasse::kernels {
namespace {

// Costs are in the time of one vector multiply-add at the peak rate.

/// Of moving one vector of transformed pixels or weights through a transform and the caches.
constexpr double kPixelTransformCost = 14;
constexpr double kWeightTransformCost = 40;
/// Of reading one vector of weights that were packed long ago.
constexpr double kWeightReadCost = 16;

double lanes_of(Isa isa) { return choose_product_kernel(isa, {}).tile.lanes; }

double unfolded_cost(Isa isa, const Convolution& conv) {
  const ProductTypes types = {conv.dtype, conv.dtype, conv.result};
  const ProductKernel& kernel = choose_product_kernel(
      isa, types, std::min(conv.weight_count() / conv.filters, conv.filters / conv.groups));
  const double products = conv.flops() / 2 * kernel.cost * lanes_of(isa);
  const double per_weight =
      conv.weights == Weights::kSteady ? kWeightReadCost : kWeightTransformCost / 2;
  const double unfolded = conv.flops() / 2 / conv.filters;
  return (products + 4 * unfolded + per_weight * conv.weight_count()) / lanes_of(isa);
}

double winograd_cost(Isa isa, const Convolution& conv, const WinogradShape& shape) {
  double tiles = conv.images;
  for (const WindowAxis& axis : {conv.window.axes[1], conv.window.axes[2]}) {
    tiles *=
        ceil_div(conv.pass == ConvPass::kInputGrad ? axis.input : axis.output, shape.outputs());
  }
  const double channels = round_up(conv.channels, 16);
  const double filters = round_up(conv.filters, 16);
  const double per_tile = 1.1 * channels * filters + kPixelTransformCost * (channels + filters);
  const double per_weight =
      conv.weights == Weights::kSteady ? kWeightReadCost : kWeightTransformCost;
  return shape.points() * (tiles * per_tile + per_weight * channels * filters) / lanes_of(isa);
}

bool is_winograd_allowed() {
  return choice_setting("DEMITASSE_WINOGRAD", {"auto", "never"}).value_or(0) == 0;
}

}  // namespace

ConvMethod choose_conv_method(const Target& target, const Convolution& conv) {
  if (auto method = onednn_method(target, conv, onednn_use())) return *method;
  const Isa isa = target.isa;
  if (conv.groups > 1 && conv.groups == conv.channels && conv.groups == conv.filters) {
    return depthwise_method(isa, conv);
  }
  if (!is_winograd_allowed() || conv.direct) return unfolded_method(isa, conv);
  // Winograd's method is less exact, so it has to be clearly faster.
  double least = 0.85 * unfolded_cost(isa, conv);
  std::optional<size_t> best;
  for (size_t shape = 0; shape < std::size(kWinogradShapes); ++shape) {
    if (!fits_winograd(conv, shape)) continue;
    const double cost = winograd_cost(isa, conv, kWinogradShapes[shape]);
    if (cost >= least) continue;
    least = 0.9 * cost;
    best = shape;
  }
  return best ? winograd_method(isa, conv, *best) : unfolded_method(isa, conv);
}

}  // namespace demitasse::kernels
