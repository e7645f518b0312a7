// Runs every row in every type on every instruction set, eagerly and compiled, and checks that
// every op in the table has one. With DEMITASSE_DEVICE, the rows run there.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <set>

#include "backends/pjrt/lowering.h"
#include "base/message.h"
#include "ir/axes.h"
#include "ir/trace.h"
#include "ops/expect.h"
#include "ops/regions.h"
#include "ops/rows.h"
#include "platform/isa.h"
#include "tested_isas.h"

namespace demitasse::op_tests {

Input floats(const Shape& shape, double low, double high, double unit) {
  Numbers choices;
  for (auto i = static_cast<int>(std::floor(low / unit)); i * unit < high; ++i) {
    if (i % 2 != 0 && i * unit > low) choices.push_back(i * unit);
  }
  Array array = Array::filled(shape);
  // Seeded by the request, so that adding a row leaves the others as they were.
  std::mt19937 generator(array.values.size() * 1000 + choices.size());
  for (size_t i = 0; i < array.values.size(); ++i) {
    const size_t turn = i % choices.size();
    std::swap(choices[turn], choices[turn + generator() % (choices.size() - turn)]);
    array.values[i] = choices[turn];
  }
  return {array};
}

Input given(const Shape& shape, const Numbers& values) { return {{shape, values}}; }
Input indices(const Shape& shape, const Numbers& values) {
  return {{shape, values}, DType::kInt32};
}

Row& Rows::add(const std::string& name, const std::vector<Input>& inputs,
               Tensor (*function)(const Tensors&), Array (*reference)(const Arrays&)) {
  return add({name, inputs, [function](const Tensors& x) { return Tensors{function(x)}; },
              [reference](const Arrays& x) { return Arrays{reference(x)}; }});
}

Row& Rows::add_multiple(const std::string& name, const std::vector<Input>& inputs,
                        Tensors (*function)(const Tensors&), Arrays (*reference)(const Arrays&)) {
  return add({name, inputs, function, reference});
}

namespace {

constexpr double kStep = 1e-5;

const std::vector<Row>& all_rows() {
  static const Rows kRows = [] {
    Rows rows;
    add_elementwise_rows(rows);
    add_reduction_rows(rows);
    add_movement_rows(rows);
    add_product_rows(rows);
    add_factorization_rows(rows);
    add_loop_rows(rows);
    return rows;
  }();
  return kRows.all();
}

Tensors arguments_of(const Row& row, DType dtype) {
  Tensors arguments;
  for (const Input& input : row.inputs) {
    arguments.push_back(
        Tensor::from_values(input.array.values, input.array.shape, input.dtype.value_or(dtype)));
  }
  return arguments;
}

/// Fixed weights that turn the `output`th result into a scalar.
Numbers weights_for(size_t output, int64_t count) {
  return floats({count}, -1, 1 + static_cast<double>(output) / 4, 1.0 / 16).array.values;
}

Tensor weighted_total(const Tensors& outputs) {
  Tensor total = zeros({}, DType::kFloat64);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& y = outputs[i];
    if (!is_float(y.dtype())) continue;
    total =
        total + sum(y * Tensor::from_values(weights_for(i, y.size()), y.shape(), total.dtype()));
  }
  return total;
}

/// The function that gives the gradients of `function`'s weighted total for the float inputs.
Function gradient_function(const Row& row, const Function& function) {
  return [&row, function](const Tensors& arguments) {
    Tensors varied;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!row.inputs[i].dtype) varied.push_back(arguments[i]);
    }
    return grad([&](const Tensors& watched) {
      Tensors all = arguments;
      for (size_t i = 0, next = 0; i < all.size(); ++i) {
        if (!row.inputs[i].dtype) all[i] = watched[next++];
      }
      return Tensors{weighted_total(function(all))};
    })(varied);
  };
}

