// What the loop compiler asks of an architecture's machine code.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "backends/cpu/codegen/block.h"

namespace demitasse::kernels::jit {

/// Writes one `TileFunction`, which keeps a count of the rows that remain, and a column.
class Emitter {
 public:
  using Body = std::function<void()>;

  /// A larger frame could step over the stack's guard page.
  static constexpr int32_t kMaxFrameBytes = 3584;

  virtual ~Emitter() = default;

  /// Gives the block's operations registers and instructions.
  virtual void emit(const Block& block) = 0;
  /// Fetches `count` addresses, `step` apart from table[entry] + scale * column + displacement on,
  /// into the cache.
  virtual void prefetch(int entry, int32_t scale, int32_t displacement, int count,
                        int32_t step) = 0;
  /// table[entry] += bytes
  virtual void advance_pointer(int entry, int32_t bytes) = 0;

  virtual void reset_column() = 0;
  /// Runs `body` with the column at 0, as it must be, then step, 2 * step and so on, while below
  /// `end`. It leaves the column at `end`.
  virtual void for_columns(int32_t end, int32_t step, const Body& body) = 0;
  /// Runs `body` while at least `step` rows remain, and counts them off.
  virtual void while_rows(int32_t step, const Body& body) = 0;

  /// Ends the function, and puts its constants after it. Empty if it is too large.
  virtual std::vector<uint8_t> finish() = 0;
};

}  // namespace demitasse::kernels::jit
