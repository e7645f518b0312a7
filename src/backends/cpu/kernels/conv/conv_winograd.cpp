// Winograd's convolution: transform a block of tiles, take one matrix product at each point, and
// transform back.
//
// Only the source's transform is kept for a whole block. The destination's channels are worked
// through in bands, so that their points never leave the cache.
#include "backends/cpu/kernels/conv/winograd_tiling.h"
#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/partial_sums.h"
#include "base/message.h"
#include "platform/machine.h"

namespace demitasse::kernels {
namespace {

/// Whether transformed weights stay in the caches between blocks, beside the blocks themselves.
bool stay_cached(int64_t weight_bytes) {
  static const auto room = static_cast<int64_t>(l2_cache_size() + shared_cache_per_thread() / 2);
  return weight_bytes <= room;
}

/// Every block streams all the weights, so larger weights call for larger blocks.
int64_t max_block_tiles(ConvPass pass, int64_t weight_bytes) {
  if (pass == ConvPass::kKernelGrad) return stay_cached(weight_bytes) ? 48 : 96;
  return stay_cached(weight_bytes) ? 36 : 72;
}

/// With so few tiles, the weights or sums at the points are needed once and need not be stored.
bool is_one_block(const WinogradTiling& tiling) { return tiling.count() <= 128; }

class WeightTransformKernel final : public Kernel {
 public:
  WeightTransformKernel(const Target& target, const Convolution& conv, size_t shape)
      : target_(target),
        weights_(target.isa, conv, shape),
        depth_(WinogradTiling(conv, shape).source().channels),
        runs_(ceil_div(depth_, 32)) {}

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), target_.threads, [&](int64_t task, int thread) {
      const int64_t panel = task / runs_;
      const int64_t first = task % runs_ * 32;
      weights_.transform(arguments.input(0), {panel, panel + 1},
                         {first, std::min(first + 32, depth_)},
                         arguments.output(0) + weights_.offset(panel),
                         arguments.scratch + thread * weights_.scratch_bytes(1));
    });
  }

  size_t scratch_bytes() const override { return target_.threads * weights_.scratch_bytes(1); }
  std::string implementation() const override { return concat("winograd ", name_of(target_.isa)); }
  int64_t task_count() const override { return runs_ * weights_.panels().count(); }

 private:
  Target target_;
  WinogradWeights weights_;
  int64_t depth_;
  int64_t runs_;
};

/// Blocks are dealt to streams. With many blocks and small weights, each stream is a task.
/// Otherwise the threads work in rounds: they transform a block of each stream, then share the
/// bands.
class WinogradKernel : public Kernel {
 public:
  std::string implementation() const override {
    return concat("winograd F(", tiling_.shape().outputs(), ",", tiling_.shape().window, ") ",
                  name_of(target_.isa));
  }
  int64_t task_count() const override { return in_rounds_ ? streams_ * bands_ : streams_; }

 protected:
  /// One band of the destination's channels for one block of tiles.
  struct Cell {
    int64_t stream;
    int64_t round;
    Range tiles;
    Range panels;
    Range channels;
    const std::byte* source_points;
    std::byte* destination_points;
    /// `band_weight_bytes()` and then scratch for transforming weights, if they are not stored.
    std::byte* own_weights;
  };

