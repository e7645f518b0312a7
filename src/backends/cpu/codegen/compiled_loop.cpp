#include "backends/cpu/codegen/compiled_loop.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <unordered_map>

#include "backends/cpu/codegen/architecture.h"
#include "backends/cpu/codegen/machine_code.h"
#include "backends/cpu/codegen/tile_function.h"
#include "backends/cpu/kernels/loops/tiled_loop.h"
#include "base/message.h"

namespace demitasse::kernels::jit {
namespace {

constexpr int64_t kSmallestTile = 2048;
/// Also bounds how many values are summed in float32 before they join a total in float64.
constexpr int64_t kLargestTile = 16384;
/// The partial results of this many columns, and their parameters, stay in the first-level cache.
constexpr int64_t kMaxFoldedColumns = 512;
/// With fewer, unless they fill a vector, the interpreter's dense tiles fill the vectors better.
constexpr int64_t kMinColumns = 6;
constexpr size_t kMaxGenerated = 8192;

TileLimits tile_limits(const LoopSpec& spec, const Target& target) {
  const int64_t share = element_count(spec.shape) / TiledLoop::wanted_tasks(spec, target);
  const int64_t elements = std::clamp(share / 2 / kBlock * kBlock, kSmallestTile, kLargestTile);
  const bool folds_columns = std::ranges::any_of(spec.sinks, [](const LoopSink& sink) {
    return sink.fold && !sink.target.strides.empty() && sink.target.strides.back() != 0;
  });
  return {.elements = elements,
          .columns = folds_columns ? kMaxFoldedColumns : elements,
          .row_group = kMaxCopies};
}

class CompiledLoop final : public TiledLoop {
 public:
  /// The code for tiles of the usual width, and for those at the edge.
  using Functions = std::array<std::shared_ptr<void>, 2>;

  CompiledLoop(const LoopSpec& spec, Tiling tiles, Functions functions, const Target& target)
      : TiledLoop(spec, std::move(tiles), target),
        loads_(spec.loads),
        sinks_(spec.sinks),
        functions_(std::move(functions)),
        isa_(target.isa),
        thread_bytes_(round_up(8 * (std::ssize(loads_) + std::ssize(sinks_)), 64)) {
    for (const LoopSink& sink : sinks_) {
      if (sink.fold) add_reduction(sink);
    }
  }

  std::string implementation() const override {
    return concat("compiled loop ", name_of(isa_), " ", tiling().rows(), "x", tiling().columns());
  }

 private:
  struct Reduction {
    Partials partials;
    ReduceFunction folder;
    float identity;
    int64_t offset;
  };

  int64_t bytes_of(const Partials& partials, int64_t rows, int64_t columns) const {
    const int64_t width = partials.per_column ? columns : lanes_of(isa_);
    return round_up((partials.per_row ? rows : 1) * width, 16) * size_of(partials.lane);
  }

  void add_reduction(const LoopSink& sink) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const bool is_bound = sink.fold == Fold::kMax || sink.fold == Fold::kMin;
    const Partials partials = partials_of(sink);
    const ReduceFunction folder = find_reduce_function(isa_, is_bound ? *sink.fold : Fold::kSum,
                                                       partials.lane, sink.target.strides.back());
    const float bound = sink.fold == Fold::kMax ? -kInfinity : kInfinity;
    reductions_.push_back({partials, folder, is_bound ? bound : 0, thread_bytes_});
    thread_bytes_ += bytes_of(partials, tiling().rows(), tiling().columns());
  }

  int64_t thread_bytes() const override { return thread_bytes_; }

  void fill_table(const Arguments& arguments, const Tile& tile, std::byte* memory) const {
    auto* entry = reinterpret_cast<uintptr_t*>(memory);
    const auto address = [](const void* base, int64_t offset, DType dtype) {
      return reinterpret_cast<uintptr_t>(base) + offset * size_of(dtype);
    };
    for (const LoopOperand& load : loads_) {
      const int64_t offset = offset_of(tile, load) + arguments.first_unit * load.unit_offset;
      *entry++ = load.slot == LoopOperand::kPositions
                     ? offset
                     : address(arguments.inputs[load.slot], offset, load.dtype);
    }
    auto reduction = reductions_.begin();
    for (const LoopSink& sink : sinks_) {
      const LoopOperand& target = sink.target;
      *entry++ = sink.fold ? reinterpret_cast<uintptr_t>(memory + reduction++->offset)
                           : address(arguments.outputs[target.slot], offset_of(tile, target),
                                     target.dtype);
    }
  }

