// Turning a graph into a StableHLO module.
#pragma once

#include <optional>

#include "backends/pjrt/builder.h"
#include "backends/pjrt/hardware.h"
#include "demitasse/transforms.h"
#include "ir/graph.h"
#include "ir/layout.h"

namespace demitasse::pjrt {

/// What the caller promises about a graph's parameters and outputs.
struct Signature {
  struct State {
    size_t output;
    size_t parameter;
  };
  /// Outputs that take over a parameter's memory. If a check fails, they keep its values.
  std::vector<State> states;
  ir::Mesh mesh;
  /// The axes of each one's layout. One that has none, or is not listed, is whole on every device.
  std::vector<Axes> parameters;
  std::vector<Axes> outputs;
  bool divides_variables = false;
  bool divides_batch = false;

  Axes parameter_axes(size_t i) const { return i < parameters.size() ? parameters[i] : Axes(); }
  Axes output_axes(size_t i) const { return i < outputs.size() ? outputs[i] : Axes(); }
};

/// A device cannot throw, so a check that fails only reports itself and the number that it rejects.
struct Check {
  ir::Node node;
  /// The type that the device sends the number in, and the one that the node takes.
  DType sent;
  DType taken;
};

struct Module {
  std::string text;
  /// Too large to write out. They follow the graph's parameters.
  Tensors constants;
  /// If there are any, the last output is an int32[3]: zero, or which of these failed first,
  /// counting from one; and the bytes of its number.
  std::vector<Check> checks;
};

Module lower(const ir::Graph& graph, const Signature& signature, const Hardware& hardware);

/// Whether such a node is lowered as it is, and not through its decomposition.
bool supports(const ir::Op& op, const ir::Types& operands, const ir::Attributes& attributes);

/// The declaration of `@mesh`, and the attribute of a value that is divided along these axes of it.
std::string mlir_mesh(const ir::Mesh& mesh);
std::string mlir_sharding(const Axes& axes);

/// A node that is being lowered.
struct Site {
  const ir::Graph& graph;
  const ir::Node& node;
  const ir::Attributes& attributes;
  Values operands;
  ir::Types results;

  /// Its values, computed on the host. Undefined if they depend on a parameter.
  Tensor known_operand(size_t operand) const;
};

/// What a lowering rule can ask for.
class Lowering : public Builder {
 public:
  Lowering(const Hardware& hardware, const Signature& signature)
      : hardware_(hardware), mesh_(signature.mesh), divides_batch_(signature.divides_batch) {}

  Values lower_graph(const ir::Graph& graph, const Values& arguments);
  /// Lowers a function of tensors, as a part of the site's node.
  Values compute(const Site& site, const Values& arguments, const Function& function);

  const ir::Mesh& mesh() const {
    static const ir::Mesh kOneDevice;
    return is_on_one_device ? kOneDevice : mesh_;
  }
  /// With zeros after its elements, so that the mesh divides it evenly along `axes`.
  Value padded(const Value& x, const Axes& axes);
  Value unpadded(const Value& x, const Shape& shape);
  /// `body` turns one device's shares of the operands into its shares of the results.
  Values on_each_device(Values operands, const std::vector<Axes>& operand_axes,
                        const ir::Types& results, const std::vector<Axes>& result_axes,
                        const Body& body);

  const Hardware& hardware() const { return hardware_; }
  bool is_for_gpu() const { return hardware_.platform == "cuda" || hardware_.platform == "rocm"; }
  /// Whether the device multiplies this 16-bit type, with sums in float32.
  bool multiplies(DType dtype) const;

  /// Notes that the node has failed on `number`, if `condition` holds and nothing has before.
  void fail_if(const Value& condition, const Site& site, const Value& number);
  /// The failure so far, as those two parts. Control flow has to carry it. Empty if nothing can
  /// fail.
  Values status;

  /// Set inside a region that each device runs by itself, and that cannot read outer values.
  bool is_on_one_device = false;

  Values constant_parameters;
  Module module;

 private:
  Values lower_node(const Site& site);
  Value lower_constant(const Tensor& values);

  const Hardware& hardware_;
  const ir::Mesh& mesh_;
  bool divides_batch_;
};

/// Defining one at namespace scope gives the op of that name a lowering.
/// It is not called for a node whose results are all empty.
struct LoweringRule {
  using Function = std::function<Values(Lowering& b, const Site& site)>;

  LoweringRule(std::string_view op_name, Function function);
};

}  // namespace demitasse::pjrt
