#include "random_graphs/builder.h"

#include <algorithm>
#include <cmath>

#include "base/message.h"
#include "base/shape.h"
#include "engine/network.h"

namespace demitasse::random_graphs {
namespace {

/// Keeps every stored value, and the product of any two, within the range of float16.
constexpr double kLargestValue = 64;

/// Abandons an operation that asks for an input beyond all bounds.
struct TooLarge : std::exception {};

bool broadcast_together(const Shape& a, const Shape& b) {
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t first = a[a.size() - back], second = b[b.size() - back];
    if (first != second && first != 1 && second != 1) return false;
  }
  return true;
}

/// NaN if `x` holds one.
double largest_magnitude(const Tensor& x) { return x.size() == 0 ? 0 : max(abs(x)).item(); }

}  // namespace

Builder::Builder(uint32_t seed)
    : generator_(seed), differentiates_(!one_in(3)), max_elements_(one_in(12) ? 150'000 : 4'000) {
  recipe_.dtype = choose({DType::kFloat64, DType::kFloat32, DType::kBFloat16, DType::kFloat16});
}

int64_t Builder::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(generator_() % std::max<int64_t>(high - low + 1, 1));
}

int64_t Builder::extent() {
  if (one_in(50)) return 0;
  if (one_in(3)) return choose({8, 15, 16, 17, 24, 31, 33, 49, 64, 67, 130, 257, 1031});
  return between(1, 7);
}

Shape Builder::random_shape() {
  for (;;) {
    Shape shape(choose({0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5}));
    for (int64_t& each : shape) each = extent();
    const int64_t count = element_count(shape);
    if (count <= max_elements_ && (count >= max_elements_ / 40 || one_in(5))) return shape;
  }
}

Shape Builder::broadcastable_to(Shape shape) {
  if (one_in(3)) shape.erase(shape.begin(), shape.begin() + between(0, std::ssize(shape)));
  for (int64_t& each : shape) each = one_in(3) ? 1 : each;
  return shape;
}

int Builder::add_input(const Shape& shape) {
  if (element_count(shape) > 4 * max_elements_) throw TooLarge();
  const Source source = choose({Source::kArgument, Source::kArgument, Source::kVariable,
                                Source::kVariable, Source::kConstant});
  const bool is_wide = one_in(8);
  const char* kind = source == Source::kArgument   ? "argument"
                     : source == Source::kVariable ? "variable"
                                                   : "constant";
  recipe_.nodes.push_back({.name = concat(is_wide ? "wide " : "", kind),
                           .value = engine_tests::noise(shape, generator_(), DType::kFloat64, 2),
                           .source = source,
                           .is_wide = is_wide});
  return static_cast<int>(recipe_.nodes.size() - 1);
}

int Builder::find_or_add(const Shape& shape) {
  for (auto node = static_cast<int>(recipe_.nodes.size()); node-- > 0;) {
    if (shape_of(node) == shape && one_in(2)) return node;
  }
  return add_input(shape);
}

int Builder::partner_of(int node) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto other = static_cast<int>(between(0, std::ssize(recipe_.nodes) - 1));
    if (broadcast_together(shape_of(node), shape_of(other)) && !one_in(3)) return other;
  }
  Shape shape = broadcastable_to(shape_of(node));
  const size_t lead = shape_of(node).size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape_of(node)[lead + axis] == 1 && one_in(3)) shape[axis] = extent();
  }
  return add_input(shape);
}

bool Builder::is_clear_of_kinks(const Tensors& operands, const Traits& traits) const {
  double size = 1;
  for (const Tensor& operand : operands) size = std::max(size, largest_magnitude(operand));
  const size_t bytes = size_of(recipe_.dtype);
  const double margin = size * (bytes == 2 ? 0.25 : bytes == 4 ? 1e-4 : 1e-9);
  return all(abs(traits.kinks(operands)) > margin).item() != 0;
}

void Builder::add(const std::string& name, const std::vector<int>& operands,
                  const Operation& operation, const Traits& traits) {
  if (differentiates_ && !traits.has_gradient) return;
  Tensors values;
  std::vector<TensorType> types;
  bool exact = true;
  for (const int operand : operands) {
    types.push_back(values.emplace_back(recipe_.nodes[operand].value).type());
    exact = exact && recipe_.nodes[operand].is_exact;
  }
  const auto apply = [&](const Tensors& x) { return Tensors{operation(x, DType::kFloat64)}; };
  try {
    if (element_count(infer_types(apply, types)[0].shape) > max_elements_) return;
  } catch (const ValueError&) {
    return;
  }
  const Tensor value = apply(values)[0];
  if (!(largest_magnitude(value) <= kLargestValue)) return;
  const bool kinks_matter = traits.kinks && !exact && (differentiates_ || traits.jumps);
  if (kinks_matter && !is_clear_of_kinks(values, traits)) return;
  recipe_.is_smooth = recipe_.is_smooth && !traits.kinks;
  recipe_.nodes.push_back({name, operands, operation, value, exact && traits.only_selects});
}

Recipe Builder::build() && {
  add_input(random_shape());
  int newest = 0;
  for (int64_t attempts = between(2, 30); attempts > 0; --attempts) {
    if (one_in(25)) newest = add_input(random_shape());
    const auto last = static_cast<int>(recipe_.nodes.size() - 1);
    try {
      add_random_operation(*this, one_in(4) ? static_cast<int>(between(0, last)) : newest);
    } catch (const TooLarge&) {
      continue;
    }
    if (recipe_.nodes.back().operation) newest = static_cast<int>(recipe_.nodes.size() - 1);
  }
  std::vector<bool> used(recipe_.nodes.size());
  for (auto node = static_cast<int>(used.size()); node-- > 0;) {
    const bool is_input = !recipe_.nodes[node].operation;
    // Few nodes are outputs, because an output is stored and so ends a fused loop.
    if (node == newest || (!used[node] && !is_input) || one_in(12)) recipe_.outputs.push_back(node);
    if (is_input && differentiates_ && (node == 0 || !one_in(4))) recipe_.watched.push_back(node);
    for (const int operand : recipe_.nodes[node].operands) used[operand] = true;
  }
  return std::move(recipe_);
}

Recipe random_recipe(uint32_t seed) { return Builder(seed).build(); }

}  // namespace demitasse::random_graphs
