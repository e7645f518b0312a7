#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/element.h"
#include "base/message.h"
#include "base/shape.h"
#include "ir/stored_form.h"
#include "ops/primitives.h"
#include "passes/simplify.h"
#include "serialization/stored_graph.h"

namespace demitasse::serialization {
namespace {

using ir::Field;
using ir::Graph;
using ir::Node;
using ir::ValueId;
using Term = FormulaFinder::Term;

/// A constant that differs among the traces may be a shape, but nothing longer.
constexpr int64_t kMaxFormulasInConstant = 8;

/// The nodes, one from each trace, that play one part. Their order in the traces may differ, and
/// equal constants merge in some traces only.
using Twins = std::vector<size_t>;

class Writer {
 public:
  Writer(const std::vector<const Graph*>& graphs, FormulaFinder& formulas, NamedTensors& tensors,
         const Composites& composites)
      : formulas_(formulas), tensors_(tensors), composites_(composites) {
    const auto keeps = [&](const ir::Op& op, const ir::Types&, const ir::Attributes&) {
      return composites ? std::ranges::count(*composites, op.name) > 0 : op.stored != nullptr;
    };
    for (const Graph* graph : graphs)
      graphs_.push_back(passes::simplify(*graph, keeps, passes::Sizes::kStandIns));
  }

  Json write() {
    Json::Array parameters, nodes, outputs;
    int64_t next = 0;
    for (size_t i = 0; i < same([&](size_t t) { return graphs_[t].parameters.size(); }); ++i) {
      const auto values = each([&](size_t t) { return graphs_[t].parameters[i]; });
      parameters.push_back(type_of(values));
      numbers_[producers_of(values)] = next++;
    }
    std::vector<std::vector<ValueId>> results;
    for (size_t i = 0; i < same([&](size_t t) { return graphs_[t].outputs.size(); }); ++i)
      results.push_back(each([&](size_t t) { return graphs_[t].outputs[i]; }));
    for (const auto& [twins, place] : twins_behind(results)) {
      place_ = place;
      twins_ = twins;
      nodes.push_back(node(0).is(ir::kConstant) ? write_constant() : write_node());
      numbers_[twins] = std::exchange(next, next + std::ssize(node(0).results));
    }
    for (const std::vector<ValueId>& values : results) outputs.emplace_back(number_of(values));
    return Json::Object{{"parameters", std::move(parameters)},
                        {"nodes", std::move(nodes)},
                        {"outputs", std::move(outputs)}};
  }

 private:
  [[noreturn]] void give_up() const { throw DependsOnSizes(place_); }

  template <typename Get, typename Value = std::invoke_result_t<Get, size_t>>
  std::vector<Value> each(const Get& get) const {
    std::vector<Value> values;
    values.reserve(graphs_.size());
    for (size_t trace = 0; trace < graphs_.size(); ++trace) values.push_back(get(trace));
    return values;
  }

  template <typename Get, typename Value = std::invoke_result_t<Get, size_t>>
  Value same(const Get& get) const {
    const std::vector<Value> values = each(get);
    if (std::ranges::count(values, values[0]) != std::ssize(values)) give_up();
    return values[0];
  }

  const Node& node(size_t trace) const { return graphs_[trace].nodes()[twins_[trace]]; }
  std::vector<ValueId> operand(size_t which) const {
    return each([&](size_t t) { return node(t).operands[which]; });
  }
  Twins producers_of(const std::vector<ValueId>& values) const {
    return each([&](size_t t) { return graphs_[t].producer_index(values[t]); });
  }

  int64_t number_of(const std::vector<ValueId>& values) const {
    return numbers_.at(producers_of(values)) + same([&](size_t t) {
             const std::vector<ValueId>& results = graphs_[t].producer(values[t]).results;
             return std::ranges::find(results, values[t]) - results.begin();
           });
  }

  /// In the order of the first trace, each with the place that a message names.
  std::map<Twins, std::string> twins_behind(const std::vector<std::vector<ValueId>>& outputs) {
    std::map<Twins, std::string> found;
    std::vector<Twins> pending;
    const auto visit = [&](const std::vector<ValueId>& values) {
      const Twins twins = producers_of(values);
      if (!numbers_.contains(twins) && found.emplace(twins, place_).second)
        pending.push_back(twins);
    };
    place_ = "an output";
    std::ranges::for_each(outputs, visit);
    while (!pending.empty()) {
      twins_ = std::move(pending.back());
      pending.pop_back();
      // A constant has no layer, and goes by the name of its reader.
      place_ = found.at(twins_);
      for (size_t t = graphs_.size(); t-- > 0;) {
        if (!node(t).is(ir::kConstant) && !node(t).is(ir::kParameter))
          place_ = op_in_layer(node(t).op->name, node(t).layer);
      }
      found.at(twins_) = place_;
      if (same([&](size_t t) { return node(t).op; }) == &ir::kParameter) give_up();
      for (size_t i = 0; i < same([&](size_t t) { return node(t).operands.size(); }); ++i)
        visit(operand(i));
    }
    return found;
  }