  WinogradKernel(const Target& target, const Convolution& conv, size_t shape, bool stores_weights)
      : target_(target),
        tiling_(conv, shape),
        weights_(target.isa, conv, shape),
        from_operand_(dispatch<WinogradTable>(target.isa).transforms(shape, conv.dtype)),
        stores_weights_(stores_weights) {
    const Panels& panels = weights_.panels();
    const int threads = target.threads;
    band_panels_ = std::clamp<int64_t>(32 / panels.kernel().tile.columns, 1,
                                       ceil_div(panels.count(), threads));
    bands_ = ceil_div(panels.count(), band_panels_);
    const int64_t blocks =
        stores_weights ? ceil_div(tiling_.count(), max_block_tiles(conv.pass, weights_.bytes()))
                       : 1;
    in_rounds_ = threads > 1 && (blocks < 2 * threads || !stay_cached(weights_.bytes()));
    if (in_rounds_) {
      streams_ = std::min(ceil_div(threads, bands_), ceil_div(tiling_.count(), 12));
    } else {
      // Each stream of a weight gradient has sums of its own.
      streams_ = conv.pass == ConvPass::kKernelGrad || threads == 1
                     ? threads
                     : std::min<int64_t>(blocks, 8 * threads) / threads * threads;
    }
    rounds_ = ceil_div(blocks, streams_);
    const int64_t block_tiles = ceil_div(tiling_.count(), streams_ * rounds_);
    source_row_ = spread_stride(tiling_.source().channels * 4);
    source_stride_ = spread_stride(block_tiles * source_row_);
    destination_row_ =
        round_up(std::min(panels.max_columns(band_panels_), tiling_.destination().channels), 16) *
        4;
    destination_stride_ = spread_stride(block_tiles * destination_row_);
  }

  int64_t band_weight_bytes() const {
    const int64_t columns = weights_.panels().max_columns(band_panels_);
    return round_up(columns * (tiling_.source().channels | 1) * tiling_.shape().points() * 4, 64);
  }
  int64_t source_bytes() const { return tiling_.shape().points() * source_stride_; }
  int64_t sources_bytes() const {
    return (in_rounds_ ? streams_ : target_.threads) * source_bytes();
  }
  int64_t thread_bytes() const {
    return tiling_.shape().points() * destination_stride_ +
           (stores_weights_ ? 0 : band_weight_bytes() + weights_.scratch_bytes(band_panels_));
  }
  int64_t work_bytes() const { return sources_bytes() + target_.threads * thread_bytes(); }

  /// Calls `body(cell)` for each, in the order of rounds within one stream and band.
  template <typename Body>
  void for_each_cell(const std::byte* source, std::byte* work, const Body& body) const {
    const auto tiles_of = [&](int64_t stream, int64_t round) {
      return piece_of(tiling_.count(), streams_ * rounds_, stream * rounds_ + round);
    };
    const auto visit = [&](int64_t stream, int64_t round, int64_t band, const std::byte* points,
                           int thread) {
      const Panels& panels = weights_.panels();
      const Range range = {band * band_panels_,
                           std::min((band + 1) * band_panels_, panels.count())};
      std::byte* own = work + sources_bytes() + thread * thread_bytes();
      body(Cell{stream,
                round,
                tiles_of(stream, round),
                range,
                {panels.start(range.begin), panels.start(range.end)},
                points,
                own,
                own + tiling_.shape().points() * destination_stride_});
    };
    if (!in_rounds_) {
      return parallel_for(streams_, target_.threads, [&](int64_t stream, int thread) {
        std::byte* points = work + thread * source_bytes();
        for (int64_t round = 0; round < rounds_; ++round) {
          transform_source(source, tiles_of(stream, round), points);
          for (int64_t band = 0; band < bands_; ++band) visit(stream, round, band, points, thread);
        }
      });
    }
    const int64_t pieces = ceil_div(4 * target_.threads, streams_);
    for (int64_t round = 0; round < rounds_; ++round) {
      parallel_for(streams_ * pieces, target_.threads, [&](int64_t task, int) {
        const Range tiles = tiles_of(task / pieces, round);
        const Range piece = piece_of(tiles.end - tiles.begin, pieces, task % pieces);
        transform_source(source, {tiles.begin + piece.begin, tiles.begin + piece.end},
                         work + task / pieces * source_bytes() + piece.begin * source_row_);
      });
      parallel_for(streams_ * bands_, target_.threads, [&](int64_t task, int thread) {
        visit(task / bands_, round, task % bands_, work + task / bands_ * source_bytes(), thread);
      });
    }
  }

