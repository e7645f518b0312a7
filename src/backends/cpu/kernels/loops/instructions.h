// The instructions of the loop interpreter. Each works on a tile of elements held in lanes.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "demitasse/dtype.h"
#include "platform/isa.h"

namespace demitasse::kernels {

/// What elements are widened to while a loop works on them. A bool is an int that is 0 or 1.
enum class Lane : uint8_t { kFloat, kInt, kDouble, kLong, kUnsignedLong };

Lane lane_of(DType dtype);
constexpr int64_t size_of(Lane lane) { return lane <= Lane::kInt ? 4 : 8; }

/// An instruction on 32-bit lanes may round its count up to a multiple of this.
inline constexpr int64_t kBlock = 32;

struct Source {
  const void* data = nullptr;
  /// One block of equal lanes stands for the whole tile.
  bool uniform = false;
};

struct Operands {
  void* result;
  std::array<Source, 3> sources;
  int64_t count;
};

using Instruction = void (*)(const Operands& operands);
/// Between elements and lanes. A load may fill a block more than `count`; a store is exact.
using Transfer = void (*)(void* to, const void* from, int64_t count);

enum class Fold : uint8_t {
  kSum,
  /// The sum of the products of two tiles.
  kDot,
  /// The same two, but never rounded to float32 on the way.
  kPreciseSum,
  kPreciseDot,
  kProduct,
  kMax,
  kMin,
};

/// Combines a tile into totals: doubles for float lanes, else 64-bit integers.
struct FoldOperands {
  const void* first;
  const void* second;
  int64_t rows;
  int64_t columns;
  /// Followed by a block of spare totals, which may be rewritten unchanged.
  void* totals;
  int64_t row_stride;
  int64_t column_stride;
};

using ReduceFunction = void (*)(const FoldOperands& operands);

/// The primitive or native composite of that name, on operands in `lane`; null if there is none.
/// Beside those, float32 has multiply_add (a * b + c), and flush, which makes a subnormal zero.
Instruction find_instruction(Isa isa, std::string_view name, Lane lane);
/// Gives the lanes that casting to `to` and loading the result would.
Instruction find_conversion(Isa isa, Lane from, DType to);
Transfer find_load(Isa isa, DType dtype);
Transfer find_store(Isa isa, DType dtype);
ReduceFunction find_reduce_function(Isa isa, Fold fold, Lane lane, int64_t column_stride);

/// The vectorised subset. Each finder gives null where the scalar version is to be used.
struct VectorInstructions {
  Instruction (*instruction)(const char* name, size_t length, Lane lane);
  Instruction (*conversion)(Lane from, DType to);
  Transfer (*load)(DType dtype);
  Transfer (*store)(DType dtype);
  ReduceFunction (*folder)(Fold fold, Lane lane, int64_t column_stride);
  /// Fills each row of a tile of 32-bit lanes with one of `values`.
  void (*spread)(void* tile, const void* values, int64_t rows, int64_t columns);
  /// Writes `count` int lanes that go up from `start` by `step`, wrapping.
  void (*ramp)(void* tile, uint32_t start, uint32_t step, int64_t count);
  /// Does `rounds` of multiply-adds on registers alone, and gives the operations done.
  double (*peak_work)(int64_t rounds);
};

/// The hash of `random_bits`, for one uint32 or a vector of them. Each round is a bijection.
template <typename Bits>
[[gnu::always_inline]] inline Bits keyed_hash(Bits bits, Bits key0, Bits key1) {
  bits ^= key0;
  bits = (bits ^ (bits >> 16)) * 0x7feb352dU;
  bits = (bits ^ (bits >> 15)) * 0x846ca68bU;
  bits = (bits ^ (bits >> 16)) + key1;
  bits = (bits ^ (bits >> 15)) * 0x2c1b3c6dU;
  return bits ^ (bits >> 16);
}

}  // namespace demitasse::kernels