  Term term_for(const Shape& values) {
    std::optional<Term> term = formulas_.find(values);
    if (!term) give_up();
    return *std::move(term);
  }

  Term extent_of(const std::vector<ValueId>& values, size_t axis) {
    return term_for(each([&](size_t t) { return graphs_[t].type(values[t]).shape[axis]; }));
  }

  template <typename Get>
  Json formulas(const Get& get) {
    Json::Array items;
    for (size_t i = 0; i < same([&](size_t t) { return get(t).size(); }); ++i)
      items.push_back(term_for(each([&](size_t t) { return get(t)[i]; })).stored);
    return items;
  }

  Json type_of(const std::vector<ValueId>& values) {
    const auto type = [&](size_t t) -> const TensorType& { return graphs_[t].type(values[t]); };
    return Json::Object{
        {"dtype", std::string(name_of(same([&](size_t t) { return type(t).dtype; })))},
        {"shape", formulas([&](size_t t) { return type(t).shape; })}};
  }

  Json write_constant() {
    const TensorType type = same([&](size_t t) { return graphs_[t].type(node(t).result()); });
    const auto are_first = each([&](size_t t) {
      return node(t).data == node(0).data ||
             std::memcmp(node(t).data->data(), node(0).data->data(), byte_count(type)) == 0;
    });
    Json::Object stored = {{"op", std::string("constant")}};
    if (std::ranges::count(are_first, false) == 0) {
      const std::string name = concat("constants/", tensors_.size());
      tensors_[name] = ir::tensor_over(type, node(0).data);
      stored.emplace_back("tensor", name);
      return stored;
    }
    const int64_t count = element_count(type.shape);
    if (count > kMaxFormulasInConstant) give_up();
    stored.emplace_back("dtype", std::string(name_of(type.dtype)));
    stored.emplace_back("shape", Json::Array(type.shape.begin(), type.shape.end()));
    const auto element = [&](int64_t index) {
      return each(
          [&](size_t t) { return read_element<double>(node(t).data->data(), type.dtype, index); });
    };
    const bool may_scale = count == 1 && is_float(type.dtype);
    if (const auto scaled = may_scale ? formulas_.find_scaled(element(0)) : std::nullopt) {
      if (scaled->base.dump() == "[1,0]" && std::abs(scaled->power) == 1) {
        stored.emplace_back(scaled->power > 0 ? "times_batch" : "over_batch", scaled->factor);
      } else {
        stored.emplace_back("scaled", Json::Array{scaled->factor, scaled->base, scaled->power});
      }
      return stored;
    }
    Json::Array values;
    for (int64_t index = 0; index < count; ++index) {
      Shape whole;
      for (const double value : element(index)) {
        if (!(std::abs(value) < 0x1p53) || value != std::round(value) || size_of(type.dtype) < 4)
          give_up();
        whole.push_back(static_cast<int64_t>(value));
      }
      values.push_back(term_for(whole).stored);
    }
    stored.emplace_back(count == 1 ? "value" : "values", count == 1 ? values[0] : Json(values));
    return stored;
  }

  /// What a convolution or a pool does to an extent follows from its attributes. It could not be
  /// told from the traces, in all of which a stride might happen to divide the extent.
  std::map<std::string_view, Json::Array> follow_windows() {
    const ir::Attributes& attributes = node(0).attributes;
    const bool convolves = node(0).is(ops::kConv);
    if (!convolves && !node(0).is(ops::kMaxPool) && !node(0).is(ops::kAveragePool)) return {};
    std::map<std::string_view, Json::Array> padding;
    FormulaFinder& f = formulas_;
    for (size_t axis = 0; axis < attributes.integers("strides").size(); ++axis) {
      const auto entry = [&](std::string_view name) {
        return term_for(each([&](size_t t) { return node(t).attributes.integers(name)[axis]; }));
      };
      const Term x = extent_of(operand(0), axis + 1), stride = entry("strides");
      const Term one = f.number(1);
      const Term reach = convolves ? f.apply(f.apply(extent_of(operand(1), axis), "-", one), "*",
                                             entry("dilations"))
                                   : f.apply(entry("window"), "-", one);
      const bool adapts = attributes.flag("same") && stride.values[0] > 1;
      Term low = f.number(0), high = low;
      if (!adapts) {
        low = entry("pad_low");
        high = entry("pad_high");
      }
      const Term margin = adapts ? f.number(0) : f.apply(f.apply(low, "+", high), "-", reach);
      const Term count =
          f.apply(f.apply(x, "+", f.apply(margin, "+", f.apply(stride, "-", one))), "//", stride);
      if (adapts && reach.values[0] > 0) {
        const Term covered = f.apply(f.apply(count, "*", stride), "+",
                                     f.apply(f.apply(reach, "+", one), "-", stride));
        const Term total = f.apply(f.apply(covered, "-", x), "max", f.number(0));
        low = f.apply(total, "//", f.number(2));
        high = f.apply(total, "-", low);
      }
      for (const Term& term : {count, low, high}) f.remember(term);
      padding["pad_low"].push_back(low.stored);
      padding["pad_high"].push_back(high.stored);
    }
    return padding;
  }

