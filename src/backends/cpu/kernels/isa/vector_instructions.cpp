// The loop interpreter's instructions on 32-bit lanes.
#include <algorithm>

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/isa/real_vectors.h"
#include "backends/cpu/kernels/isa/vector_folds.h"
#include "backends/cpu/kernels/loops/instructions.h"
#include "backends/cpu/kernels/loops/vector_table.h"

namespace demitasse::kernels {
namespace {

/// The results of a turn stay in registers. It is a block, or a part of one.
constexpr int kVectorsInTurn = std::min<int>(kBlock / kLanes, 4);
constexpr int64_t kTurnBytes = kVectorsInTurn * kVectorBytes;

template <typename... Vectors, typename Function, size_t... Positions>
DEMITASSE_INLINE void map_blocks(const Operands& operands, Function function,
                                 std::index_sequence<Positions...> /*positions*/) {
  const char* from[] = {static_cast<const char*>(operands.sources[Positions].data)...};
  const int64_t steps[] = {(operands.sources[Positions].uniform ? 0 : kTurnBytes)...};
  auto* to = static_cast<char*>(operands.result);
  for (const char* end = to + 4 * operands.count; to < end; to += kTurnBytes) {
    // All results before any store, so that the compiler may interleave their long chains.
    UInts results[kVectorsInTurn];
#pragma GCC unroll 4
    for (int i = 0; i < kVectorsInTurn; ++i) {
      results[i] = UInts(function(load_as<Vectors>(from[Positions] + i * kVectorBytes)...));
    }
#pragma GCC unroll 4
    for (int i = 0; i < kVectorsInTurn; ++i) store_as(to + i * kVectorBytes, results[i]);
    ((from[Positions] += steps[Positions]), ...);
  }
}

/// The vocabulary of `VectorTable`.
struct InterpretedVectors : RealVectors {
  using Entry = Instruction;

  template <typename... Vectors, typename Function>
  static Entry entry(Function /*function*/) {
    return [](const Operands& operands) __attribute__((flatten)) {
      map_blocks<Vectors...>(operands, Function{}, std::index_sequence_for<Vectors...>{});
    };
  }
};

using Table = VectorTable<InterpretedVectors>;

template <typename T>
void load_lanes(void* to, const void* from, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kLanes) {
    store(static_cast<float*>(to) + i, load(static_cast<const T*>(from) + i));
  }
}

template <typename T>
void store_lanes(void* to, const void* from, int64_t count) {
  auto* elements = static_cast<T*>(to);
  const auto* lanes = static_cast<const float*>(from);
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= count; i += kLanes) store(elements + i, load(lanes + i));
  if (i < count) store_first(elements + i, load(lanes + i), count - i);
}

Transfer loader(DType dtype) {
  if (dtype == DType::kFloat16) return load_lanes<Float16>;
  if (dtype == DType::kBFloat16) return load_lanes<BFloat16>;
  return dtype == DType::kFloat32 || dtype == DType::kInt32 ? load_lanes<float> : nullptr;
}

Transfer storer(DType dtype) {
  if (dtype == DType::kFloat16) return store_lanes<Float16>;
  if (dtype == DType::kBFloat16) return store_lanes<BFloat16>;
  return dtype == DType::kFloat32 || dtype == DType::kInt32 ? store_lanes<float> : nullptr;
}

void spread(void* tile, const void* values, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const UInts value = UInts{} + load_as<uint32_t>(static_cast<const uint32_t*>(values) + row);
    uint32_t* to = static_cast<uint32_t*>(tile) + row * columns;
    for (int64_t i = 0; i < columns; i += kLanes) store_as(to + i, value);
  }
}

void ramp(void* tile, uint32_t start, uint32_t step, int64_t count) {
  UInts value{};
  for (uint32_t lane = 0; lane < kLanes; ++lane) value[lane] = lane;
  value = value * step + start;
  for (int64_t i = 0; i < count; i += kLanes, value += step * kLanes) {
    store_as(static_cast<uint32_t*>(tile) + i, value);
  }
}

double peak_work(int64_t rounds) {
  // Arm's largest cores have four units, and its instruction overwrites the addend.
  constexpr bool kIsArm = kIsa.has(Isa::kNeon);
  constexpr int kChains = kIsArm ? 24 : 12;
  // Volatile, or the compiler would see that the chains are alike and their results unused.
  volatile float opaque = 0.5F;
  Floats chains[kChains];
#pragma GCC unroll 24
  for (Floats& chain : chains) chain = splat(opaque);
  const Floats factor = splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Floats& chain : chains) {
      chain = kIsArm ? multiply_add(factor, factor, chain) : multiply_add(chain, factor, factor);
    }
  }
#pragma GCC unroll 24
  for (const Floats& chain : chains) opaque = folds::merge_lanes<folds::Sum>(chain);
  return 2.0 * kLanes * kChains * static_cast<double>(rounds);
}

}  // namespace

template <>
const VectorInstructions& table_for<VectorInstructions, kIsa.features>() {
  static constexpr VectorInstructions kTable = {
      Table::instruction, Table::conversion, loader, storer, folds::find, spread, ramp, peak_work};
  return kTable;
}

}  // namespace demitasse::kernels
