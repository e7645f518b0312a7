// The two-dimensional transforms of Winograd's convolution, each for one tile and many channels.
//
// A tile of `side` squared inputs gives `side - window + 1` squared outputs, from one product at
// each of `side` squared points.
#pragma once

#include <cstddef>
#include <cstdint>

#include "demitasse/dtype.h"

namespace demitasse::kernels {

struct WinogradShape {
  int side;
  int window;

  constexpr int outputs() const { return side - window + 1; }
  constexpr int points() const { return side * side; }
};

inline constexpr WinogradShape kWinogradShapes[] = {{4, 3}, {6, 3}, {8, 3}, {6, 5}, {8, 5}};

/// A square of pixels and its transform. Distances are in bytes.
struct WinogradTile {
  /// Pixel (i, j) is at `corner + i * row + j * pixel` from the image's start.
  int64_t corner;
  int64_t row;
  int64_t pixel;
  /// Outside these rows and columns, pixels read as zero and are not written.
  int first_row;
  int end_row;
  int first_column;
  int end_column;
  int64_t channels;
  /// From one point's channels, which are float32 in whole vectors, to the next point's.
  int64_t point_stride;
  /// Whether pixels are added to rather than overwritten.
  bool accumulate;
};

struct WinogradTransforms {
  using Function = void (*)(const WinogradTile& tile, const std::byte* from, std::byte* to);
  Function from_input;
  Function from_output;
  Function to_output;
  /// These two read and write float32, whatever the type.
  Function from_weights;
  Function to_weights;
};

struct WinogradTable {
  /// `shape` indexes `kWinogradShapes`, and `dtype` is that of the pixels.
  WinogradTransforms (*transforms)(size_t shape, DType dtype);
};

}  // namespace demitasse::kernels
