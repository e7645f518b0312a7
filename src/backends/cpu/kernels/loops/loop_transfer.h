// Moving one tile between an operand's memory and a register of lanes.
#pragma once

#include "backends/cpu/kernels/loops/loop_tiling.h"

namespace demitasse::kernels {

class TileReader {
 public:
  /// With `whole`, even a value that is the same across a tile fills its register.
  TileReader(LoopOperand operand, const Tiling& tiling, bool whole, Isa isa);

  const LoopOperand& operand() const { return operand_; }
  bool is_uniform() const { return method_ == Method::kUniform; }
  /// Whether instructions can read the memory itself, so that `read` is not needed.
  bool is_direct() const { return method_ == Method::kDirect; }

  /// `offset` is that of the tile's first element; `spare` is a register that may be overwritten.
  void read(const std::byte* base, int64_t offset, const Tile& tile, std::byte* lanes,
            std::byte* spare) const;

 private:
  enum class Method : uint8_t { kDirect, kFlat, kUniform, kRows, kSpread, kGather };

  void write_positions(int64_t offset, const Tile& tile, std::byte* lanes) const;

  LoopOperand operand_;
  int64_t element_size_;
  int64_t lane_size_;
  int64_t row_stride_;
  int64_t column_stride_;
  Method method_;
  Transfer load_;
  const VectorInstructions* vectors_;
};

class TileWriter {
 public:
  TileWriter(LoopOperand operand, Isa isa);

  const LoopOperand& operand() const { return operand_; }
  void write(const void* lanes, const Tile& tile, std::byte* base, std::byte* spare) const;

 private:
  LoopOperand operand_;
  int64_t element_size_;
  int64_t lane_size_;
  int64_t row_stride_;
  int64_t column_stride_;
  Transfer store_;
};

}  // namespace demitasse::kernels
