// A graph of public ops that can be run in any float type.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "demitasse/demitasse.h"

namespace demitasse::random_graphs {

/// `dtype` is the type that the graph is run in, which operands may be wider than.
using Operation = std::function<Tensor(const Tensors& operands, DType dtype)>;

/// Where a compiled program gets an input from.
enum class Source : uint8_t { kArgument, kConstant, kVariable };

/// An input, if it has no operation.
struct Node {
  std::string name;
  std::vector<int> operands;
  Operation operation;
  /// In float64. Every float type holds an input's exactly.
  Tensor value;
  /// Whether it has the same value in every float type.
  bool is_exact = true;

  Source source = Source::kArgument;
  /// Whether an input has the compute type, as a master weight does.
  bool is_wide = false;
};

struct Recipe {
  DType dtype = DType::kFloat32;
  std::vector<Node> nodes;
  std::vector<int> outputs;
  /// The inputs whose gradients follow the outputs. The loss is a weighted sum of the outputs.
  std::vector<int> watched;
  /// Whether differences of the loss show its gradients.
  bool is_smooth = true;

  std::vector<int> inputs() const;
  /// The values of `inputs()`, for running in `as`.
  Tensors arguments(DType as) const;

  /// Sees the value of each node, and gives the one to go on with.
  using Hook = std::function<Tensor(int node, const Tensor& value)>;
  /// The outputs, then the loss.
  Tensors forward(const Tensors& arguments, DType as, const Hook& hook = nullptr) const;
  /// The outputs, then the gradients.
  Tensors run(const Tensors& arguments, DType as, const Hook& hook = nullptr) const;

  /// One line for each node.
  std::string describe() const;
};

}  // namespace demitasse::random_graphs
