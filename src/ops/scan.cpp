// Loops over the slices of sequences.
#include <algorithm>

#include "ops/regions.h"

namespace demitasse::ops {
namespace {

using ir::Trace;

TensorType slice_type(TensorType sequence, int64_t length) {
  if (sequence.shape.empty() || sequence.shape[0] != length) {
    fail("scan", "the sequence ", sequence, " does not have ", length, " slices");
  }
  sequence.shape.erase(sequence.shape.begin());
  return sequence;
}

Types infer_scan(const Op& op, const Types& operands, const Attributes& attributes) {
  const ir::Region& body = attributes.region("body");
  const int64_t carries = attributes.integer("carries"), length = attributes.integer("length");
  Types parameters = operands;
  for (int64_t i = carries; i < carries + attributes.integer("sequences"); ++i) {
    parameters[i] = slice_type(parameters[i], length);
  }
  check_same_types(op.name, "the operands and the body's parameters", parameters,
                   body->types(body->parameters));
  Types results = output_types(body);
  check_same_types(op.name, "the carry and the body's results", items_between(operands, 0, carries),
                   items_between(results, 0, std::min<size_t>(carries, results.size())));
  for (size_t i = carries; i < results.size(); ++i) {
    results[i].shape.insert(results[i].shape.begin(), length);
  }
  return results;
}

/// What differs from step to step, and is cheaper to keep than to compute again.
Tensors kept_in(const Trace& step) {
  const ir::Graph& graph = step.graph();
  const std::vector<bool> live = graph.live_nodes();
  std::vector<bool> varies(graph.value_count());
  for (const ir::ValueId parameter : graph.parameters) varies[parameter] = true;
  Tensors kept;
  for (size_t index = 0; index < live.size(); ++index) {
    const ir::Node& node = graph.nodes()[index];
    if (std::ranges::none_of(node.operands, [&](ir::ValueId id) { return varies[id]; })) continue;
    for (const ir::ValueId result : node.results) varies[result] = true;
    const bool reads_steady = node.is(kGather) && !varies[node.operands[0]];
    if (live[index] && !reads_steady && is_kept_by_scan(graph, node)) {
      kept.push_back(step.tensor_of(node.result()));
    }
  }
  return kept;
}

/// `carried` are the variables that the body is known to assign.
Scanned scan_carrying(const ScanBody& body, const Tensors& carry, const Tensors& sequences,
                      int64_t length, bool reverse, const Tensor& turns,
                      std::vector<Variable> carried) {
  Trace step(Trace::Mode::kRegion);
  const Tensors own = step.add_parameters(ir::types_of(carry));
  Tensors entering = own, slices;
  for (const Variable& variable : carried) {
    entering.push_back(step.add_parameter(variable.type()));
    step.bind(variable, entering.back());
  }
  for (const Tensor& sequence : sequences) {
    slices.push_back(step.add_parameter(slice_type(sequence.type(), length)));
  }
  if (turns.defined()) step.add_parameter(turns.type());
  Scanned next;
  {
    const Trace::Scope scope(&step);
    next = body(own, slices);
  }
  check_same_types("scan", "the carry and the body's results", ir::types_of(carry),
                   ir::types_of(next.carry));
  const size_t known = carried.size();
  add_new(carried, step.variables_written());
  if (carried.size() > known) {
    return scan_carrying(body, carry, sequences, length, reverse, turns, std::move(carried));
  }

  Tensors outputs = with_values(next.carry, step, carried);
  append(outputs, next.outputs);
  step.set_outputs(outputs);
  // For the gradient. What it does not use is dropped when the program is simplified.
  append(outputs, entering);
  append(outputs, kept_in(step));
  step.set_outputs(outputs);

  const Tensors captures = step.captures();
  Tensors operands = carry;
  for (const Variable& variable : carried) operands.push_back(variable.read());
  append(operands, sequences);
  if (turns.defined()) operands.push_back(turns);
  append(operands, captures);
  const Tensors results = ir::apply_multiple(turns.defined() ? kCountedScan : kScan, operands,
                                             {{"body", region_of(step, captures)},
                                              {"carries", int64_t{std::ssize(entering)}},
                                              {"sequences", int64_t{std::ssize(sequences)}},
                                              {"length", length},
                                              {"reverse", int64_t{reverse}}});
  return {assign_last(items_between(results, 0, entering.size()), carried),
          items_between(results, entering.size(), entering.size() + next.outputs.size())};
}

Scanned eager_scan(const ScanBody& body, Tensors carry, const Tensors& sequences, int64_t length,
                   bool reverse) {
  std::vector<Tensors> slices(length), outputs;
  for (const Tensor& sequence : sequences) {
    slice_type(sequence.type(), length);
    const Tensors parts = unstack(sequence);
    for (int64_t at = 0; at < length; ++at) slices[at].push_back(parts[at]);
  }
  for (int64_t step = 0; step < length; ++step) {
    const int64_t at = reverse ? length - 1 - step : step;
    Scanned next = body(carry, slices[at]);
    if (step == 0) outputs.assign(next.outputs.size(), Tensors(length));
    if (next.outputs.size() != outputs.size()) fail("scan", "the number of outputs changes");
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i][at] = next.outputs[i];
    carry = std::move(next.carry);
  }
  Scanned result{std::move(carry)};
  for (const Tensors& parts : outputs) result.outputs.push_back(stack(parts));
  return result;
}

/// As a scan of all the slices, whose body does nothing for the last ones.
Tensors skip_by_branch(const Tensors& operands, const Attributes& attributes) {
  const ir::Graph& body = *attributes.region("body");
  const size_t carries = attributes.integer("carries");
  const size_t sequences_end = carries + attributes.integer("sequences");
  const int64_t length = attributes.integer("length");
  const auto step = [&](const Tensors& carry, const Tensors& slices) {
    Tensors arguments = carry, idle = carry;
    append(arguments, items_between(slices, 1, slices.size()));
    append(arguments, items_between(operands, sequences_end, operands.size()));
    for (size_t i = carries; i < body.outputs.size(); ++i) {
      idle.push_back(zeros(body.type(body.outputs[i]).shape, body.type(body.outputs[i]).dtype));
    }
    const Tensors all = cond(
        slices[0] < operands[sequences_end], [&] { return ir::replay(body, arguments); },
        [&] { return idle; });
    return Scanned{items_between(all, 0, carries), items_between(all, carries, all.size())};
  };
  Tensors sequences = {iota({length}, 0, DType::kInt64)};
  append(sequences, items_between(operands, carries, sequences_end));
  auto [results, outputs] = traced_scan(step, items_between(operands, 0, carries), sequences,
                                        length, attributes.flag("reverse"));
  append(results, outputs);
  return results;
}

bool scans(const Types& operands, const Attributes& attributes) {
  const int64_t carries = attributes.integer("carries");
  return within(carries, 0, std::ssize(operands)) &&
         within(attributes.integer("sequences"), 0, std::ssize(operands) - carries) &&
         within(attributes.integer("length"), 1, INT32_MAX);
}

bool scans_some(const Types& operands, const Attributes& attributes) {
  if (!scans(operands, attributes)) return false;
  const int64_t count = attributes.integer("carries") + attributes.integer("sequences");
  return count < std::ssize(operands) && operands[count] == TensorType{DType::kInt64, {}};
}

const StoredForm kScanForm = {StoredForm::kAnyCount,
                              {{"body", Field::kRegion},
                               {"carries", Field::kInteger},
                               {"sequences", Field::kInteger},
                               {"length", Field::kInteger},
                               {"reverse", Field::kInteger}},
                              scans};
const StoredForm kCountedScanForm = {StoredForm::kAnyCount, kScanForm.fields, scans_some};

}  // namespace