/// Central differences of the reference's weighted total, over the outputs that are `counted`.
Arrays finite_differences(const Row& row, Arrays inputs, const Tensors& counted) {
  std::vector<Numbers> weights;
  for (const Tensor& y : counted) {
    weights.push_back(weights_for(weights.size(), is_float(y.dtype()) ? y.size() : 0));
  }
  const auto total = [&] {
    const Arrays outputs = row.reference(inputs);
    double sum = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      for (size_t j = 0; j < weights[i].size(); ++j) sum += weights[i][j] * outputs[i].values[j];
    }
    return sum;
  };
  Arrays slopes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (row.inputs[i].dtype) continue;
    slopes.push_back({inputs[i].shape, {}});
    for (double& value : inputs[i].values) {
      const double centre = value;
      value = centre + kStep;
      const double above = total();
      value = centre - kStep;
      slopes.back().values.push_back((above - total()) / (2 * kStep));
      value = centre;
    }
  }
  return slopes;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Allows each element one rounding, and all of them the `noise` of the arithmetic behind it.
void expect_agreement(const Tensors& got, const Arrays& want, DType dtype, double slack,
                      double noise) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) {
    SCOPED_TRACE(concat("result ", i));
    ASSERT_EQ(without_ones(got[i].shape()), without_ones(want[i].shape));
    if (is_float(got[i].dtype()) && is_float(dtype)) {
      EXPECT_EQ(name_of(got[i].dtype()), name_of(dtype));
    }
    double largest = 1e-2;
    for (const double value : want[i].values) largest = std::max(largest, std::abs(value));
    const double rounding = is_float(got[i].dtype()) ? roundoff(got[i].dtype()) : 0;
    const double subnormal = dtype == DType::kFloat16 ? 0x1p-25 : 0;
    expect_close(got[i], want[i].values, rounding,
                 (noise + slack * rounding) * largest + subnormal);
  }
}

class EveryRow : public testing::TestWithParam<size_t> {
 protected:
  void TearDown() override { set_active_isa(isa_); }

  const Row& row() const { return all_rows()[GetParam()]; }

  Arrays inputs() const {
    Arrays arrays;
    for (const Input& input : row().inputs) arrays.push_back(input.array);
    return arrays;
  }

  void expect_everywhere(const Function& function, const Arrays& want, double min_noise) const {
    if (device_info().platform != "native") return expect_on_device(function, want, min_noise);
    for (const Isa isa : supported_isas()) {
      set_active_isa(isa);
      for (const DType dtype : row().integers ? kIntegerTypes : kFloatTypes) {
        const Tensors arguments = arguments_of(row(), dtype);
        for (const bool compiled : {false, true}) {
          SCOPED_TRACE(concat(dtype, " ", name_of(isa), compiled ? " compiled" : " eager"));
          const Tensors got = compiled ? jit(function)(arguments) : function(arguments);
          expect_agreement(got, want, dtype, row().slack, noise_of(dtype, min_noise));
          if (HasFailure()) return;
        }
      }
    }
  }

  /// All types share one program, because compiling takes far longer than running.
  void expect_on_device(const Function& function, const Arrays& want, double min_noise) const {
    const std::vector<DType>& dtypes = row().integers ? kIntegerTypes : kFloatTypes;
    Tensors arguments;
    for (const DType dtype : dtypes) ops::append(arguments, arguments_of(row(), dtype));
    const size_t inputs = row().inputs.size();
    const Tensors got = jit([&](const Tensors& all) {
      Tensors results;
      for (size_t i = 0; i < dtypes.size(); ++i) {
        ops::append(results, function(ops::items_between(all, i * inputs, (i + 1) * inputs)));
      }
      return results;
    })(arguments);
    for (size_t i = 0; i < dtypes.size(); ++i) {
      SCOPED_TRACE(name_of(dtypes[i]));
      expect_agreement(ops::items_between(got, i * want.size(), (i + 1) * want.size()), want,
                       dtypes[i], row().slack, noise_of(dtypes[i], min_noise));
    }
  }

  static double noise_of(DType dtype, double least) {
    return std::max(least, dtype == DType::kFloat64 ? 1e-13 : 2e-6);
  }

  /// The gradient of the gradient, against differences of the gradient along one direction.
  void expect_second_order(const Function& gradient) const {
    const Tensors centre = arguments_of(row(), DType::kFloat64);
    const Tensors second = jit(gradient_function(row(), gradient))(centre);
    const HostScope host;
    Tensors above = centre, below = centre;
    double along = 0;
    for (size_t i = 0, next = 0; i < centre.size(); ++i) {
      if (row().inputs[i].dtype) continue;
      const Tensor direction = Tensor::from_values(weights_for(i + 3, centre[i].size()),
                                                   centre[i].shape(), DType::kFloat64);
      above[i] = centre[i] + direction * kStep;
      below[i] = centre[i] - direction * kStep;
      along += sum(second[next++] * direction).item();
    }
    const double want =
        (weighted_total(gradient(above)) - weighted_total(gradient(below))).item() / (2 * kStep);
    EXPECT_NEAR(along, want, 1e-5 * (1 + std::abs(want))) << "second derivative";
  }

