#include "backends/cpu/codegen/tile_function.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/codegen/architecture.h"
#include "backends/cpu/kernels/loops/vector_table.h"

namespace demitasse::kernels::jit {
namespace {

using Math = VectorMath<SymbolicVectors>;
using Table = VectorTable<SymbolicVectors>;
using Floats = Math::Floats;
using UInts = Math::UInts;

/// Keeps the step over a group of unrolled rows within 32 signed bits.
constexpr int64_t kMaxRowStride = (1 << 26) - 1;
/// Several rows up to this length are read together as well as one run of memory is.
constexpr int64_t kShortRow = 256;
constexpr int64_t kLineBytes = 64;

int64_t row_stride(const LoopOperand& operand) { return operand.strides.end()[-2]; }

Table::Entry entry_for(const LoopSpec& spec, const Term& term) {
  // The last operand, because the first of a select is a bool.
  const auto last = std::ranges::find(term.operands, -1) - 1;
  const Lane lane = lane_of(spec.terms[*last].dtype);
  return term.kind == Term::Kind::kConvert
             ? Table::conversion(lane, term.dtype)
             : Table::instruction(term.name.data(), term.name.size(), lane);
}

bool can_transfer(const LoopOperand& operand, bool is_stored) {
  const DType dtype = operand.dtype;
  if (operand.slot == LoopOperand::kPositions) return dtype == DType::kInt32;
  const bool known = lane_of(dtype) == Lane::kFloat || dtype == DType::kInt32 ||
                     dtype == DType::kBool || dtype == DType::kUInt8 ||
                     (is_stored && dtype == DType::kInt8);
  return known && (operand.strides.back() == 0 || operand.strides.back() == 1) &&
         std::abs(row_stride(operand)) <= kMaxRowStride;
}

/// How one table entry's address, or position, changes.
struct Walk {
  int64_t per_row;
  int64_t per_column;
  /// Whether it keeps meeting new memory.
  bool is_stream = false;
};

std::vector<Walk> walks_of(const LoopSpec& spec, int lanes) {
  std::vector<Walk> walks;
  const auto add = [&](const LoopOperand& operand) {
    const bool in_memory = operand.slot != LoopOperand::kPositions;
    const auto size = static_cast<int64_t>(in_memory ? size_of(operand.dtype) : 1);
    const bool is_stream = in_memory && operand.strides.back() != 0 &&
                           (row_stride(operand) != 0 || spec.shape.end()[-2] == 1);
    walks.push_back({row_stride(operand) * size, operand.strides.back() * size, is_stream});
  };
  std::ranges::for_each(spec.loads, add);
  for (const LoopSink& sink : spec.sinks) {
    if (!sink.fold) {
      add(sink.target);
      continue;
    }
    const auto [lane, per_row, per_column] = partials_of(sink);
    walks.push_back({per_row ? lanes * size_of(lane) : 0, per_column ? size_of(lane) : 0});
  }
  return walks;
}

/// The vectors that one block works on, relative to the current row and column.
struct Patch {
  int copies;
  bool down_rows;
  int64_t first_column;
  /// How many lanes of each are inside the tile.
  int filled;
};

class BlockWriter {
 public:
  BlockWriter(const LoopSpec& spec, const std::vector<Walk>& walks, Isa isa, const Patch& patch)
      : spec_(spec),
        walks_(walks),
        patch_(patch),
        lanes_(lanes_of(isa)),
        architecture_(architecture_of(isa)),
        recording_(isa, patch.copies),
        values_(spec.terms.size()) {
    // Stores come last, since they may overwrite what a load reads.
    std::vector<std::pair<int, Symbol>> stores;
    int entry = static_cast<int>(spec.loads.size());
    for (const LoopSink& sink : spec.sinks) {
      if (sink.fold) {
        fold(sink, entry++);
      } else {
        stores.emplace_back(entry++, packed(sink));
      }
    }
    for (const auto& [target, value] : stores) {
      const int bytes = patch.filled * static_cast<int>(walks[target].per_column);
      for (int copy = 0; copy < patch.copies; ++copy) {
        recording_.block.set_copy(copy);
        store(target, copy, value.copies[copy], bytes);
      }
    }
  }

  const Block& block() const { return recording_.block; }

