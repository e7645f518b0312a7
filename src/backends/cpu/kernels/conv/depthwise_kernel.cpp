#include "backends/cpu/kernels/conv/depthwise_kernel.h"

#include <algorithm>

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/gemm.h"

namespace demitasse::kernels {

SweepAxis::SweepAxis(const WindowAxis& axis, bool backward)
    : source(backward ? axis.output : axis.input),
      destination(backward ? axis.input : axis.output),
      step(backward ? 1 : axis.stride),
      phases(backward ? axis.stride : 1),
      taps(std::min(phases, destination)) {
  for (int64_t phase = 0; phase < std::ssize(taps); ++phase) {
    for (int64_t tap = 0; tap < axis.size; ++tap) {
      const int64_t reach = backward ? phase - axis.position(0, tap) : axis.position(0, tap);
      if (reach % phases != 0) continue;
      taps[phase].push_back({tap, reach / phases});
      first = std::min(first, reach / phases);
      last = std::max(last, reach / phases);
    }
  }
  if (first > last) first = last = 0;
  for (std::vector<Tap>& phase : taps) std::ranges::sort(phase, {}, &Tap::offset);
}

DepthwiseKernel::DepthwiseKernel(const Target& target, const Convolution& conv)
    : target_(target),
      conv_(conv),
      loops_(dispatch<DepthwiseTable>(target.isa).loops(conv.dtype)),
      axes_{SweepAxis(conv.window.axes[0], conv.pass == ConvPass::kInputGrad),
            SweepAxis(conv.window.axes[1], conv.pass == ConvPass::kInputGrad),
            SweepAxis(conv.window.axes[2], conv.pass == ConvPass::kInputGrad)},
      element_bytes_(static_cast<int64_t>(size_of(conv.dtype))),
      blocks_(ceil_div(conv.channels, loops_.block_channels)),
      weight_bytes_(conv.window.taps() * loops_.block_bytes) {
  choose_tile();
  list_phases();
}

DepthwiseKernel::Tile DepthwiseKernel::tile_at(int64_t index) const {
  Tile tile{};
  for (size_t axis = 3; axis-- > 0; index /= tiles_[axis]) {
    tile.first[axis] = index % tiles_[axis] * tile_[axis];
  }
  tile.image = index;
  return tile;
}

Box DepthwiseKernel::source_box(const std::byte* source, const Tile& tile) const {
  Box box{.extent = box_};
  for (size_t axis = 0; axis < 3; ++axis) {
    box.image_extent[axis] = axes_[axis].source;
    box.start[axis] = tile.first[axis] * axes_[axis].step + axes_[axis].first;
  }
  box.image = source + tile.image * axes_[0].source * axes_[1].source * axes_[2].source *
                           conv_.channels * element_bytes_;
  return box;
}

Box DepthwiseKernel::destination_box(const std::byte* destination, const Tile& tile,
                                     int64_t bytes) const {
  Box box{.extent = tile_};
  for (size_t axis = 0; axis < 3; ++axis) {
    box.image_extent[axis] = axes_[axis].destination;
    box.start[axis] = tile.first[axis] * axes_[axis].phases;
  }
  box.image = destination + tile.image * axes_[0].destination * axes_[1].destination *
                                axes_[2].destination * conv_.channels * bytes;
  return box;
}

void DepthwiseKernel::stage(const Box& box, int64_t block, bool is_padded, std::byte* to) const {
  const auto inside = [&](size_t axis) {
    const int64_t begin = std::clamp<int64_t>(-box.start[axis], 0, box.extent[axis]);
    return Range{begin,
                 std::clamp(box.image_extent[axis] - box.start[axis], begin, box.extent[axis])};
  };
  const Range planes = inside(0);
  const Range rows = inside(1);
  const Range columns = inside(2);
  const int64_t pixel = conv_.channels * element_bytes_;
  const int64_t channel = block * loops_.block_channels;
  StagedPlane plane = {nullptr,
                       box.image_extent[2] * pixel,
                       pixel,
                       to,
                       box.extent[1],
                       box.extent[2],
                       rows.begin,
                       columns.begin,
                       0,
                       columns.end - columns.begin,
                       conv_.channels - channel,
                       is_padded};
  for (int64_t z = 0; z < box.extent[0]; ++z) {
    plane.rows =
        z >= planes.begin && z < planes.end && plane.columns > 0 ? rows.end - rows.begin : 0;
    if (plane.rows > 0) {
      const int64_t row = (box.start[0] + z) * box.image_extent[1] + box.start[1] + rows.begin;
      plane.from = box.image + row * plane.from_row + (box.start[2] + columns.begin) * pixel +
                   channel * element_bytes_;
    }
    loops_.stage(plane);
    plane.to += box.extent[1] * box.extent[2] * loops_.block_bytes;
  }
}

Upcoming DepthwiseKernel::upcoming(const Box& box, int64_t block, int64_t bytes,
                                   const Triple& skipped) const {
  int64_t pixel = 0;
  for (size_t axis = 0; axis < 3; ++axis) {
    pixel = pixel * box.image_extent[axis] + box.start[axis] + skipped[axis];
  }
  const int64_t end = std::min((block + 1) * loops_.block_channels, conv_.channels);
  return {reinterpret_cast<uintptr_t>(box.image) + (pixel * conv_.channels + end) * bytes - 1,
          box.image_extent[2] * conv_.channels * bytes, conv_.channels * bytes};
}

Upcoming DepthwiseKernel::upcoming_source(const Box& box, int64_t block) const {
  Triple overlap{};
  for (size_t axis = 0; axis < 3; ++axis) {
    overlap[axis] =
        tiles_[axis] == 1 ? -axes_[axis].first : box_[axis] - tile_[axis] * axes_[axis].step;
  }
  return upcoming(box, block, element_bytes_, overlap);
}

DepthwiseSweep DepthwiseKernel::sweep_of(const Tile& tile, const Phase& phase,
                                         const std::byte* box) const {
  return {box,
          axes_[1].step * box_[2] * loops_.block_bytes,
          axes_[2].step * loops_.block_bytes,
          std::min(tile_[1], axes_[1].windows(phase.at[1]) - tile.first[1]),
          std::min(tile_[2], axes_[2].windows(phase.at[2]) - tile.first[2]),
          phase.taps.data(),
          std::ssize(phase.taps),
          phase.span,
          {},
          {}};
}

void DepthwiseKernel::choose_tile() {
  const int64_t pixels = 24576 / loops_.block_bytes;
  const bool is_line = axes_[1].windows() == 1;
  const int64_t widest = std::max<int64_t>(is_line ? 252 : 28, 2 * axes_[2].box(1));
  tile_[0] = 1;
  tile_[2] = std::min(axes_[2].windows(), even_block(axes_[2].windows(), widest, 7));
  const int64_t rows = pixels / (axes_[0].box(1) * axes_[2].box(tile_[2]));
  const int64_t fitting = (rows - axes_[1].box(1)) / axes_[1].step + 1;
  tile_[1] =
      even_block(axes_[1].windows(), std::max(fitting, 2 * axes_[1].box(1) / axes_[1].step + 1));
  for (size_t axis = 0; axis < 3; ++axis) {
    tiles_[axis] = ceil_div(axes_[axis].windows(), tile_[axis]);
    box_[axis] = axes_[axis].box(tile_[axis]);
  }
}

void DepthwiseKernel::list_phases() {
  phases_ = {{{}, {{0, 0}}}};
  for (size_t axis = 0; axis < 3; ++axis) {
    std::vector<Phase> finer;
    for (const Phase& coarse : phases_) {
      for (int64_t at = 0; at < std::ssize(axes_[axis].taps); ++at) {
        Phase& phase = finer.emplace_back(Phase{coarse.at, {}});
        phase.at[axis] = at;
        const auto& line = axes_[axis].taps[at];
        if (!line.empty() && line.back().offset - line.front().offset < std::ssize(line)) {
          phase.span = std::ssize(line);
        }
        for (const DepthwiseTap& outer : coarse.taps) {
          for (const SweepAxis::Tap& tap : axes_[axis].taps[at]) {
            phase.taps.push_back(
                {static_cast<uint32_t>(outer.in_box * box_[axis] + tap.offset - axes_[axis].first),
                 static_cast<uint32_t>(outer.in_weights * conv_.window.axes[axis].size +
                                       tap.index)});
          }
        }
      }
    }
    phases_ = std::move(finer);
  }
}

}  // namespace demitasse::kernels
