#include "backends/cpu/lowering/bits_verifier.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/message.h"
#include "ops/primitives.h"

namespace demitasse::cpu {
namespace {

using kernels::Term;
using Hashes = std::array<uint64_t, 3>;

uint64_t hash_of(std::string_view name, Hashes operands = {}) {
  // A multiply-add does not say on which side its product stood.
  if (name == "add") std::ranges::sort(operands);
  uint64_t hash = std::hash<std::string_view>()(name);
  for (const uint64_t operand : operands) {
    hash = (hash ^ operand) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

uint64_t exact_product(uint64_t a, uint64_t b) { return hash_of("exact product", {a, b}); }

}  // namespace

BitsVerifier::Fingerprint BitsVerifier::Fingerprint::rounded_to(DType dtype) const {
  if (compute_type(dtype) == dtype || fits == dtype) return *this;
  return {hash_of(name_of(dtype), {hash}), dtype};
}

BitsVerifier::BitsVerifier(const ir::Graph& graph, const std::vector<Bits>& bits,
                           std::vector<ir::ValueId> contents)
    : graph_(graph), contents_(std::move(contents)) {
  values_.reserve(bits.size());
  for (ir::ValueId value = 0; value < std::ssize(bits); ++value) {
    const ir::Node& node = graph.producer(value);
    if (node.op->kind == ir::OpKind::kView) {
      values_.push_back(values_[node.operands[0]]);
    } else if (bits[value] == Bits::kGiven) {
      const Fingerprint given = {hash_of("given", {static_cast<uint64_t>(value)})};
      values_.push_back(given.rounded_to(graph.type(value).dtype));
    } else {
      values_.push_back(of_node(node, bits[value]));
    }
  }
}

BitsVerifier::Fingerprint BitsVerifier::of_node(const ir::Node& node, Bits bits) const {
  Hashes x = {};
  for (size_t i = 0; i < node.operands.size(); ++i) x[i] = values_[node.operands[i]].hash;
  if (bits == Bits::kContracted) return {exact_product(x[0], x[1])};
  const Fingerprint wide =
      node.is(ops::kCast) ? values_[node.operands[0]] : Fingerprint{hash_of(node.op->name, x)};
  return bits == Bits::kWide ? wide : wide.rounded_to(graph_.type(node.result()).dtype);
}

BitsVerifier::Fingerprint BitsVerifier::of_term(const kernels::LoopSpec& loop, const Term& term,
                                                const std::vector<Fingerprint>& earlier) const {
  if (term.kind == Term::Kind::kLoad) {
    const int slot = loop.loads[term.operands[0]].slot;
    return slot < 0 ? Fingerprint{hash_of(ops::kIota.name)} : values_[contents_[slot]];
  }
  if (term.kind == Term::Kind::kConvert) return earlier[term.operands[0]].rounded_to(term.dtype);
  Hashes x = {};
  for (size_t i = 0; i < x.size() && term.operands[i] >= 0; ++i) {
    x[i] = earlier[term.operands[i]].hash;
  }
  if (term.name == "multiply_add") return {hash_of("add", {exact_product(x[0], x[1]), x[2]})};
  return {hash_of(term.name, x)};
}

void BitsVerifier::check(const kernels::LoopSpec& loop) const {
  std::vector<Fingerprint> terms;
  terms.reserve(loop.terms.size());
  for (const Term& term : loop.terms) terms.push_back(of_term(loop, term, terms));
  for (const kernels::LoopSink& sink : loop.sinks) {
    const ir::ValueId result = contents_[sink.target.slot];
    const ir::Node& node = graph_.producer(result);
    const Fingerprint& term = terms[sink.term];
    const uint64_t found = sink.second >= 0 ? exact_product(term.hash, terms[sink.second].hash)
                                            : term.rounded_to(sink.target.dtype).hash;
    if (found != values_[sink.fold ? node.operands[0] : result].hash) {
      fail<Error>(node.op->name, "its ", graph_.type(result),
                  " would be computed from a value that has other bits elsewhere in the program. "
                  "That is a fault in Demitasse: please report it, and run eagerly meanwhile");
    }
  }
}

}  // namespace demitasse::cpu