  /// Calls `body(product, point, the offset of its weights from the cell's, its destination
  /// points)` with the product's columns and the weights to prefetch filled in.
  template <typename Body>
  void for_each_product(const Cell& cell, const std::byte* weights, PanelProduct product,
                        const Body& body) const {
    const Panels& panels = weights_.panels();
    for (int64_t point = 0; point < tiling_.shape().points(); ++point) {
      product.a = cell.source_points + point * source_stride_;
      for (int64_t panel = cell.panels.begin; panel < cell.panels.end; ++panel) {
        const int64_t stride = weights_.point_stride(panel);
        const int64_t offset =
            weights_.offset(panel) - weights_.offset(cell.panels.begin) + point * stride;
        product.columns = panels.start(panel + 1) - panels.start(panel);
        product.upcoming = weights + offset + stride;
        product.upcoming_bytes = 1 * stride;
        body(product, offset, panels.step(panel),
             cell.destination_points + point * destination_stride_ +
                 (panels.start(panel) - cell.channels.begin) * 4);
        panels.kernel().tile.multiply(product);
      }
    }
  }

  Target target_;
  WinogradTiling tiling_;
  WinogradWeights weights_;
  WinogradTransforms from_operand_;
  bool stores_weights_;
  bool in_rounds_;
  int64_t streams_;
  int64_t rounds_;
  int64_t band_panels_;
  int64_t bands_;
  /// The bytes from one tile to the next at a point, and from one point to the next.
  int64_t source_row_;
  int64_t source_stride_;
  int64_t destination_row_;
  int64_t destination_stride_;

 private:
  void transform_source(const std::byte* source, Range tiles, std::byte* points) const {
    tiling_.for_each(tiling_.source(), tiles, {0, tiling_.source().channels}, source_stride_,
                     [&](const WinogradTile& tile, int64_t index) {
                       from_operand_.from_input(tile, source, points + index * source_row_);
                     });
  }
};

/// The forward pass and the input gradient.
class TransformedKernel final : public WinogradKernel {
 public:
  TransformedKernel(const Target& target, const Convolution& conv, size_t shape,
                    bool stores_weights)
      : WinogradKernel(target, conv, shape, stores_weights),
        to_output_(dispatch<WinogradTable>(target.isa).transforms(shape, conv.result).to_output) {}

  void run(const Arguments& arguments) const override {
    const int64_t depth = tiling_.source().channels;
    for_each_cell(arguments.input(0), arguments.scratch, [&](const Cell& cell) {
      const std::byte* weights = cell.own_weights;
      if (stores_weights_) {
        weights = arguments.input(1) + weights_.offset(cell.panels.begin);
      } else {
        weights_.transform(arguments.input(1), cell.panels, {0, depth}, cell.own_weights,
                           cell.own_weights + band_weight_bytes());
      }
      for_each_product(cell, weights,
                       {.a_row = source_row_,
                        .a_step = 4,
                        .rows = cell.tiles.end - cell.tiles.begin,
                        .depth = depth,
                        .c_row = destination_row_,
                        .c_type = DType::kFloat32},
                       [&](PanelProduct& product, int64_t offset, int64_t step, std::byte* points) {
                         product.b = weights + offset;
                         product.b_step = step;
                         product.c = points;
                       });
      tiling_.for_each(tiling_.destination(), cell.tiles, cell.channels, destination_stride_,
                       [&](const WinogradTile& tile, int64_t index) {
                         to_output_(tile, cell.destination_points + index * destination_row_,
                                    arguments.output(0));
                       });
    });
  }

  size_t scratch_bytes() const override { return work_bytes(); }

 private:
  WinogradTransforms::Function to_output_;
};

