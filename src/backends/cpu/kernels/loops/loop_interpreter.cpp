// The loop interpreter: each instruction runs over a whole tile, so dispatch costs little and the
// values between instructions never leave the first-level cache.
#include "backends/cpu/kernels/loops/loop_interpreter.h"

#include <algorithm>

#include "backends/cpu/kernels/loops/loop_transfer.h"
#include "backends/cpu/kernels/loops/tiled_loop.h"
#include "base/message.h"

namespace demitasse::kernels {
namespace {

/// The part of a 32 KiB first-level cache that a tile's registers may fill.
constexpr int64_t kTileBytes = 24 << 10;
constexpr int64_t kSmallestTile = 256;
constexpr int64_t kLargestTile = 1024;
/// From here, a row alone makes a good tile, in which a value per row is a mere scalar.
constexpr int64_t kLongRow = 256;

/// The register of each term. A load keeps its own, to be reused while its offset stays the same.
std::vector<int> assign_registers(const LoopSpec& spec) {
  const int count = static_cast<int>(spec.terms.size());
  std::vector<int> last_use(count, 0);
  for (int index = 0; index < count; ++index) {
    const Term& term = spec.terms[index];
    if (term.kind == Term::Kind::kLoad) continue;
    for (const int operand : term.operands) {
      if (operand >= 0) last_use[operand] = index;
    }
  }
  for (const LoopSink& sink : spec.sinks) {
    last_use[sink.term] = count;
    if (sink.second >= 0) last_use[sink.second] = count;
  }
  std::vector<int> registers(count);
  std::vector<int> unused;
  int next = 0;
  for (int index = 0; index < count; ++index) {
    const Term& term = spec.terms[index];
    const auto release = [&](bool same_width) {
      for (const int operand : term.operands) {
        if (operand < 0 || last_use[operand] != index) continue;
        const Term& source = spec.terms[operand];
        const bool same = size_of(lane_of(source.dtype)) == size_of(lane_of(term.dtype));
        if (source.kind == Term::Kind::kLoad || same != same_width) continue;
        unused.push_back(registers[operand]);
        last_use[operand] = -1;
      }
    };
    if (term.kind == Term::Kind::kLoad) {
      registers[index] = next++;
      continue;
    }
    release(true);
    if (unused.empty()) unused.push_back(next++);
    registers[index] = unused.back();
    unused.pop_back();
    release(false);
  }
  return registers;
}

int64_t widest_lane(const LoopSpec& spec) {
  int64_t size = 4;
  for (const Term& term : spec.terms) size = std::max(size, size_of(lane_of(term.dtype)));
  return size;
}

TileLimits tile_limits(const LoopSpec& spec, int64_t registers) {
  int64_t live = registers + std::ssize(spec.sinks);
  for (const LoopOperand& load : spec.loads) {
    if (std::ranges::all_of(load.strides, [](int64_t stride) { return stride == 0; })) --live;
  }
  const int64_t fitting = kTileBytes / (std::max<int64_t>(live, 1) * widest_lane(spec));
  const int64_t elements = std::clamp(fitting / kBlock * kBlock, kSmallestTile, kLargestTile);
  return {elements, elements, kLongRow};
}

class InterpretedLoop final : public TiledLoop {
 public:
  InterpretedLoop(const LoopSpec& spec, Tiling tiles, std::vector<int> registers,
                  const Target& target)
      : TiledLoop(spec, std::move(tiles), target),
        registers_(std::move(registers)),
        register_count_(*std::ranges::max_element(registers_) + 1),
        isa_(target.isa),
        register_bytes_((round_up(tiling().rows() * tiling().columns(), kBlock) + kBlock) *
                        widest_lane(spec)),
        state_bytes_(round_up(std::ssize(registers_) * int64_t{sizeof(TermState)}, 64)) {
    for (int index = 0; index < std::ssize(spec.terms); ++index) add_term(spec, index);
    for (const LoopSink& sink : spec.sinks) {
      if (sink.fold) {
        const Lane lane = lane_of(spec.terms[sink.term].dtype);
        reductions_.push_back(
            {find_reduce_function(isa_, *sink.fold, lane, sink.target.strides.back()), sink.term,
             sink.second < 0 ? sink.term : sink.second});
      } else {
        stores_.push_back({TileWriter(sink.target, isa_), sink.term});
      }
    }
  }

  std::string implementation() const override {
    return concat("interpreted loop ", name_of(isa_), " ", tiling().rows(), "x",
                  tiling().columns());
  }

