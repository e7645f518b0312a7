// How every pass of a depthwise convolution is divided into tiles, and how their pixels are staged.
//
// The input gradient is a convolution too. Positions of dx that are a stride apart, a phase, meet
// the same taps, and read dy with a stride of one.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/kernels/conv/convolution.h"
#include "backends/cpu/kernels/conv/depthwise.h"
#include "base/message.h"

namespace demitasse::kernels {

using Triple = std::array<int64_t, 3>;

/// One axis of a pass from a source to a destination. Window i of phase p makes destination
/// position i * phases + p from the source positions i * step + offset.
struct SweepAxis {
  struct Tap {
    int64_t index;
    int64_t offset;
  };

  SweepAxis(const WindowAxis& axis, bool backward);

  int64_t windows(int64_t phase = 0) const { return ceil_div(destination - phase, phases); }
  /// The source positions that this many windows read.
  int64_t box(int64_t count) const { return (count - 1) * step + last - first + 1; }

  int64_t source;
  int64_t destination;
  int64_t step;
  int64_t phases;
  std::vector<std::vector<Tap>> taps;
  int64_t first = INT64_MAX;
  int64_t last = INT64_MIN;
};

/// A box of one image, to be staged block by block.
struct Box {
  const std::byte* image;
  Triple image_extent;
  Triple start;
  Triple extent;
};

class DepthwiseKernel : public Kernel {
 public:
  std::string implementation() const override { return concat("depthwise ", name_of(target_.isa)); }

 protected:
  struct Phase {
    Triple at;
    std::vector<DepthwiseTap> taps;
    int64_t span = 1;
  };
  /// The windows of one image that share a box.
  struct Tile {
    int64_t image;
    Triple first;
  };

  DepthwiseKernel(const Target& target, const Convolution& conv);

  int64_t tile_count() const { return conv_.images * tiles_[0] * tiles_[1] * tiles_[2]; }

  Tile tile_at(int64_t index) const;

  int64_t bytes_of(const Triple& extent) const {
    return extent[0] * extent[1] * extent[2] * loops_.block_bytes;
  }

  Box source_box(const std::byte* source, const Tile& tile) const;

  void stage(const Box& box, int64_t block, bool is_padded, std::byte* to) const;

  /// One block of a box, from the pixel that lies `skipped` into it.
  Upcoming upcoming(const Box& box, int64_t block, int64_t bytes, const Triple& skipped) const;

  /// Leaves out the overlap with the boxes before.
  Upcoming upcoming_source(const Box& box, int64_t block) const;

  Box destination_box(const std::byte* destination, const Tile& tile, int64_t bytes) const;

  /// One plane of a tile's windows of one phase. It may have no rows or columns.
  DepthwiseSweep sweep_of(const Tile& tile, const Phase& phase, const std::byte* box) const;

  Target target_;
  Convolution conv_;
  DepthwiseLoops loops_;
  std::array<SweepAxis, 3> axes_;
  int64_t element_bytes_;
  int64_t blocks_;
  /// Of one block.
  int64_t weight_bytes_;
  /// A tile's windows, the tiles of an image, and a tile's source pixels, along each axis.
  Triple tile_{};
  Triple tiles_{};
  Triple box_{};
  std::vector<Phase> phases_;

 private:
  /// A box should stay in the first-level cache, unless it would then be mostly overlap.
  void choose_tile();

  void list_phases();
};

}  // namespace demitasse::kernels
