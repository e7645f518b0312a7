#include <cmath>

#include "base/message.h"
#include "base/shape.h"
#include "demitasse/transforms.h"
#include "ir/stored_form.h"
#include "serialization/safetensors.h"
#include "serialization/stored_graph.h"

namespace demitasse::serialization {
namespace {

constexpr int kDeepestRegion = 8;
constexpr size_t kMaxValues = 500'000;

class Reader {
 public:
  Reader(const FormulaValues& formulas, const NamedTensors& tensors)
      : formulas_(formulas), tensors_(tensors) {}

  ir::Graph read(const Json& stored, int depth) {
    if (depth > kDeepestRegion)
      throw ValueError(concat("its regions are nested more than ", kDeepestRegion, " deep"));
    ir::Graph graph;
    for (const Json& parameter : stored.at("parameters").items()) {
      graph.parameters.push_back(
          add(graph, {.op = &ir::kParameter}, {type_of(parameter)}).result());
    }
    for (const Json& node : stored.at("nodes").items()) {
      if (node.at("op").text() == "constant") {
        const Tensor value = constant(node);
        add(graph, {.op = &ir::kConstant, .data = ir::TensorState::of(value).buffer},
            {value.type()});
      } else {
        add_op(graph, node, depth);
      }
    }
    graph.outputs = values_in(graph, stored.at("outputs"));
    return graph;
  }

 private:
  Shape integers(const Json& formulas) const {
    if (formulas.items().size() > kHighestRank)
      throw ValueError(concat("a value has more than ", kHighestRank, " axes"));
    Shape values;
    for (const Json& formula : formulas.items()) values.push_back(formulas_(formula));
    return values;
  }

  TensorType type_of(const Json& stored) const {
    return {dtype_named(stored.at("dtype").text()), integers(stored.at("shape"))};
  }

  static std::vector<ir::ValueId> values_in(const ir::Graph& graph, const Json& numbers) {
    std::vector<ir::ValueId> values;
    for (const Json& number : numbers.items()) {
      if (static_cast<uint64_t>(number.integer()) >= graph.value_count()) {
        throw ValueError(concat("the value ", number.integer(), " is used before it is defined"));
      }
      values.push_back(static_cast<ir::ValueId>(number.integer()));
    }
    return values;
  }

  Tensor constant(const Json& node) const {
    if (const Json* name = node.find("tensor")) {
      const auto found = tensors_.find(name->text());
      if (found == tensors_.end())
        throw ValueError(concat("it lacks the tensor '", name->text(), "'"));
      return found->second;
    }
    const TensorType type = type_of(node);
    return Tensor::from_values(elements_of(node), type.shape, type.dtype);
  }

  std::vector<double> elements_of(const Json& constant) const {
    const auto rows = static_cast<double>(formulas_.batch_size());
    if (const Json* factor = constant.find("times_batch")) return {factor->real() * rows};
    if (const Json* factor = constant.find("over_batch")) return {factor->real() / rows};
    if (const Json* scaled = constant.find("scaled")) {
      const Json::Array& parts = scaled->items();
      if (parts.size() != 3) throw ValueError("a scaled constant does not have three parts");
      return {parts[0].real() * std::pow(formulas_(parts[1]), parts[2].real())};
    }
    const Json* several = constant.find("values");
    const Shape values =
        several != nullptr ? integers(*several) : Shape{formulas_(constant.at("value"))};
    return {values.begin(), values.end()};
  }

  ir::Attribute attribute(const Json& stored, ir::Field::Kind kind, int depth) {
    switch (kind) {
      case ir::Field::kFlag:
      case ir::Field::kInteger:
        return formulas_(stored);
      case ir::Field::kIntegers:
        return integers(stored);
      case ir::Field::kType:
        return dtype_named(stored.text());
      case ir::Field::kText:
        return stored.text();
      default:
        return std::make_shared<const ir::Graph>(read(stored, depth + 1));
    }
  }

  void add_op(ir::Graph& graph, const Json& stored, int depth) {
    const std::string& name = stored.at("op").text();
    const ir::Op* op = ir::find_op(name);
    if (op == nullptr || op->stored == nullptr)
      throw ValueError(concat("the op '", name.substr(0, 60), "' is unknown"));
    const ir::StoredForm& form = *op->stored;
    ir::Node node{.op = op,
                  .operands = values_in(graph, stored.at("operands")),
                  .layer = stored.at("layer").text()};
    for (const ir::Field& field : form.fields) {
      if (field.kind == ir::Field::kFlag && stored.find(field.name) == nullptr) continue;
      node.attributes =
          node.attributes.with(field.name, attribute(stored.at(field.name), field.kind, depth));
    }
    const LayerScope layer(node.layer);
    const ir::Types operands = graph.types(node.operands);
    if ((form.operands != ir::StoredForm::kAnyCount && std::ssize(operands) != form.operands) ||
        (form.is_sound != nullptr && !form.is_sound(operands, node.attributes))) {
      throw ValueError(
          concat(op_in_layer(name, node.layer), " has operands or attributes that make no sense"));
    }
    const ir::Types results = node.op->infer(*node.op, operands, node.attributes);
    if (results.empty()) throw ValueError(concat(op_in_layer(name, node.layer), " has no result"));
    add(graph, std::move(node), results);
  }

  const ir::Node& add(ir::Graph& graph, ir::Node node, const ir::Types& results) {
    values_ += results.size();
    if (values_ > kMaxValues)
      throw ValueError(concat("a program has more than ", kMaxValues, " values"));
    for (const TensorType& type : results) check_shape(node.op->name, type.shape);
    return graph.add(std::move(node), results);
  }

  const FormulaValues& formulas_;
  const NamedTensors& tensors_;
  size_t values_ = 0;
};

}  // namespace

ir::Graph read_graph(const Json& stored, const FormulaValues& formulas,
                     const NamedTensors& tensors) {
  return Reader(formulas, tensors).read(stored, 0);
}

}  // namespace demitasse::serialization