/// Sums the products of x and dy at each point over all tiles, and transforms back once.
class WeightGradKernel final : public WinogradKernel {
 public:
  WeightGradKernel(const Target& target, const Convolution& conv, size_t shape)
      : WinogradKernel(target, conv, shape, !is_one_block(WinogradTiling(conv, shape))),
        terms_(target, conv.result, conv.weight_count(), streams_),
        sums_bytes_(stores_weights_ ? weights_.bytes() : 0) {}

  void run(const Arguments& arguments) const override {
    std::byte* stored = arguments.scratch + terms_.scratch_bytes();
    for_each_cell(arguments.input(0), stored + streams_ * sums_bytes_, [&](const Cell& cell) {
      tiling_.for_each(tiling_.destination(), cell.tiles, cell.channels, destination_stride_,
                       [&](const WinogradTile& tile, int64_t index) {
                         from_operand_.from_output(
                             tile, arguments.input(1),
                             cell.destination_points + index * destination_row_);
                       });
      std::byte* sums =
          stores_weights_ ? stored + cell.stream * sums_bytes_ + weights_.offset(cell.panels.begin)
                          : cell.own_weights;
      for_each_product(cell, sums,
                       {.a_row = 4,
                        .a_step = source_row_,
                        .b_step = destination_row_,
                        .rows = tiling_.source().channels,
                        .depth = cell.tiles.end - cell.tiles.begin,
                        .c_type = DType::kFloat32},
                       [&](PanelProduct& product, int64_t offset, int64_t step, std::byte* points) {
                         product.b = points;
                         product.c = sums + offset;
                         product.addend = cell.round > 0 ? product.c : nullptr;
                         product.c_row = product.addend_row = step;
                       });
      if (cell.round + 1 == rounds_) {
        weights_.transform_back(sums, cell.panels, terms_.term(arguments, cell.stream),
                                terms_.accumulates(arguments));
      }
    });
    terms_.finish(arguments);
  }

  size_t scratch_bytes() const override {
    return terms_.scratch_bytes() + streams_ * sums_bytes_ + work_bytes();
  }

 private:
  PartialSums terms_;
  int64_t sums_bytes_;
};

}  // namespace

bool fits_winograd(const Convolution& conv, size_t shape) {
  const WindowAxis& depth = conv.window.axes[0];
  const auto fits = [&](const WindowAxis& axis) {
    return axis.size == kWinogradShapes[shape].window && axis.stride == 1 && axis.dilation == 1;
  };
  return conv.dtype != DType::kFloat64 && conv.groups == 1 && depth.input == 1 &&
         depth.output == 1 && depth.size == 1 && depth.padding == 0 && fits(conv.window.axes[1]) &&
         fits(conv.window.axes[2]);
}

ConvMethod winograd_method(Isa isa, const Convolution& conv, size_t shape) {
  const WinogradTiling tiling(conv, shape);
  const int64_t weight_bytes = WinogradWeights(isa, conv, shape).bytes();
  const bool stores_weights = conv.weights == Weights::kSteady || !is_one_block(tiling);
  ConvMethod method = {.max_slabs = 1};
  if (conv.pass == ConvPass::kKernelGrad) {
    // Every slab transforms its sums back, which costs as much as multiplying some twenty tiles.
    method.max_slabs = std::max<int64_t>(1, tiling.count() / 192);
  } else if (stores_weights) {
    method.max_slabs = std::max<int64_t>(1, tiling.count() / (stay_cached(weight_bytes) ? 24 : 64));
    method.packed_bytes = weight_bytes;
    method.pack = [conv, shape](const Target& target) -> KernelPointer {
      return std::make_unique<WeightTransformKernel>(target, conv, shape);
    };
  }
  method.build = [=](const Target& target, int64_t images) -> KernelPointer {
    Convolution slab = conv;
    slab.images = images;
    if (conv.pass == ConvPass::kKernelGrad)
      return std::make_unique<WeightGradKernel>(target, slab, shape);
    return std::make_unique<TransformedKernel>(target, slab, shape, stores_weights);
  };
  return method;
}

}  // namespace demitasse::kernels
