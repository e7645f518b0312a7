// Depthwise convolution, a box of pixels and a block of channels at a time.
#include <algorithm>
#include <cstring>
#include <optional>

#include "backends/cpu/kernels/conv/depthwise_kernel.h"
#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/tiles.h"
#include "backends/cpu/kernels/partial_sums.h"

namespace demitasse::kernels {
namespace {

/// The forward pass and the input gradient.
class SweepKernel final : public DepthwiseKernel {
 public:
  SweepKernel(const Target& target, const Convolution& conv)
      : DepthwiseKernel(target, conv),
        convolve_(dispatch<DepthwiseTable>(target.isa).loops(conv.result).convolve),
        box_bytes_(round_up(bytes_of(box_), 64)) {
    const int64_t wanted = wanted_tasks(target, conv.flops() / 8);
    tile_pieces_ = std::min(wanted, tile_count());
    block_pieces_ = std::min(blocks_, ceil_div(wanted, tile_pieces_));
  }

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), target_.threads, [&](int64_t task, int thread) {
      const Range tiles = piece_of(tile_count(), tile_pieces_, task / block_pieces_);
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
        run_tile(arguments, tile, piece_of(blocks_, block_pieces_, task % block_pieces_),
                 arguments.scratch + thread * box_bytes_);
      }
    });
  }

  size_t scratch_bytes() const override { return target_.threads * box_bytes_; }
  int64_t task_count() const override { return tile_pieces_ * block_pieces_; }

 private:
  void run_tile(const Arguments& arguments, int64_t index, Range blocks, std::byte* staged) const {
    const Tile tile = tile_at(index);
    const Tile next = tile_at(std::min(index + 1, tile_count() - 1));
    const Box box = source_box(arguments.input(0), tile);
    const auto result_bytes = static_cast<int64_t>(size_of(conv_.result));
    const int64_t pixel_bytes = conv_.channels * result_bytes;
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      stage(box, block, block > blocks.begin, staged);
      const int64_t channel = block * loops_.block_channels;
      const bool is_last = block + 1 == blocks.end;
      const int64_t ahead = is_last ? blocks.begin : block + 1;
      const Upcoming source =
          upcoming_source(is_last ? source_box(arguments.input(0), next) : box, ahead);
      const Box results = destination_box(arguments.output(0), is_last ? next : tile, result_bytes);
      for (const Phase& phase : phases_) {
        DepthwiseSweep sweep = sweep_of(tile, phase, staged);
        if (sweep.rows <= 0 || sweep.columns <= 0 ||
            tile.first[0] >= axes_[0].windows(phase.at[0])) {
          continue;
        }
        sweep.source = source;
        sweep.destination = upcoming(results, ahead, result_bytes, phase.at);
        sweep.destination.row *= axes_[1].phases;
        sweep.destination.pixel *= axes_[2].phases;
        int64_t pixel = tile.image;
        for (size_t axis = 0; axis < 3; ++axis) {
          pixel = pixel * axes_[axis].destination + tile.first[axis] * axes_[axis].phases +
                  phase.at[axis];
        }
        convolve_(sweep, arguments.input(1) + block * weight_bytes_,
                  {arguments.output(0) + pixel * pixel_bytes + channel * result_bytes,
                   axes_[1].phases * axes_[2].destination * pixel_bytes,
                   axes_[2].phases * pixel_bytes, conv_.channels - channel});
      }
    }
  }

  decltype(DepthwiseLoops::convolve) convolve_;
  int64_t box_bytes_;
  int64_t tile_pieces_;
  int64_t block_pieces_;
};

