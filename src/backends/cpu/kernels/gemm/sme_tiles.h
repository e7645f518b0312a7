// Tiles for SME, the matrix unit of Apple's M4 and later. Its vectors must have 64 bytes.
#pragma once

#include "backends/cpu/kernels/gemm/tiles.h"

namespace demitasse::kernels {

struct SmeTiles {
  /// Both take all of a tile's rows together.
  TileKernel float32;
  TileKernel byte_quads;
};

/// Without functions in a build for another architecture, or by an assembler that lacks SME.
const SmeTiles& sme_tiles();

}  // namespace demitasse::kernels
