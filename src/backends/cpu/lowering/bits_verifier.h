// Checking finished loops against the rule in rounding.h.
#pragma once

#include <vector>

#include "backends/cpu/kernels/loops/loop.h"
#include "backends/cpu/lowering/rounding.h"

namespace demitasse::cpu {

/// Each value gets one fingerprint, from the graph alone: of its ops, roundings and contractions.
/// Whatever a loop stores or reduces must have that fingerprint, however its terms were repeated
/// and merged. It cannot, if anything on the way read other bits than the value's other readers.
class BitsVerifier {
 public:
  /// `bits` has an entry for each value, and `contents` the value in each buffer that loops use.
  BitsVerifier(const ir::Graph& graph, const std::vector<Bits>& bits,
               std::vector<ir::ValueId> contents);

  /// Throws if the loop, whose slots are buffers, breaks the rule.
  void check(const kernels::LoopSpec& loop) const;

 private:
  struct Fingerprint {
    uint64_t hash = 0;
    /// The 16-bit type that it is known to fit, or float32.
    DType fits = DType::kFloat32;

    Fingerprint rounded_to(DType dtype) const;
  };

  Fingerprint of_node(const ir::Node& node, Bits bits) const;
  Fingerprint of_term(const kernels::LoopSpec& loop, const kernels::Term& term,
                      const std::vector<Fingerprint>& earlier) const;

  const ir::Graph& graph_;
  std::vector<ir::ValueId> contents_;
  std::vector<Fingerprint> values_;
};

}  // namespace demitasse::cpu