 private:
  Operation access(Code code, int entry, int copy, int offset = 0) const {
    const auto [per_row, per_column, is_stream] = walks_[entry];
    const int64_t step = patch_.down_rows ? per_row : lanes_ * per_column;
    const int64_t displacement = patch_.first_column * per_column + copy * step + offset;
    return {.code = code,
            .immediate = static_cast<uint32_t>(displacement),
            .entry = entry,
            .scale = static_cast<uint32_t>(per_column)};
  }

  int add(Code code, int a, int b, int c = -1) {
    return recording_.block.add({code, {a, b, c, -1}});
  }

  void store(int entry, int copy, int value, int bytes, int offset = 0) {
    Operation operation = access(Code::kStore, entry, copy, offset);
    operation.operands[0] = value;
    operation.detail = bytes;
    recording_.block.add(operation);
  }

  UInts read(Code code, int entry) {
    Symbol symbol;
    for (int copy = 0; copy < patch_.copies; ++copy) {
      recording_.block.set_copy(copy);
      symbol.copies[copy] = recording_.block.add(access(code, entry, copy));
    }
    return UInts(symbol);
  }

  Symbol load(int entry) {
    const LoopOperand& operand = spec_.loads[entry];
    if (operand.known) return UInts(*operand.known);
    const auto stride = static_cast<uint32_t>(operand.strides.back());
    if (operand.slot == LoopOperand::kPositions) {
      return read(Code::kPosition, entry) + UInts(record(Code::kLaneNumbers, {})) * stride;
    }
    if (size_of(operand.dtype) == 4)
      return read(stride == 0 ? Code::kBroadcast : Code::kLoad, entry);
    return architecture_.load_narrow(operand.dtype, stride == 0,
                                     [&](Code code) { return read(code, entry); });
  }

  Symbol value(int index) {
    if (values_[index].copies[0] >= 0) return values_[index];
    const Term& term = spec_.terms[index];
    if (term.kind == Term::Kind::kLoad) return values_[index] = load(term.operands[0]);
    // Loads wait until the other operands are computed, so as to hold no register meanwhile.
    std::array<Symbol, 3> operands;
    for (const bool loads : {false, true}) {
      for (size_t i = 0; i < operands.size() && term.operands[i] >= 0; ++i) {
        const bool is_load = spec_.terms[term.operands[i]].kind == Term::Kind::kLoad;
        if (is_load == loads) operands[i] = value(term.operands[i]);
      }
    }
    return values_[index] = entry_for(spec_, term)(operands);
  }

  Symbol packed(const LoopSink& sink) {
    const Term& term = spec_.terms[sink.term];
    const DType dtype = sink.target.dtype;
    if (size_of(dtype) == 4) return value(sink.term);
    if (dtype == DType::kFloat16) return architecture_.packed_float16(Floats(value(sink.term)));
    if (dtype == DType::kBFloat16) {
      const bool exact = term.kind == Term::Kind::kLoad && term.dtype == dtype;
      return exact ? architecture_.upper_words(UInts(value(sink.term)))
                   : architecture_.packed_bfloat16(Floats(value(sink.term)));
    }
    const UInts bits(value(sink.term));
    if (term.dtype == dtype && dtype != DType::kInt8) return architecture_.packed_bytes(bits);
    return architecture_.packed_bytes(dtype == DType::kBool ? UInts(Math::flag(bits != 0))
                                                            : bits & 0xff);
  }

  /// Combines one copy's value, or the product of two, with a partial result that may be -1.
  int combine(Fold fold, int partial, int a, int b) {
    if (fold == Fold::kMax || fold == Fold::kMin) {
      if (partial < 0) return a;
      if (architecture_.keeps_every_nan()) {
        return add(fold == Fold::kMax ? Code::kMaximum : Code::kMinimum, partial, a);
      }
      const int extreme = add(fold == Fold::kMax ? Code::kLarger : Code::kSmaller, partial, a);
      return recording_.block.add({.code = Code::kChoose,
                                   .operands = {partial, partial, partial, extreme},
                                   .detail = kUnequal});
    }
    const bool precise = fold == Fold::kPreciseSum || fold == Fold::kPreciseDot;
    if (b < 0) return partial < 0 ? a : add(precise ? Code::kAddDoubles : Code::kAdd, partial, a);
    if (partial < 0) return add(precise ? Code::kMultiplyDoubles : Code::kMultiply, a, b);
    return add(precise ? Code::kMultiplyAddDoubles : Code::kMultiplyAdd, a, b, partial);
  }

