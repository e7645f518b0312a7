#include "serialization/likeness.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "base/element.h"
#include "base/message.h"
#include "base/shape.h"
#include "demitasse/error.h"
#include "ir/variable_state.h"
#include "ops/primitives.h"
#include "passes/simplify.h"
#include "runtime/backend.h"
#include "serialization/stored_graph.h"

namespace demitasse::serialization {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

/// The sum over all of a graph's values, up to which running it is cheap.
constexpr double kCheapBytes = 256 << 20;

/// Small values may be evaluated to constants, and short loops are unrolled.
constexpr int64_t kLargestWithShortcuts = 256;
constexpr size_t kShallowNodes = 1000;

/// In rising order.
enum class Difference : uint8_t { kNone, kConstants, kShapes, kOps };

/// The gravest difference, and where it was first seen.
struct Finding {
  Difference kind = Difference::kNone;
  std::string place = "the model";

  void note(Difference seen, const Node& node) {
    if (seen <= kind) return;
    kind = seen;
    if (!node.layer.empty()) place = op_in_layer(node.op->name, node.layer);
  }
};

/// Whether they differ by at most `tolerance` of the largest finite element. Integers must be
/// equal.
bool are_close(const Buffer& a, const Buffer& b, const TensorType& type, double tolerance) {
  if (std::memcmp(a.data(), b.data(), byte_count(type)) == 0) return true;
  if (!is_float(type.dtype)) return false;
  double largest = 0, error = 0;
  for (int64_t i = 0, count = element_count(type.shape); i < count; ++i) {
    const auto x = read_element<double>(a.data(), type.dtype, i);
    const auto y = read_element<double>(b.data(), type.dtype, i);
    if (std::isfinite(x) != std::isfinite(y)) return false;
    if (!std::isfinite(x)) continue;
    largest = std::max({largest, std::abs(x), std::abs(y)});
    error = std::max(error, std::abs(x - y));
  }
  return error <= tolerance * largest;
}

bool is_half(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }

Finding difference(const Graph& first, const Graph& second);

Difference difference(const ir::Attributes& a, const ir::Attributes& b) {
  Difference found = Difference::kNone;
  for (const auto& [name, value] : a.entries()) {
    const auto other = std::ranges::find(b.entries(), name, &ir::Attributes::Entry::first);
    if (other == b.entries().end()) continue;  // A file leaves out what no kernel needs.
    if (const auto* region = std::get_if<ir::Region>(&value)) {
      found = std::max(found, difference(**region, *b.region(name)).kind);
    } else if (value != other->second) {
      found = std::max(found, Difference::kShapes);
    }
  }
  return found;
}

/// Follows both from their outputs, so neither the order of nodes nor their sharing matters.
Finding difference(const Graph& first, const Graph& second) {
  const Graph a = passes::simplify(first, is_stored, passes::Sizes::kStandIns);
  const Graph b = passes::simplify(second, is_stored, passes::Sizes::kStandIns);
  std::set<std::pair<ValueId, ValueId>> seen;
  // With the node that reads them, which has a layer where a constant has none.
  std::vector<std::tuple<ValueId, ValueId, const Node*>> pending;
  const auto follow = [&](const std::vector<ValueId>& ours, const std::vector<ValueId>& theirs,
                          const Node* reader) {
    for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
      if (seen.emplace(ours[i], theirs[i]).second) pending.emplace_back(ours[i], theirs[i], reader);
    }
    return ours.size() == theirs.size();
  };
  const auto position = [](const Graph& graph, ValueId value) {
    const Node& node = graph.producer(value);
    const std::vector<ValueId>& among = node.is(ir::kParameter) ? graph.parameters : node.results;
    return std::ranges::find(among, value) - among.begin();
  };
  if (!follow(a.outputs, b.outputs, nullptr)) return {Difference::kOps};
  Finding found;
  while (!pending.empty() && found.kind != Difference::kOps) {
    const auto [x, y, reader] = pending.back();
    pending.pop_back();
    const Node &ours = a.producer(x), &theirs = b.producer(y);
    const Node& named = !theirs.layer.empty()                     ? theirs
                        : ours.layer.empty() && reader != nullptr ? *reader
                                                                  : ours;
    if (ours.op != theirs.op || position(a, x) != position(b, y) ||
        !follow(ours.operands, theirs.operands, &named)) {
      found.note(Difference::kOps, named);
      break;
    }
    const TensorType& type = a.type(x);
    if (type != b.type(y)) {
      found.note(Difference::kShapes, named);
    } else if (ours.data &&
               !are_close(*ours.data, *theirs.data, type, is_half(type.dtype) ? 2e-2 : 1e-5)) {
      found.note(Difference::kConstants, named);
    }
    if (position(a, x) == 0 || seen.emplace(ours.result(), theirs.result()).second) {
      found.note(difference(ours.attributes, theirs.attributes), named);
    }
  }
  return found;
}

