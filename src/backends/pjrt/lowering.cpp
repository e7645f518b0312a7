#include "backends/pjrt/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "backends/pjrt/anchors.h"
#include "backends/pjrt/narrowing.h"
#include "backends/pjrt/shares.h"
#include "base/message.h"
#include "base/shape.h"
#include "demitasse/error.h"
#include "ir/observer.h"
#include "passes/simplify.h"

namespace demitasse::pjrt {
namespace {

constexpr size_t kLargestWrittenConstant = 4096;

std::unordered_map<std::string_view, LoweringRule::Function>& rules() {
  static std::unordered_map<std::string_view, LoweringRule::Function> table;
  return table;
}

std::string location_of(const ir::Node& node) {
  return concat(node.layer, node.layer.empty() ? "" : "/", node.op->name);
}

Tensor as_int32(const Tensor& wide) {
  const auto* first = static_cast<const int64_t*>(wide.data());
  const std::vector<int32_t> numbers(first, first + wide.size());
  return Tensor::from_data(numbers.data(), wide.shape(), DType::kInt32);
}

/// A parameter's or a result's type, with its attributes.
std::string declared(const TensorType& type, const ir::Mesh& mesh, Axes axes,
                     std::string attributes = {}) {
  if (mesh.devices.size() > 1) {
    axes.resize(type.shape.size(), ir::kUndivided);
    attributes += concat(attributes.empty() ? "" : ", ", "sdy.sharding = ", mlir_sharding(axes));
  }
  return concat(mlir_type(type), attributes.empty() ? "" : concat(" {", attributes, "}"));
}

std::string module_text(const Signature& signature, const Values& parameters,
                        const std::string& body, const Values& outputs) {
  std::vector<std::string> aliases(parameters.size());
  for (const auto [output, parameter] : signature.states) {
    aliases[parameter] = concat("tf.aliasing_output = ", output, " : i32");
  }
  const ir::Mesh& mesh = signature.mesh;
  std::string text =
      concat("module @demitasse attributes {mhlo.num_partitions = ", mesh.devices.size(),
             " : i32, mhlo.num_replicas = 1 : i32} {\n");
  if (mesh.devices.size() > 1) text += concat("  ", mlir_mesh(mesh), "\n");
  text += "  func.func public @main(";
  for (size_t i = 0; i < parameters.size(); ++i) {
    text += concat(i > 0 ? "," : "", "\n      ", parameters[i].name, ": ",
                   declared(parameters[i].type, mesh, signature.parameter_axes(i), aliases[i]));
  }
  text += ") -> (";
  for (size_t i = 0; i < outputs.size(); ++i) {
    text += concat(i > 0 ? "," : "", "\n      ",
                   declared(outputs[i].type, mesh, signature.output_axes(i)));
  }
  return concat(text, ") {\n", body, "    \"func.return\"(", names_of(outputs), ") : (",
                mlir_types(types_of(outputs)), ") -> ()\n  }\n}\n");
}

}  // namespace

LoweringRule::LoweringRule(std::string_view op_name, Function function) {
  rules()[op_name] = std::move(function);
}

bool supports(const ir::Op& op, const ir::Types& /*operands*/,
              const ir::Attributes& /*attributes*/) {
  return rules().contains(op.name);
}

Tensor Site::known_operand(size_t operand) const {
  ir::Graph part = graph;
  part.outputs = {node.operands[operand]};
  const std::vector<bool> used = part.used_values();
  if (std::ranges::any_of(part.parameters, [&](ir::ValueId id) { return used[id]; })) return {};
  const HostScope host;
  const EagerScope eager;
  const ir::Observer::Scope unobserved(nullptr);
  return ir::replay(part, {})[0];
}

Values Lowering::compute(const Site& site, const Values& arguments, const Function& function) {
  const LayerScope layer(location_of(site.node));
  return lower_graph(ir::graph_of(function, types_of(arguments)), arguments);
}

bool Lowering::multiplies(DType dtype) const {
  // XLA's CPU kernels may add in 16 bits, and a TPU has no float16 products.
  return is_for_gpu() || (hardware_.platform == "tpu" && dtype == DType::kBFloat16);
}

void Lowering::fail_if(const Value& condition, const Site& site, const Value& number) {
  module.checks.push_back(
      {site.node, number.dtype(), site.graph.type(site.node.operands[0]).dtype});
  const Value first = map("and", {condition, compare(status[0], "EQ", 0)});
  const Shape& pair = status[1].shape();
  const Value words = number.dtype() == DType::kBool
                          ? convert(number, DType::kInt32)
                          : apply("bitcast_convert", {number},
                                  {DType::kInt32, size_of(number.dtype()) == 8 ? pair : Shape()});
  status = {
      select(first, full(static_cast<double>(module.checks.size()), status[0].type), status[0]),
      select(first, broadcast(words, pair), status[1])};
}

Value Lowering::lower_constant(const Tensor& values) {
  const TensorType& type = values.type();
  if (is_on_one_device || byte_count(type) <= kLargestWrittenConstant)
    return constant(values.data(), type);
  module.constants.push_back(values);
  return constant_parameters.emplace_back(fresh(type));
}

Values Lowering::lower_node(const Site& site) {
  const ir::Node& node = site.node;
  Values results;
  if (std::ranges::all_of(site.results,
                          [](const TensorType& type) { return byte_count(type) == 0; })) {
    for (const TensorType& type : site.results) results.push_back(full(0, type));
  } else if (node.is(ir::kConstant)) {
    const Tensor values = ir::tensor_over(site.graph.type(node.result()), node.data);
    results = {lower_constant(values.type() == site.results[0] ? values : as_int32(values))};
  } else if (rules().contains(node.op->name)) {
    results = rules()[node.op->name](*this, site);
  } else {
    throw NotImplementedError(concat(op_in_layer(node.op->name, node.layer),
                                     ": it runs on the host, and has no StableHLO."));
  }
  if (types_of(results) != site.results)
    fail<Error>(node.op->name, "its lowering breaks the shape rule");
  return results;
}

Values Lowering::lower_graph(const ir::Graph& graph, const Values& arguments) {
  // To work on just the rows of a table that a batch touches, each device would need all of the
  // batch.
  const ir::Graph simple = passes::simplify(
      graph, supports, divides_batch_ ? passes::Sizes::kStandIns : passes::Sizes::kFinal);
  const Narrowing narrowing(simple);
  Values values(simple.value_count());
  for (size_t i = 0; i < arguments.size(); ++i) values[simple.parameters[i]] = arguments[i];
  const auto gather = [&](const std::vector<ir::ValueId>& ids, bool narrow) {
    Values found;
    for (const ir::ValueId id : ids) {
      const DType dtype = simple.type(id).dtype;
      found.push_back(convert(values[id], narrow ? narrowed(dtype) : dtype));
    }
    return found;
  };
  const std::vector<bool> live = simple.live_nodes();
  const std::vector<ir::ValueId> anchors = anchors_of(simple);
  for (size_t index = 0; index < live.size(); ++index) {
    const ir::Node& node = simple.nodes()[index];
    if (!live[index] || node.is(ir::kParameter)) continue;
    set_location(location_of(node));
    if (const ir::ValueId anchor = anchors[index]; anchor != kNoAnchor) {
      const Values held = barrier({values[node.operands[0]], values[anchor]});
      values[node.result()] = held[0];
      values[anchor] = held[1];
      continue;
    }
    const bool narrow = narrowing.suits(node);
    Site site{simple, node, node.attributes, gather(node.operands, narrow),
              simple.types(node.results)};
    for (TensorType& type : site.results) type.dtype = narrow ? narrowed(type.dtype) : type.dtype;
    const Values results = lower_node(site);
    for (size_t i = 0; i < results.size(); ++i) values[node.results[i]] = results[i];
  }
  return gather(simple.outputs, false);
}

Module lower(const ir::Graph& graph, const Signature& signature, const Hardware& hardware) {
  Lowering b(hardware, signature);
  Values parameters, arguments;
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    // Shares must be equal, so they arrive padded. XLA deals with the uneven slice.
    const auto& [dtype, shape] = graph.type(graph.parameters[i]);
    parameters.push_back(
        b.fresh({dtype, with_padding(shape, signature.mesh, signature.parameter_axes(i))}));
    arguments.push_back(b.unpadded(parameters.back(), shape));
  }
  if (graph.any_node([](const ir::Node& node) { return node.op->may_fail; }))
    b.status = {b.full(0, {DType::kInt32, {}}), b.full(0, {DType::kInt32, {2}})};
  Values outputs = b.lower_graph(graph, arguments);
  if (!b.module.checks.empty()) {
    b.set_location("checks");
    const Value failed = b.compare(b.status[0], "NE", 0);
    for (const auto [output, parameter] : signature.states) {
      outputs[output] = b.select(failed, arguments[parameter], outputs[output]);
    }
    const Values parts = {b.reshape(b.status[0], {1}), b.status[1]};
    outputs.push_back(b.apply("concatenate", parts, {DType::kInt32, {3}}, "dimension = 0 : i64"));
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = b.padded(outputs[i], signature.output_axes(i));
  parameters.insert(parameters.end(), b.constant_parameters.begin(), b.constant_parameters.end());
  b.module.text = module_text(signature, parameters, b.text(), outputs);
  return std::move(b.module);
}

}  // namespace demitasse::pjrt
