// Just enough of a layer library to train small models as Keras does under a mixed policy.
#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "demitasse/demitasse.h"

namespace demitasse::engine_tests {

/// Seeded values in [-spread, spread] about `centre`. With a power of two as the spread, and no
/// centre, every float type holds them exactly.
Tensor noise(const Shape& shape, uint32_t seed, DType dtype, double spread = 1, double centre = 0);

class Network;

struct Architecture {
  std::string name;
  Shape input;
  /// Gives logits, with the classes last.
  Tensor (*forward)(Network& network, const Tensor& x);
  /// Whether a rounding can send a gradient another way, as at a near tie in max pooling.
  bool has_kinks = false;

  friend std::ostream& operator<<(std::ostream& out, const Architecture& architecture) {
    return out << architecture.name;
  }
};

/// Layers compute in one type and keep their weights in its compute type.
class Network {
 public:
  struct Reading {
    std::string name;
    std::vector<double> values;
  };

  Network(Architecture architecture, DType dtype);

  /// Inputs and labels.
  Tensors batch(uint32_t seed) const;
  Tensor predict(const Tensor& x);
  /// One step of Adam, with loss scaling in float16. Gives the losses of the examples.
  Tensor train(const Tensor& x, const Tensor& labels);
  /// How far each weight and statistic has moved, and Adam's moments.
  std::vector<Reading> state() const;

  /// Layers from here on are frozen, or not.
  void freeze(bool frozen) { frozen_ = frozen; }
  Tensor dense(const Tensor& x, int64_t units);
  Tensor conv(const Tensor& x, const Shape& window, int64_t filters,
              const ConvOptions& options = {.padding = Padding::same()});
  Tensor depthwise(const Tensor& x, int64_t window,
                   const ConvOptions& options = {.padding = Padding::same()});
  Tensor conv_transpose(const Tensor& x, int64_t window, int64_t filters, int64_t stride);
  Tensor bias(const Tensor& x, int64_t axis = -1);
  Tensor scale(const Tensor& x);
  Tensor batch_norm(const Tensor& x);
  Tensor layer_norm(const Tensor& x);
  Tensor dropout(const Tensor& x, double rate, const std::optional<Shape>& shape = std::nullopt);
  /// A kernel for sums of `fan_in` products, in the type that layers compute in.
  Tensor kernel(const Shape& shape, int64_t fan_in);

 private:
  struct Weight {
    std::string name;
    Tensor initial;
    Variable value;
    /// Adam's two, if it is trained.
    std::vector<Variable> moments;
  };

  /// Layers ask in the same order in every pass; the first pass makes the weights.
  Variable weight(const char* kind, const Shape& shape, double spread, double centre, bool trained);
  Tensor forward(const Tensor& x, bool training);
  void update(const Tensors& gradients);

  Architecture architecture_;
  DType dtype_;
  std::vector<Weight> weights_;
  Variable steps_{zeros({}, DType::kInt32)};
  Variable key_{random::key(7)};
  Shape output_;
  size_t next_weight_ = 0;
  bool training_ = false;
  bool frozen_ = false;
};

}  // namespace demitasse::engine_tests