  Json write_attribute(std::string_view name, const ir::Attribute& first) {
    const auto of = [&](size_t t) -> const ir::Attributes& { return node(t).attributes; };
    if (std::holds_alternative<int64_t>(first)) {
      return term_for(each([&](size_t t) { return of(t).has(name) ? of(t).integer(name) : 0; }))
          .stored;
    }
    if (std::holds_alternative<Shape>(first))
      return formulas([&](size_t t) { return of(t).integers(name); });
    if (std::holds_alternative<double>(first))
      return same([&](size_t t) { return of(t).real(name); });
    if (std::holds_alternative<DType>(first))
      return std::string(name_of(same([&](size_t t) { return of(t).dtype(name); })));
    if (std::holds_alternative<std::string>(first))
      return same([&](size_t t) { return of(t).text(name); });
    return write_graph(each([&](size_t t) { return of(t).region(name).get(); }), formulas_,
                       tensors_, composites_);
  }

  bool is_written(std::string_view name) const {
    if (composites_) return true;
    const std::vector<Field>& fields = node(0).op->stored->fields;
    const auto field = std::ranges::find(fields, name, &Field::name);
    return field != fields.end() && (field->kind != Field::kFlag ||
                                     same([&](size_t t) { return node(t).attributes.flag(name); }));
  }

  Json write_node() {
    const Node& first = node(0);
    if (!composites_ && first.op->stored == nullptr)
      throw NotImplementedError(concat(place_, " cannot be exported."));
    Json::Array operands, types;
    for (size_t i = 0; i < first.operands.size(); ++i) {
      operands.emplace_back(number_of(operand(i)));
      type_of(operand(i));  // Brings its extents to the front.
    }
    Json::Object stored = {
        {"op", std::string(first.op->name)}, {"layer", first.layer}, {"operands", operands}};
    const std::map<std::string_view, Json::Array> padding = follow_windows();
    for (const auto& [name, value] : first.attributes.entries()) {
      if (!is_written(name)) continue;
      Json written = padding.contains(name) ? padding.at(name) : write_attribute(name, value);
      // Without a form to go by, a list could not be told from a formula.
      if (composites_ && std::holds_alternative<Shape>(value))
        written = Json::Object{{"integers", written}};
      stored.emplace_back(name, std::move(written));
    }
    if (first.is(ops::kConcatenate)) {
      const int64_t axis = first.attributes.integer("axis");
      const auto total =
          each([&](size_t t) { return graphs_[t].type(node(t).result()).shape[axis]; });
      if (!formulas_.find(total)) {
        Term sum = extent_of(operand(0), axis);
        for (size_t i = 1; i < operands.size(); ++i)
          sum = formulas_.apply(sum, "+", extent_of(operand(i), axis));
        formulas_.remember(sum);
      }
    }
    // Later formulas may need these extents.
    for (size_t i = 0; i < same([&](size_t t) { return node(t).results.size(); }); ++i)
      types.push_back(type_of(each([&](size_t t) { return node(t).results[i]; })));
    if (composites_) stored.emplace_back("types", std::move(types));
    return stored;
  }

  std::vector<Graph> graphs_;
  FormulaFinder& formulas_;
  NamedTensors& tensors_;
  const Composites& composites_;
  /// The number in the file of the first result.
  std::map<Twins, int64_t> numbers_;
  Twins twins_;
  std::string place_ = "the input";
};

}  // namespace

Json write_graph(const std::vector<const Graph*>& graphs, FormulaFinder& formulas,
                 NamedTensors& tensors, const Composites& composites) {
  return Writer(graphs, formulas, tensors, composites).write();
}

}  // namespace demitasse::serialization
