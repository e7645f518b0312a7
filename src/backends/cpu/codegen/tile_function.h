// Generating the function that runs a loop over one tile.
#pragma once

#include <vector>

#include "backends/cpu/kernels/loops/loop.h"

namespace demitasse::kernels::jit {

/// The table has an entry for each load and then each sink: the address of the tile's first
/// element, or its position. The function changes the entries.
using TileFunction = void (*)(uintptr_t* table, int64_t rows);

/// A fold's entry points to partial results, which the function combines with the tile's values.
struct Partials {
  /// Float, or double for a precise sum.
  Lane lane;
  /// Whether each row has its own, or else all rows share them.
  bool per_row;
  /// Whether each column has its own, or else there is one for each lane of a vector.
  bool per_column;
};

Partials partials_of(const LoopSink& sink);

/// Whether there is machine code for all that the loop does, along its last two axes.
bool can_compile(const LoopSpec& spec);

/// Empty if the loop is too large. `rows` is the most that a tile has.
std::vector<uint8_t> generate_tile_function(const LoopSpec& spec, Isa isa, int64_t rows,
                                            int64_t columns);

/// The same for all loops that get the same code from those arguments.
std::string key_of_tile_function(const LoopSpec& spec, Isa isa, int64_t rows, int64_t columns);

}  // namespace demitasse::kernels::jit