  /// Copies that share their partial results are combined first, so that memory is touched once.
  void accumulate(Fold fold, int entry, const Symbol& a, const Symbol& b, int bytes, int offset) {
    int partial = -1;
    for (int copy = 0; copy < patch_.copies; ++copy) {
      recording_.block.set_copy(copy);
      partial = combine(fold, partial, a.copies[copy], b.copies[copy]);
      const Operation stored = access(Code::kLoad, entry, copy, offset);
      if (copy + 1 < patch_.copies && stored == access(Code::kLoad, entry, copy + 1, offset))
        continue;
      store(entry, copy, combine(fold, partial, recording_.block.add(stored), -1), bytes, offset);
      partial = -1;
    }
  }

  void fold(const LoopSink& sink, int entry) {
    const bool multiplies = sink.fold == Fold::kDot || sink.fold == Fold::kPreciseDot;
    const Symbol a = value(sink.term);
    const Symbol b = sink.second < 0 ? a : value(sink.second);
    const Partials partials = partials_of(sink);
    // Beyond the last column there are spare partial results, but a row's lanes all count.
    const int lanes = partials.per_column ? lanes_ : patch_.filled;
    if (partials.lane == Lane::kFloat) {
      return accumulate(*sink.fold, entry, a, multiplies ? b : Symbol{}, 4 * lanes, 0);
    }
    for (int first = 0; first < std::min(lanes, patch_.filled); first += lanes_ / 2) {
      const auto half = [&](const Symbol& floats) {
        return first == 0 ? record(Code::kToDoubles, {floats})
                          : architecture_.upper_doubles(Floats(floats));
      };
      accumulate(*sink.fold, entry, half(a), multiplies ? half(b) : Symbol{},
                 8 * std::min(lanes - first, lanes_ / 2), 8 * first);
    }
  }

  const LoopSpec& spec_;
  const std::vector<Walk>& walks_;
  Patch patch_;
  int lanes_;
  const Architecture& architecture_;
  Recording recording_;
  std::vector<Symbol> values_;
};

class FunctionWriter {
 public:
  FunctionWriter(const LoopSpec& spec, Isa isa, int64_t columns)
      : spec_(spec),
        isa_(isa),
        lanes_(lanes_of(isa)),
        columns_(columns),
        walks_(walks_of(spec, lanes_)),
        out_(architecture_of(isa).make_emitter(isa, static_cast<int>(walks_.size()))) {}

  std::vector<uint8_t> write(int copies, bool down_rows) && {
    if (down_rows && copies > 1) write_rows(copies, true);
    write_rows(copies, false);
    return out_->finish();
  }

 private:
  /// A processor's own prefetcher loses track of rows that are read side by side, and runs too
  /// little ahead of a loop with much arithmetic.
  void prefetch(const Patch& patch) {
    constexpr int64_t kAhead = 4096;
    for (int entry = 0; entry < std::ssize(walks_); ++entry) {
      const auto [per_row, per_column, is_stream] = walks_[entry];
      if (!is_stream) continue;
      const int64_t row_bytes = columns_ * per_column;
      const int64_t rows = patch.down_rows ? patch.copies : 1;
      if (per_row == row_bytes || !patch.down_rows) {
        // The rows ahead are one run of memory, which is fetched in order.
        const int64_t scale = rows * per_column;
        const int64_t ahead = std::max<int64_t>(kAhead, patch.down_rows ? rows * row_bytes : 0);
        out_->prefetch(entry, scale, ahead + patch.first_column * scale,
                       ceil_div(patch.copies * patch.filled * per_column, kLineBytes), kLineBytes);
      } else if (2 * rows * std::abs(int64_t{per_row}) <= INT32_MAX) {
        // Rows that lie further apart are beyond a displacement's reach.
        out_->prefetch(entry, per_column, rows * per_row + patch.first_column * per_column, rows,
                       per_row);
      }
    }
  }

  void write_block(const Patch& patch) {
    prefetch(patch);
    out_->emit(BlockWriter(spec_, walks_, isa_, patch).block());
  }

