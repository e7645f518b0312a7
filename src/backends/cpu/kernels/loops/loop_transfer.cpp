#include "backends/cpu/kernels/loops/loop_transfer.h"

#include <cstring>

#include "backends/cpu/kernels/dispatch.h"

namespace demitasse::kernels {
namespace {

struct Steps {
  int64_t row;
  int64_t column;
};

template <int64_t Size>
void copy_sized(std::byte* to, Steps to_steps, const std::byte* from, Steps from_steps,
                const Tile& tile) {
  const int64_t columns = tile.columns;
  for (int64_t row = 0; row < tile.rows; ++row) {
    std::byte* target = to + row * to_steps.row * Size;
    const std::byte* source = from + row * from_steps.row * Size;
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(target + column * to_steps.column * Size,
                  source + column * from_steps.column * Size, Size);
    }
  }
}

void copy_elements(int64_t size, std::byte* to, Steps to_steps, const std::byte* from,
                   Steps from_steps, const Tile& tile) {
  if (size == 1) return copy_sized<1>(to, to_steps, from, from_steps, tile);
  if (size == 2) return copy_sized<2>(to, to_steps, from, from_steps, tile);
  if (size == 4) return copy_sized<4>(to, to_steps, from, from_steps, tile);
  copy_sized<8>(to, to_steps, from, from_steps, tile);
}

/// Below this, a call for each row costs more than moving the elements singly.
constexpr int64_t kShortRow = 8;

}  // namespace

TileReader::TileReader(LoopOperand operand, const Tiling& tiling, bool whole, Isa isa)
    : operand_(std::move(operand)),
      element_size_(static_cast<int64_t>(size_of(operand_.dtype))),
      lane_size_(size_of(lane_of(operand_.dtype))),
      row_stride_(operand_.strides[operand_.strides.size() - 2]),
      column_stride_(operand_.strides.back()),
      load_(find_load(isa, operand_.dtype)),
      vectors_(&dispatch<VectorInstructions>(isa)) {
  const bool one_row = tiling.rows() == 1;
  const bool in_memory = operand_.slot != LoopOperand::kPositions;
  const bool flat = column_stride_ == 1 &&
                    (one_row || (row_stride_ == tiling.columns() && tiling.spans_columns()));
  if (column_stride_ == 0 && (one_row || row_stride_ == 0) && !whole && in_memory) {
    method_ = Method::kUniform;
  } else if (flat) {
    method_ = element_size_ == lane_size_ && in_memory ? Method::kDirect : Method::kFlat;
  } else if (column_stride_ == 1 && tiling.columns() >= kShortRow) {
    method_ = Method::kRows;
  } else if (column_stride_ == 0 && row_stride_ == 1 && lane_size_ == 4) {
    method_ = Method::kSpread;
  } else {
    method_ = Method::kGather;
  }
}

void TileReader::write_positions(int64_t offset, const Tile& tile, std::byte* lanes) const {
  const bool flat = row_stride_ == tile.columns * column_stride_;
  const int64_t length = flat ? tile.rows * tile.columns : tile.columns;
  for (int64_t row = 0; row < (flat ? 1 : tile.rows); ++row) {
    const int64_t start = offset + row * row_stride_;
    std::byte* to = lanes + row * length * lane_size_;
    if (lane_size_ == 4) {
      vectors_->ramp(to, start, column_stride_, length);
    } else {
      for (int64_t i = 0; i < length; ++i) {
        reinterpret_cast<int64_t*>(to)[i] = start + i * column_stride_;
      }
    }
  }
}

void TileReader::read(const std::byte* base, int64_t offset, const Tile& tile, std::byte* lanes,
                      std::byte* spare) const {
  if (operand_.slot == LoopOperand::kPositions) return write_positions(offset, tile, lanes);
  const std::byte* from = base + offset * element_size_;
  switch (method_) {
    case Method::kUniform:
      load_(lanes, from, 1);
      if (lane_size_ == 4) vectors_->spread(lanes, lanes, 1, kBlock);
      return;
    case Method::kRows:
      for (int64_t row = 0; row < tile.rows; ++row) {
        load_(lanes + row * tile.columns * lane_size_, from + row * row_stride_ * element_size_,
              tile.columns);
      }
      return;
    case Method::kSpread:
      load_(spare, from, tile.rows);
      return vectors_->spread(lanes, spare, tile.rows, tile.columns);
    case Method::kGather:
      copy_elements(element_size_, spare, {tile.columns, 1}, from, {row_stride_, column_stride_},
                    tile);
      return load_(lanes, spare, tile.rows * tile.columns);
    default:
      return load_(lanes, from, tile.rows * tile.columns);
  }
}

TileWriter::TileWriter(LoopOperand operand, Isa isa)
    : operand_(std::move(operand)),
      element_size_(static_cast<int64_t>(size_of(operand_.dtype))),
      lane_size_(size_of(lane_of(operand_.dtype))),
      row_stride_(operand_.strides[operand_.strides.size() - 2]),
      column_stride_(operand_.strides.back()),
      store_(find_store(isa, operand_.dtype)) {}

void TileWriter::write(const void* lanes, const Tile& tile, std::byte* base,
                       std::byte* spare) const {
  std::byte* to = base + offset_of(tile, operand_) * element_size_;
  if (column_stride_ == 1 && (tile.rows == 1 || row_stride_ == tile.columns)) {
    store_(to, lanes, tile.rows * tile.columns);
  } else if (column_stride_ == 1 && tile.columns >= kShortRow) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      store_(to + row * row_stride_ * element_size_,
             static_cast<const std::byte*>(lanes) + row * tile.columns * lane_size_, tile.columns);
    }
  } else {
    store_(spare, lanes, tile.rows * tile.columns);
    copy_elements(element_size_, to, {row_stride_, column_stride_}, spare, {tile.columns, 1}, tile);
  }
}

}  // namespace demitasse::kernels