  void run_tile(const Arguments& arguments, int64_t task, const Tile& tile,
                std::byte* memory) const {
    for (const Reduction& reduction : reductions_) {
      const int64_t bytes = bytes_of(reduction.partials, tile.rows, tile.columns);
      if (reduction.identity == 0) {
        std::memset(memory + reduction.offset, 0, bytes);
      } else {
        std::fill_n(reinterpret_cast<float*>(memory + reduction.offset), bytes / 4,
                    reduction.identity);
      }
    }
    fill_table(arguments, tile, memory);
    void* function = functions_[tile.columns == tiling().columns() ? 0 : 1].get();
    call(function, reinterpret_cast<uintptr_t*>(memory), tile.rows);
    for (size_t index = 0; index < reductions_.size(); ++index) {
      const Reduction& reduction = reductions_[index];
      FoldOperands operands = fold_operands(index, arguments, task, tile);
      operands.first = operands.second = memory + reduction.offset;
      if (!reduction.partials.per_row) operands.rows = 1;
      if (!reduction.partials.per_column) operands.columns = lanes_of(isa_);
      reduction.folder(operands);
    }
  }

  // Clang's sanitizer would look for a signature before the code.
#ifdef __clang__
  __attribute__((no_sanitize("function")))
#endif
  static void call(void* function, uintptr_t* table, int64_t rows) {
    reinterpret_cast<TileFunction>(function)(table, rows);
  }

  void run_tiles(const Arguments& arguments, int64_t task, Range tiles,
                 std::byte* memory) const override {
    Tile tile = tiling().tile(tiles.begin);
    for (int64_t index = tiles.begin; index < tiles.end; ++index, tiling().advance(tile)) {
      run_tile(arguments, task, tile, memory);
    }
  }

  std::vector<LoopOperand> loads_;
  std::vector<LoopSink> sinks_;
  std::vector<Reduction> reductions_;
  Functions functions_;
  Isa isa_;
  int64_t thread_bytes_;
};

/// Equal layers, and programs for other shapes, have most of their code in common.
std::shared_ptr<void> function_for(const LoopSpec& spec, Isa isa, int64_t rows, int64_t columns) {
  // One for each thread, so that there is no lock for a fork to leave held.
  thread_local std::unordered_map<std::string, std::weak_ptr<void>> generated;
  if (generated.size() > kMaxGenerated) generated.clear();
  std::weak_ptr<void>& known = generated[key_of_tile_function(spec, isa, rows, columns)];
  if (std::shared_ptr<void> function = known.lock()) return function;
  const std::vector<uint8_t> code = generate_tile_function(spec, isa, rows, columns);
  std::shared_ptr<void> function = code.empty() ? nullptr : load_machine_code(code);
  known = function;
  return function;
}

}  // namespace

KernelPointer compile_loop(LoopSpec spec, const Target& target) {
  if (!has_architecture(target.isa)) return nullptr;
  simplify_axes(spec);
  Tiling tiling(spec, tile_limits(spec, target));
  const int64_t least = std::min<int64_t>(kMinColumns, lanes_of(target.isa));
  if (tiling.columns() < least || !can_compile(spec)) return nullptr;
  const std::array<int64_t, 2> widths = {tiling.columns(), spec.shape.back() % tiling.columns()};
  CompiledLoop::Functions functions;
  for (size_t i = 0; i < widths.size() && widths[i] > 0; ++i) {
    functions[i] = function_for(spec, target.isa, tiling.rows(), widths[i]);
    if (!functions[i]) return nullptr;
  }
  return std::make_unique<CompiledLoop>(spec, std::move(tiling), std::move(functions), target);
}

}  // namespace demitasse::kernels::jit