  void write_rows(int copies, bool down_rows) {
    const int rows = down_rows ? copies : 1;
    const int step = down_rows ? lanes_ : copies * lanes_;
    const auto rest = static_cast<int>(columns_ % step);
    out_->while_rows(rows, [&] {
      // The last vector of a row overlaps the next row, and would stall on a recent store to that.
      out_->reset_column();
      if (rest % lanes_ != 0) write_block({rows, true, columns_ - rest % lanes_, rest % lanes_});
      out_->for_columns(static_cast<int32_t>(columns_ - rest), step,
                        [&] { write_block({copies, down_rows, 0, lanes_}); });
      if (rest >= lanes_) write_block({rest / lanes_, false, 0, lanes_});
      for (int entry = 0; entry < std::ssize(walks_); ++entry) {
        const auto bytes = static_cast<int32_t>(rows * walks_[entry].per_row);
        if (bytes != 0) out_->advance_pointer(entry, bytes);
      }
    });
  }

  const LoopSpec& spec_;
  Isa isa_;
  int lanes_;
  int64_t columns_;
  std::vector<Walk> walks_;
  std::unique_ptr<Emitter> out_;
};

}  // namespace

Partials partials_of(const LoopSink& sink) {
  const bool precise = sink.fold == Fold::kPreciseSum || sink.fold == Fold::kPreciseDot;
  return {precise ? Lane::kDouble : Lane::kFloat, row_stride(sink.target) != 0,
          sink.target.strides.back() != 0};
}

bool can_compile(const LoopSpec& spec) {
  const auto can_compute = [&](const Term& term) {
    return term.kind == Term::Kind::kLoad || entry_for(spec, term) != nullptr;
  };
  const auto can_sink = [&](const LoopSink& sink) {
    const int64_t stride = sink.target.strides.back();
    if (!sink.fold) return stride == 1 && can_transfer(sink.target, true);
    return sink.fold != Fold::kProduct && lane_of(spec.terms[sink.term].dtype) == Lane::kFloat &&
           (stride == 0 || (stride == 1 && row_stride(sink.target) == 0));
  };
  const auto can_load = [](const LoopOperand& load) { return can_transfer(load, false); };
  return std::ranges::all_of(spec.loads, can_load) &&
         std::ranges::all_of(spec.terms, can_compute) && std::ranges::all_of(spec.sinks, can_sink);
}

std::string key_of_tile_function(const LoopSpec& spec, Isa isa, int64_t rows, int64_t columns) {
  std::string key(name_of(isa));
  const auto add = [&](auto... numbers) {
    const std::array words = {static_cast<int64_t>(numbers)...};
    key.append(reinterpret_cast<const char*>(words.data()), sizeof(words));
  };
  const auto add_operand = [&](const LoopOperand& operand) {
    add(operand.slot == LoopOperand::kPositions, operand.dtype, row_stride(operand),
        operand.strides.back(), operand.known.has_value(), operand.known.value_or(0));
  };
  add(std::min<int64_t>(rows, kMaxCopies), columns, spec.shape.end()[-2] == 1, spec.loads.size(),
      spec.terms.size());
  std::ranges::for_each(spec.loads, add_operand);
  for (const Term& term : spec.terms) {
    add(term.kind, term.dtype, term.operands[0], term.operands[1], term.operands[2],
        term.name.size());
    key += term.name;
  }
  for (const LoopSink& sink : spec.sinks) {
    add_operand(sink.target);
    add(sink.term, sink.second, sink.fold.has_value(), sink.fold.value_or(Fold::kSum));
  }
  return key;
}

std::vector<uint8_t> generate_tile_function(const LoopSpec& spec, Isa isa, int64_t rows,
                                            int64_t columns) {
  const bool folds_columns = std::ranges::any_of(
      spec.sinks, [](const LoopSink& sink) { return sink.fold && partials_of(sink).per_column; });
  for (int copies = kMaxCopies; copies > 0; copies /= 2) {
    const bool down_rows = rows >= copies && (columns <= kShortRow || folds_columns);
    std::vector<uint8_t> code = FunctionWriter(spec, isa, columns).write(copies, down_rows);
    if (!code.empty()) return code;
  }
  return {};
}

}  // namespace demitasse::kernels::jit