 private:
  Isa isa_ = active_isa();
};

TEST_P(EveryRow, AgreesWithItsReference) {
  expect_everywhere(row().function, row().reference(inputs()), 0);
  if (row().integers || row().order == 0 || HasFailure()) return;

  SCOPED_TRACE("gradient");
  const Function gradient = gradient_function(row(), row().function);
  const Tensors outputs = [&] {
    const HostScope host;
    return row().function(arguments_of(row(), DType::kFloat64));
  }();
  expect_everywhere(gradient, finite_differences(row(), inputs(), outputs), 1e-6);
  if (row().order >= 2) expect_second_order(gradient);
}

/// The node's results for the positions from `start` to `stop` of one of its axes.
Tensors share_of(const ir::Node& node, Tensors operands, const ir::WorkAxis& axis, int64_t start,
                 int64_t stop) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (axis.operands[i] != ir::kAbsent) {
      operands[i] = slice_axis(operands[i], axis.operands[i], {start, stop});
    } else if (axis.kind == ir::AxisKind::kReduced && start > 0) {
      operands[i] = zeros_like(operands[i]);
    }
  }
  if (axis.result == ir::kAbsent || !node.attributes.has("shape")) {
    return ir::apply_multiple(*node.op, operands, node.attributes);
  }
  Shape shape = node.attributes.integers("shape");
  shape[axis.result] = stop - start;
  return ir::apply_multiple(*node.op, operands, node.attributes.with("shape", shape));
}

Tensor joined(const Tensor& a, const Tensor& b, const ir::WorkAxis& axis) {
  if (axis.kind == ir::AxisKind::kParallel) return concatenate({a, b}, axis.result);
  if (axis.combine == Combine::kMax) return maximum(a, b);
  if (axis.combine == Combine::kMin) return minimum(a, b);
  return axis.combine == Combine::kMultiply ? a * b : a + b;
}

/// Gives the node's results, and checks that two shares of each axis make them up.
Tensors apply_in_shares(const ir::Node& node, const Tensors& operands) {
  Tensors whole = ir::apply_multiple(*node.op, operands, node.attributes);
  if (node.op->axes == nullptr) return whole;
  for (const ir::WorkAxis& axis :
       ir::work_axes(*node.op, ir::types_of(operands), whole[0].shape(), node.attributes)) {
    int64_t extent = axis.result == ir::kAbsent ? 0 : whole[0].dim(axis.result);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (axis.operands[i] != ir::kAbsent) extent = operands[i].dim(axis.operands[i]);
    }
    if (axis.kind == ir::AxisKind::kWindowed || extent < 2) continue;
    SCOPED_TRACE(concat(node.op->name, " along ", axis.operands));
    const Tensors first = share_of(node, operands, axis, 0, extent / 2);
    const Tensors second = share_of(node, operands, axis, extent / 2, extent);
    for (size_t i = 0; i < whole.size(); ++i) {
      const Tensor got = joined(first[i], second[i], axis);
      EXPECT_EQ(got.shape(), whole[i].shape());
      expect_close(got, whole[i].to_vector(), 1e-12, 1e-12);
    }
  }
  return whole;
}

TEST_P(EveryRow, CanBeDividedAlongTheAxesThatItsOpsName) {
  const HostScope host;
  const Tensors arguments = arguments_of(row(), row().integers ? DType::kInt64 : DType::kFloat64);
  const ir::Graph graph = ir::graph_of(row().function, ir::types_of(arguments));
  ir::replay(graph, arguments, apply_in_shares);
}

INSTANTIATE_TEST_SUITE_P(Ops, EveryRow, testing::Range(size_t{0}, all_rows().size()),
                         [](const testing::TestParamInfo<size_t>& info) {
                           std::string name = all_rows()[info.param].name;
                           std::replace(name.begin(), name.end(), '/', '_');
                           return name;
                         });