/// What made-up data holds. A model may refuse the first kinds, as labels or indices.
enum class Data : uint8_t { kFractions, kZerosAndOnes, kZeros };

Tensor made_up(const TensorType& type, Data data, double scale, std::minstd_rand& random) {
  std::vector<double> values(element_count(type.shape));
  for (double& value : values) {
    const double fraction = static_cast<double>(random() % 900 + 50) / 1000;
    if (data == Data::kFractions && is_float(type.dtype)) {
      value = fraction * scale;
    } else if (data != Data::kZeros) {
      value = std::round(fraction);
    }
  }
  return Tensor::from_values(values, type.shape, type.dtype);
}

/// Such weights hide what precedes them, and such momenta make an optimizer magnify roundings.
bool is_tiny(const Tensor& x) {
  for (int64_t i = 0, count = element_count(x.shape()); i < count; ++i) {
    if (std::abs(read_element<double>(x.data(), x.dtype(), i)) > 1e-2) return false;
  }
  return is_float(x.dtype());
}

Tensors parameters_for(const runtime::TracedFunction& traced, Data data) {
  std::minstd_rand random;  // NOLINT(*-random-generator-seed): an export must be repeatable.
  Tensors parameters;
  for (size_t i = 0; i < traced.argument_count(); ++i) {
    parameters.push_back(made_up(traced.graph.type(traced.graph.parameters[i]), data, 1, random));
  }
  for (const Variable& variable : traced.read) {
    const Tensor value = ir::snapshot(variable);
    parameters.push_back(is_tiny(value) ? made_up(value.type(), Data::kFractions, 0.1, random)
                                        : value);
  }
  return parameters;
}

/// Nothing, if the graph refuses these parameters.
std::optional<runtime::Buffers> run(const Graph& graph, const Tensors& parameters) {
  std::vector<const Buffer*> buffers;
  for (const Tensor& x : parameters) buffers.push_back(ir::TensorState::of(x).buffer.get());
  try {
    return runtime::get_host_backend().compile(graph)->run(buffers);
  } catch (const IndexError&) {
    return std::nullopt;
  } catch (const ValueError&) {
    return std::nullopt;
  }
}

bool results_agree(const runtime::TracedFunction& traced, const Graph& stored) {
  const bool has_halves = std::ranges::any_of(
      stored.nodes(), [&](const Node& node) { return is_half(stored.type(node.result()).dtype); });
  const double tolerance = has_halves ? 1e-1 : 2e-3;
  // Batch norm over a row or two magnifies the roundings in 16-bit or deep gradients without bound.
  const bool gradients_are_exact = !has_halves && stored.nodes().size() <= kShallowNodes;
  const size_t compared = gradients_are_exact ? stored.outputs.size() : traced.result_count();
  for (const Data data : {Data::kFractions, Data::kZerosAndOnes, Data::kZeros}) {
    const Tensors parameters = parameters_for(traced, data);
    const auto wanted = run(traced.graph, parameters);
    if (!wanted) continue;
    const auto found = run(stored, parameters);
    for (size_t i = 0; found && i < compared; ++i) {
      const TensorType& type = stored.type(stored.outputs[i]);
      if (!are_close(*(*wanted)[i], *(*found)[i], type, tolerance)) return false;
    }
    return found.has_value();
  }
  return true;
}

double bytes_of_values(const Graph& graph) {
  double bytes = 0;
  for (size_t value = 0; value < graph.value_count(); ++value) {
    bytes += static_cast<double>(byte_count(graph.type(static_cast<ValueId>(value))));
  }
  return bytes;
}

/// Axes of one element are left out of account: `squeeze` drops a batch of one.
bool have_like_outputs(const Graph& a, const Graph& b) {
  const auto squeezed = [](TensorType type) {
    std::erase(type.shape, 1);
    return type;
  };
  return std::ranges::equal(a.types(a.outputs), b.types(b.outputs), {}, squeezed, squeezed);
}

}  // namespace

std::optional<std::string> where_they_differ(const runtime::TracedFunction& traced,
                                             const Graph& stored, const Shape& sizes) {
  if (!have_like_outputs(traced.graph, stored)) return "the shape of an output";
  const auto [kind, place] = difference(traced.graph, stored);
  if (kind == Difference::kNone) return std::nullopt;
  if (kind == Difference::kConstants) return place;
  // Made-up data might keep a loop from ever ending.
  const bool may_run = !traced.graph.any_node([](const Node& node) {
    return node.is(ops::kWhile);
  }) && (sizes[0] <= 2 || bytes_of_values(stored) <= kCheapBytes);
  const bool are_alike =
      may_run ? results_agree(traced, stored)
              : kind == Difference::kOps && std::ranges::max(sizes) <= kLargestWithShortcuts;
  return are_alike ? std::nullopt : std::optional(place);
}

}  // namespace demitasse::serialization