 private:
  struct Load {
    TileReader reader;
    int term;
    int64_t element_size;
  };
  struct Call {
    Instruction instruction;
    int term;
    std::array<int, 3> operands;
  };
  struct Store {
    TileWriter writer;
    int term;
  };
  struct Reduction {
    ReduceFunction folder;
    int first;
    int second;
  };
  /// One thread's view of a term.
  struct TermState {
    Source source;
    std::byte* lanes;
    /// The tile that a load's register holds.
    int64_t offset;
    int64_t rows;
    int64_t columns;
  };

  void add_term(const LoopSpec& spec, int index) {
    const Term& term = spec.terms[index];
    if (term.kind == Term::Kind::kLoad) {
      const bool whole = std::ranges::any_of(spec.sinks, [&](const LoopSink& sink) {
        return sink.term == index || sink.second == index;
      });
      loads_.push_back({TileReader(spec.loads[term.operands[0]], tiling(), whole, isa_), index,
                        static_cast<int64_t>(size_of(term.dtype))});
      return;
    }
    std::array<int, 3> operands = term.operands;
    for (size_t i = 1; i < operands.size(); ++i) {
      if (operands[i] < 0) operands[i] = operands[i - 1];
    }
    // The last operand, because the first of a select is a bool.
    const DType operand_type = spec.terms[operands.back()].dtype;
    const Instruction instruction = term.kind == Term::Kind::kConvert
                                        ? find_conversion(isa_, lane_of(operand_type), term.dtype)
                                        : find_instruction(isa_, term.name, lane_of(operand_type));
    if (instruction == nullptr) fail<TypeError>(term.name, "it is not defined for ", operand_type);
    calls_.push_back({instruction, index, operands});
  }

  int64_t thread_bytes() const override {
    return state_bytes_ + (register_count_ + 1) * register_bytes_;
  }

  void run_tiles(const Arguments& arguments, int64_t task, Range tiles,
                 std::byte* memory) const override {
    auto* states = reinterpret_cast<TermState*>(memory);
    std::byte* registers = memory + state_bytes_;
    for (size_t term = 0; term < registers_.size(); ++term) {
      std::byte* lanes = registers + registers_[term] * register_bytes_;
      states[term] = {{lanes, false}, lanes, 0, 0, 0};
    }
    for (const Load& load : loads_) states[load.term].source.uniform = load.reader.is_uniform();
    Tile tile = tiling().tile(tiles.begin);
    for (int64_t index = tiles.begin; index < tiles.end; ++index, tiling().advance(tile)) {
      run_tile(arguments, task, tile, states, registers + register_count_ * register_bytes_);
    }
  }

  void run_tile(const Arguments& arguments, int64_t task, const Tile& tile, TermState* states,
                std::byte* spare) const {
    for (const Load& load : loads_) {
      const LoopOperand& operand = load.reader.operand();
      const int64_t offset = offset_of(tile, operand) + arguments.first_unit * operand.unit_offset;
      const std::byte* base =
          operand.slot == LoopOperand::kPositions ? nullptr : arguments.input(operand.slot);
      TermState& state = states[load.term];
      if (load.reader.is_direct()) {
        state.source.data = base + offset * load.element_size;
      } else if (offset != state.offset || tile.rows > state.rows ||
                 tile.columns != state.columns) {
        load.reader.read(base, offset, tile, state.lanes, spare);
        state.offset = offset;
        state.rows = tile.rows;
        state.columns = tile.columns;
      }
    }
    const int64_t count = tile.rows * tile.columns;
    for (const Call& call : calls_) {
      const auto [a, b, c] = call.operands;
      call.instruction(
          {states[call.term].lanes, {states[a].source, states[b].source, states[c].source}, count});
    }
    // Folds first: a store may overwrite memory that they read directly.
    for (size_t index = 0; index < reductions_.size(); ++index) {
      FoldOperands operands = fold_operands(index, arguments, task, tile);
      operands.first = states[reductions_[index].first].source.data;
      operands.second = states[reductions_[index].second].source.data;
      reductions_[index].folder(operands);
    }
    for (const Store& store : stores_) {
      store.writer.write(states[store.term].source.data, tile,
                         arguments.output(store.writer.operand().slot), spare);
    }
  }

  std::vector<int> registers_;
  int64_t register_count_;
  Isa isa_;
  int64_t register_bytes_;
  int64_t state_bytes_;
  std::vector<Load> loads_;
  std::vector<Call> calls_;
  std::vector<Store> stores_;
  std::vector<Reduction> reductions_;
};

}  // namespace

KernelPointer interpret_loop(LoopSpec spec, const Target& target) {
  std::vector<int> registers = assign_registers(spec);
  Tiling tiling(spec, tile_limits(spec, *std::ranges::max_element(registers) + 1));
  return std::make_unique<InterpretedLoop>(spec, std::move(tiling), std::move(registers), target);
}

}  // namespace demitasse::kernels
