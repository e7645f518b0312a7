#include "backends/cpu/kernels/conv/winograd_tiling.h"

#include "backends/cpu/kernels/dispatch.h"

namespace demitasse::kernels {
namespace {

/// The source channels that are packed, and then transformed, at a time.
constexpr int64_t kRun = 64;

}  // namespace

WinogradTiling::WinogradTiling(const Convolution& conv, size_t shape)
    : shape_(kWinogradShapes[shape]) {
  const WindowAxis& height = conv.window.axes[1];
  const WindowAxis& width = conv.window.axes[2];
  const auto operand = static_cast<int64_t>(size_of(conv.dtype));
  const auto result = static_cast<int64_t>(size_of(conv.result));
  if (conv.pass == ConvPass::kInputGrad) {
    source_ = {height.output,
               width.output,
               conv.filters,
               operand,
               shape_.side,
               shape_.window - 1 - height.padding,
               shape_.window - 1 - width.padding};
    destination_ = {height.input, width.input, conv.channels, result, shape_.outputs()};
  } else {
    source_ = {height.input, width.input,    conv.channels, operand,
               shape_.side,  height.padding, width.padding};
    destination_ = {height.output, width.output, conv.filters,
                    conv.pass == ConvPass::kForward ? result : operand, shape_.outputs()};
  }
  grid_.axes[1].output = ceil_div(destination_.height, shape_.outputs());
  grid_.axes[2].output = ceil_div(destination_.width, shape_.outputs());
  count_ = conv.images * grid_.output_pixels();
}

WinogradWeights::WinogradWeights(Isa isa, const Convolution& conv, size_t shape)
    : shape_(kWinogradShapes[shape]),
      turned_(conv.pass == ConvPass::kInputGrad),
      depth_(turned_ ? conv.filters : conv.channels),
      columns_(turned_ ? conv.channels : conv.filters),
      element_bytes_(static_cast<int64_t>(size_of(conv.stored_weights))),
      // The points of neighbouring tiles lie apart, which SME's kernel cannot take.
      panels_(isa.without(Isa::kSmeBit), {}, depth_, columns_),
      packer_(conv.dtype, panels_,
              {conv.stored_weights, turned_ ? 1 : conv.filters, turned_ ? conv.filters : 1}),
      transforms_(dispatch<WinogradTable>(isa).transforms(shape, conv.dtype)) {}

int64_t WinogradWeights::tap_stride(int64_t panels) const {
  return spread_stride(kRun * panels_.max_columns(panels) * 4);
}

int64_t WinogradWeights::scratch_bytes(int64_t panels) const {
  return shape_.window * shape_.window * tap_stride(panels);
}

void WinogradWeights::transform(const std::byte* weights, Range range, Range depth, std::byte* to,
                                std::byte* scratch) const {
  const int window = shape_.window;
  const int64_t taps = window * window;
  const int64_t stride = tap_stride(range.end - range.begin);
  for (int64_t first = depth.begin; first < depth.end; first += kRun) {
    const int64_t count = std::min(kRun, depth.end - first);
    for (int64_t tap = 0; tap < taps; ++tap) {
      packer_.pack(weights + (turned_ ? taps - 1 - tap : tap) * depth_ * columns_ * element_bytes_,
                   range, {first, first + count}, scratch + tap * stride, count, 0);
    }
    for (int64_t panel = range.begin; panel < range.end; ++panel) {
      const int64_t step = panels_.step(panel);
      const int64_t corner = (panels_.start(panel) - panels_.start(range.begin)) * count * 4;
      transforms_.from_weights({corner, window * stride, stride, 0, window, 0, window,
                                count * step / 4, point_stride(panel), false},
                               scratch, to + offset(panel) - offset(range.begin) + first * step);
    }
  }
}

void WinogradWeights::transform_back(const std::byte* from, Range range, std::byte* gradient,
                                     bool accumulate) const {
  const int window = shape_.window;
  const int64_t tap_bytes = depth_ * columns_ * 4;
  for (int64_t channel = 0; channel < depth_; ++channel) {
    for (int64_t panel = range.begin; panel < range.end; ++panel) {
      const int64_t start = panels_.start(panel);
      transforms_.to_weights(
          {(channel * columns_ + start) * 4, window * tap_bytes, tap_bytes, 0, window, 0, window,
           panels_.start(panel + 1) - start, point_stride(panel), accumulate},
          from + offset(panel) - offset(range.begin) + channel * panels_.step(panel), gradient);
    }
  }
}

}  // namespace demitasse::kernels
