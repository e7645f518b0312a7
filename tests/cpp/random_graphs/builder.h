// Growing a recipe at random, while keeping it well conditioned.
#pragma once

#include <random>

#include "random_graphs/recipe.h"

namespace demitasse::random_graphs {

/// The same seed always gives the same recipe.
Recipe random_recipe(uint32_t seed);

/// What the builder must know about an operation.
struct Traits {
  /// Whether each element of the result is one of the operands', or a round constant.
  bool only_selects = false;
  /// Given the operands, numbers that are zero where the slope jumps.
  std::function<Tensor(const Tensors&)> kinks = nullptr;
  /// Whether the value jumps there too.
  bool jumps = false;
  bool has_gradient = true;
};

class Builder {
 public:
  explicit Builder(uint32_t seed);

  /// In [low, high].
  int64_t between(int64_t low, int64_t high);
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <typename T>
  T choose(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  /// Mostly small or odd, and sometimes zero.
  int64_t extent();
  /// `shape` with some axes dropped from its front, and some of extent one.
  Shape broadcastable_to(Shape shape);

  const Shape& shape_of(int node) const { return recipe_.nodes[node].value.shape(); }
  int add_input(const Shape& shape);
  /// A node of that shape, or else a new input.
  int find_or_add(const Shape& shape);
  /// A node that broadcasts with `node`, or else a new input.
  int partner_of(int node);
  /// Leaves out an operation that is invalid, too large or too close to a kink.
  void add(const std::string& name, const std::vector<int>& operands, const Operation& operation,
           const Traits& traits = {});

  Recipe build() &&;

 private:
  Shape random_shape();
  bool is_clear_of_kinks(const Tensors& operands, const Traits& traits) const;

  std::mt19937 generator_;
  Recipe recipe_;
  bool differentiates_;
  int64_t max_elements_;
};

/// Tries to add one operation, of a random kind, on `x`.
void add_random_operation(Builder& builder, int x);

}  // namespace demitasse::random_graphs