class CorrelationKernel final : public DepthwiseKernel {
 public:
  CorrelationKernel(const Target& target, const Convolution& conv)
      : DepthwiseKernel(target, conv),
        thread_bytes_(round_up(blocks_ * weight_bytes_ + bytes_of(box_) + bytes_of(tile_), 64)) {
    const int64_t wanted = wanted_tasks(target, conv.flops() / 8);
    terms_ = std::min(wanted, tile_count());
    block_pieces_ = std::min(blocks_, ceil_div(wanted, terms_));
    sums_.emplace(target, conv.result, conv.weight_count(), terms_);
  }

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), target_.threads, [&](int64_t task, int thread) {
      const Range tiles = piece_of(tile_count(), terms_, task / block_pieces_);
      const Range blocks = piece_of(blocks_, block_pieces_, task % block_pieces_);
      std::byte* totals = arguments.scratch + sums_->scratch_bytes() + thread * thread_bytes_;
      std::memset(totals + blocks.begin * weight_bytes_, 0,
                  (blocks.end - blocks.begin) * weight_bytes_);
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
        add_tile(arguments, tile, blocks, totals);
      }
      write_term(totals, blocks, sums_->term(arguments, task / block_pieces_),
                 sums_->accumulates(arguments));
    });
    sums_->finish(arguments);
  }

  size_t scratch_bytes() const override {
    return sums_->scratch_bytes() + target_.threads * thread_bytes_;
  }
  int64_t task_count() const override { return terms_ * block_pieces_; }

 private:
  void add_tile(const Arguments& arguments, int64_t index, Range blocks, std::byte* totals) const {
    const Tile tile = tile_at(index);
    const Tile next = tile_at(std::min(index + 1, tile_count() - 1));
    std::byte* staged_x = totals + blocks_ * weight_bytes_;
    std::byte* staged_dy = staged_x + bytes_of(box_);
    const Box x = source_box(arguments.input(0), tile);
    const Box dy = destination_box(arguments.input(1), tile, element_bytes_);
    DepthwiseSweep sweep = sweep_of(tile, phases_.front(), staged_x);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      stage(x, block, block > blocks.begin, staged_x);
      stage(dy, block, true, staged_dy);
      const bool is_last = block + 1 == blocks.end;
      const int64_t ahead = is_last ? blocks.begin : block + 1;
      sweep.source = upcoming_source(is_last ? source_box(arguments.input(0), next) : x, ahead);
      sweep.destination =
          upcoming(is_last ? destination_box(arguments.input(1), next, element_bytes_) : dy, ahead,
                   element_bytes_, {});
      loops_.correlate(sweep, staged_dy, tile_[2] * loops_.block_bytes,
                       totals + block * weight_bytes_);
    }
  }

  /// From [block][tap][channel] to [tap][channel].
  void write_term(const std::byte* totals, Range blocks, std::byte* term, bool accumulate) const {
    const int64_t sum_bytes = loops_.block_bytes / loops_.block_channels;
    const int64_t first = blocks.begin * loops_.block_channels;
    const int64_t end = std::min(conv_.channels, blocks.end * loops_.block_channels);
    for (int64_t tap = 0; tap < conv_.window.taps(); ++tap) {
      loops_.join_blocks(totals + blocks.begin * weight_bytes_ + tap * loops_.block_bytes,
                         weight_bytes_, term + (tap * conv_.channels + first) * sum_bytes,
                         end - first, accumulate);
    }
  }

  int64_t thread_bytes_;
  int64_t terms_;
  int64_t block_pieces_;
  std::optional<PartialSums> sums_;
};

/// From [tap][channel] to [block][tap][channel], widened.
class BlockPackingKernel final : public Kernel {
 public:
  BlockPackingKernel(Isa isa, const Convolution& conv)
      : isa_(isa),
        conv_(conv),
        loops_(dispatch<DepthwiseTable>(isa).loops(conv.dtype)),
        repack_(dispatch<PackingTable>(isa).widened(conv.stored_weights, conv.dtype).depth_down) {}

  void run(const Arguments& arguments) const override {
    const int64_t taps = conv_.window.taps();
    std::byte* to = arguments.output(0);
    for (int64_t channel = 0; channel < conv_.channels; channel += loops_.block_channels) {
      const int64_t count = std::min(loops_.block_channels, conv_.channels - channel);
      if (count < loops_.block_channels) std::memset(to, 0, taps * loops_.block_bytes);
      repack_({arguments.input(0) + channel * size_of(conv_.stored_weights), conv_.channels, to,
               loops_.block_channels, taps, count});
      to += taps * loops_.block_bytes;
    }
  }

  std::string implementation() const override { return concat("pack ", name_of(isa_)); }

 private:
  Isa isa_;
  Convolution conv_;
  DepthwiseLoops loops_;
  Repackers::Function repack_;
};

}  // namespace

ConvMethod depthwise_method(Isa isa, const Convolution& conv) {
  ConvMethod method;
  if (conv.pass != ConvPass::kKernelGrad) {
    const DepthwiseLoops loops = dispatch<DepthwiseTable>(isa).loops(conv.dtype);
    method.packed_bytes =
        ceil_div(conv.channels, loops.block_channels) * conv.window.taps() * loops.block_bytes;
    method.pack = [conv](const Target& target) -> KernelPointer {
      return std::make_unique<BlockPackingKernel>(target.isa, conv);
    };
  }
  method.build = [conv](const Target& target, int64_t images) -> KernelPointer {
    Convolution slab = conv;
    slab.images = images;
    if (conv.pass == ConvPass::kKernelGrad)
      return std::make_unique<CorrelationKernel>(target, slab);
    return std::make_unique<SweepKernel>(target, slab);
  };
  return method;
}

}  // namespace demitasse::kernels
