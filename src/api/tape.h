// Gradients of what was computed between two moments, for sources that are named afterwards.
#pragma once

#include <memory>
#include <vector>

#include "autodiff/reverse.h"

namespace demitasse::api {

/// A tape notes which nodes of the current trace it has seen. If there is no trace, it starts a
/// recording, which the tapes inside it share.
class Tape {
 public:
  Tape() = default;
  ~Tape() { close(); }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// It may be opened again, in the same trace.
  void open();
  void close();
  /// Whether an op that ran now would be recorded.
  bool records() const;
  /// `x` as a value of the trace, to be used in its place. Undefined if it cannot be one.
  /// With `separates`, it is a new node even if the trace has `x`, whose other uses then stay off
  /// the tape.
  Tensor watch(const Tensor& x, bool separates = false);
  /// Keeps what follows apart from the ops that made a watched tensor.
  void seal() const;

  /// Each source is a list of values, such as the reads of one variable, whose gradients are added.
  /// The sum is undefined unless a target depends on one that is, or depends on, a watched value.
  Tensors gradients(const Tensors& targets, const Tensors& cotangents,
                    const std::vector<Tensors>& sources, autodiff::Range range) const;

 private:
  struct Recording;

  ir::Trace* trace() const;

  std::shared_ptr<Recording> recording_;
  uint64_t trace_id_ = 0;
  bool is_open_ = false;
  /// A backward pass goes back to here, so that it sees whole any checkpoint that holds a source.
  Tensor start_;
  /// For each node up to the last opening or closing, whether it was added while this was closed.
  std::vector<bool> unseen_;
  std::vector<ir::ValueId> watched_;
};

/// `x` as a value with a gradient of its own, which is the result of an op that changes nothing.
Tensor make_alias(const Tensor& x);

}  // namespace demitasse::api
