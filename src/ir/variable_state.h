// What a `Variable` handle points at.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "demitasse/variable.h"
#include "ir/layout.h"
#include "ir/loss_scale_tag.h"
#include "platform/buffer.h"

namespace demitasse::ir {

/// Only the holder of a `VariableLock` may use `buffer` and `version`.
class VariableState {
 public:
  /// Numbers of claims.
  struct Uses {
    uint64_t reads = 0;
    uint64_t writes = 0;
  };

  static VariableState& of(const Variable& variable) { return *variable.state_; }

  TensorType type;
  /// How programs keep it on several devices. It is set before any of them is made.
  std::optional<Layout> layout;
  /// Shared with snapshots; only a buffer that is not shared may be written to.
  std::shared_ptr<Buffer> buffer;
  /// Rises with every write.
  uint64_t version = 0;
  /// The tag of the value that was assigned last.
  std::atomic<LossScaleTag> loss_scale;
  Uses asked;
  Uses finished;
};

/// The right to read some variables and to write others. A program holds one for a whole run, so no
/// reader sees half a step. It waits only for earlier claims that write what it uses, or use what
/// it writes. A fork waits until there is none, so a thread must not hold two.
class VariableLock {
 public:
  /// A variable may be in both, which must outlive the claim.
  VariableLock(std::span<const Variable> read, std::span<const Variable> written);
  ~VariableLock();
  VariableLock(const VariableLock&) = delete;
  VariableLock& operator=(const VariableLock&) = delete;

 private:
  std::span<const Variable> read_;
  std::span<const Variable> written_;
};

/// The variable's present value, whatever is being traced.
Tensor snapshot(const Variable& variable);
/// Replaces it at once.
void overwrite(const Variable& variable, const Tensor& value);

}  // namespace demitasse::ir