const Op kScan("scan", OpKind::kStructural, infer_scan, scan_gradient, {.stored = &kScanForm});
const Op kCountedScan("counted_scan", OpKind::kStructural, infer_scan, counted_scan_gradient,
                      {.decompose = skip_by_branch, .stored = &kCountedScanForm});

bool is_kept_by_scan(const ir::Graph& body, const ir::Node& node) {
  if (node.is(kMatmul) || node.is(kConv)) return !node.checkpoint;
  // A few rows of a buffer, for the sake of which all of it would be kept otherwise.
  constexpr int64_t kMinSaving = 8;
  return (node.is(kGather) || node.is(kSlice)) &&
         element_count(body.type(node.result()).shape) * kMinSaving <=
             element_count(body.type(node.operands[0]).shape);
}

Scanned traced_scan(const ScanBody& body, const Tensors& carry, const Tensors& sequences,
                    int64_t length, bool reverse, const Tensor& turns) {
  return scan_carrying(body, carry, sequences, length, reverse, turns, {});
}

}  // namespace demitasse::ops

namespace demitasse {

Scanned scan(const ScanBody& body, const Tensors& carry, const Tensors& sequences, int64_t length,
             bool reverse) {
  if (length < 1) fail("scan", "the length must be at least 1, not ", length);
  return is_tracing() ? ops::traced_scan(body, carry, sequences, length, reverse)
                      : ops::eager_scan(body, carry, sequences, length, reverse);
}

}  // namespace demitasse