bool applies(const Row& row, const ir::Op& op) {
  ir::Trace trace(ir::Trace::Mode::kProgram);
  const ir::Trace::Scope scope(&trace);
  const DType dtype = row.integers ? DType::kInt32 : DType::kFloat32;
  trace.set_outputs(row.function(trace.add_parameters(ir::types_of(arguments_of(row, dtype)))));
  const ir::Graph graph = trace.finish();
  return std::any_of(graph.nodes().begin(), graph.nodes().end(),
                     [&](const ir::Node& node) { return node.is(op); });
}

bool test_exists(const std::string& name) {
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  for (int i = 0; i < tests.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *tests.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      if (concat(suite.name(), ".", suite.GetTestInfo(j)->name()) == name) return true;
    }
  }
  return false;
}

TEST(OpTable, EveryOpHasAGradientRuleAndARow) {
  // No formula gives a hash, and no value shows a stopped gradient or a halted program.
  const std::map<std::string_view, std::string> tested_elsewhere = {
      {"attention_grad", "Attention.MatchesFloat64ForEveryKindOfMask"},
      {"barrier", "Remat.RepeatsTheForwardOpsAndGivesTheSameGradient"},
      {"counted_scan", "Remat.TheGradientOfABoundedLoopTakesOnlyItsTurns"},
      {"draw", "RandomOps.AnEagerDrawIsTheCompiledOne"},
      {"byte_matmul", "ByteProducts.AreExactAtTheEndsOfTheirRange"},
      {"coded_matmul", "CodedProducts.MatchFloat64InEveryScheme"},
      {"recognised", "Attention.IsRecognisedHoweverItIsWritten"},
      {"finish_sum", "Partition.OneRankComputesWhatTheWholeGraphDoes"},
      {"start_sum", "Partition.OneRankComputesWhatTheWholeGraphDoes"},
      {"mark_gradient", "LossScale.OnlyScaledGradientsAreDivided"},
      {"mark_loss_scale", "LossScale.OnlyScaledGradientsAreDivided"},
      {"unscale", "LossScale.OnlyScaledGradientsAreDivided"},
      {"all_reduce", "Replicas.GroupsWithUnevenBatchesShareOneSum"},
      {"map_replicas", "Replicas.GroupsWithUnevenBatchesShareOneSum"},
      {"known", "Scan.KeepsProductsAndSumsWeightGradientsAfterTheLoop"},
      {"lay_out", "Layouts.ChangeNeitherValuesNorGradients"},
      {"halt_if", "ProgramErrors.AHaltKeepsAssignmentsOnBothSidesFromTakingEffect"},
      {"random_bits", "RandomOps.BitsAreBalancedAndIndependent"},
      {"stop_gradient", "OpGradients.StopGradientKeepsTheValueAndDropsTheSlope"}};
  ASSERT_FALSE(ir::op_table().empty());
  for (const ir::Op* op : ir::op_table()) {
    EXPECT_NE(op->gradient, nullptr) << op->name << " has no gradient rule";
    if (const auto found = tested_elsewhere.find(op->name); found != tested_elsewhere.end()) {
      EXPECT_TRUE(test_exists(found->second)) << found->second;
      continue;
    }
    const bool covered = std::any_of(all_rows().begin(), all_rows().end(), [&](const Row& row) {
      return row.name.substr(0, row.name.find('/')) == op->name && applies(row, *op);
    });
    EXPECT_TRUE(covered) << op->name << " has no test row that applies it";
  }
}

TEST(OpTable, EveryOpHasAStableHloLowering) {
  // The factorisations run on the host, sums over ranks never meet a device, and the rest are gone
  // once a graph is simplified.
  const std::set<std::string_view> exempt = {"cholesky", "eig",       "eigh",          "lu",
                                             "qr",       "svd",       "start_sum",     "finish_sum",
                                             "constant", "parameter", "stop_gradient", "watch"};
  for (const ir::Op* op : ir::op_table()) {
    EXPECT_NE(pjrt::supports(*op, {}, {}) || op->decompose != nullptr, exempt.contains(op->name))
        << op->name;
  }
}

}  // namespace
}  // namespace demitasse::op_tests
