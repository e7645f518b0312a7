// The operations that random graphs are made of. One that does not suit its operands throws
// ValueError, and the builder leaves it out.
#include <algorithm>
#include <cmath>

#include "base/message.h"
#include "base/shape.h"
#include "random_graphs/builder.h"

namespace demitasse::random_graphs {
namespace {

using X = const Tensors&;

const Traits kMoves = {.only_selects = true};

struct Named {
  const char* name;
  Tensor (*function)(X);
  Traits traits = {};
};

void add_one_of(Builder& b, const std::vector<int>& operands,
                std::initializer_list<Named> choices) {
  const Named chosen = b.choose(choices);
  b.add(
      chosen.name, operands, [function = chosen.function](X x, DType) { return function(x); },
      chosen.traits);
}

int64_t rank_of(const Builder& b, int x) { return std::ssize(b.shape_of(x)); }

int64_t any_axis(Builder& b, int x) { return b.between(0, rank_of(b, x) - 1); }

Axes some_axes(Builder& b, int x) {
  Axes axes;
  for (int64_t axis = 0; axis < rank_of(b, x); ++axis) {
    if (b.one_in(2)) axes.push_back(axis);
  }
  return axes;
}

std::vector<int64_t> several(Builder& b, int64_t count, int64_t low, int64_t high) {
  std::vector<int64_t> numbers(count);
  for (int64_t& number : numbers) number = b.between(low, high);
  return numbers;
}

/// The differences between neighbours in the order of all elements.
Tensor ties(X x) {
  const Tensor sorted = sort(ravel(x[0]));
  return slice(sorted, {{1}}) - slice(sorted, {{0, -1}});
}

Tensor first(X x) { return x[0]; }
Tensor difference(X x) { return x[0] - x[1]; }

void add_unary(Builder& b, int x) {
  add_one_of(
      b, {x},
      {{"negative", [](X x) { return -x[0]; }, kMoves},
       {"affine", [](X x) { return x[0] * 0.75 - 0.5; }},
       {"neutral", [](X x) { return (x[0] + 0) * 1; }, kMoves},
       {"square", [](X x) { return square(x[0]); }},
       {"cube", [](X x) { return power(x[0], 3); }},
       {"tanh", [](X x) { return tanh(x[0]); }},
       {"sigmoid", [](X x) { return sigmoid(x[0]); }},
       {"silu", [](X x) { return silu(x[0]); }},
       {"gelu", [](X x) { return gelu(x[0]); }},
       {"elu", [](X x) { return elu(x[0]); }},
       {"softplus", [](X x) { return softplus(x[0]); }},
       {"exp", [](X x) { return exp(x[0]); }},
       {"sin", [](X x) { return sin(x[0]); }},
       {"erf", [](X x) { return erf(x[0]); }},
       {"rsqrt", [](X x) { return rsqrt(x[0] * x[0] + 1); }},
       {"log1p", [](X x) { return log1p(square(x[0])); }},
       {"relu", [](X x) { return relu(x[0]); }, {true, first}},
       {"abs", [](X x) { return abs(x[0]); }, {true, first}},
       {"sign", [](X x) { return sign(x[0]); }, {true, first, true}},
       {"clip", [](X x) { return clip(x[0], -1, 1); }, {true, [](X x) { return abs(x[0]) - 1; }}}});
}

void add_binary(Builder& b, int x) {
  std::vector<int> operands = {x, b.partner_of(x)};
  if (b.one_in(2)) std::swap(operands[0], operands[1]);
  add_one_of(
      b, operands,
      {{"add", [](X x) { return x[0] + x[1]; }},
       {"subtract", difference},
       {"multiply", [](X x) { return x[0] * x[1]; }},
       {"gate", [](X x) { return x[0] * sigmoid(x[1]); }},
       {"divide", [](X x) { return x[0] / (square(x[1]) + 1); }},
       {"logaddexp", [](X x) { return logaddexp(x[0], x[1]); }},
       {"maximum", [](X x) { return maximum(x[0], x[1]); }, {true, difference}},
       {"where", [](X x) { return where(x[0] < x[1], -x[1], x[0]); }, {true, difference, true}}});
}

void add_cast(Builder& b, int x) {
  const bool widens = b.one_in(3);
  b.add(
      widens ? "widen" : "narrow", {x},
      [=](X x, DType dtype) { return cast(x[0], widens ? compute_type(dtype) : dtype); }, kMoves);
}

void add_reduction(Builder& b, int x) {
  const Axes axes = some_axes(b, x);
  const bool keep = !b.one_in(3);
  const auto add = [&](const char* name, Tensor (*reduce)(const Tensor&, const AxisSet&, bool),
                       const Traits& traits = {}) {
    b.add(concat(name, axes), {x}, [=](X x, DType) { return reduce(x[0], axes, keep); }, traits);
  };
  switch (b.between(0, 6)) {
    case 0:
      return add("sum", sum);
    case 1:
      return add("mean", mean);
    case 2:
      return add("logsumexp", logsumexp);
    case 3:
      return add("max", max, {true, ties});
    case 4:
      return add("min", min, {true, ties});
    case 5:
      return add("prod", [](const Tensor& x, const AxisSet& axes, bool keep) {
        return prod(x, axes, keep);
      });
    default:
      return add("var", [](const Tensor& x, const AxisSet& axes, bool keep) {
        return var(x, axes, keep);
      });
  }
}

void add_normalization(Builder& b, int x) {
  constexpr double kEpsilon = 0.25;
  const Axes axes = b.one_in(2) ? Axes{-1} : some_axes(b, x);
  const auto add = [&](const char* name, const std::vector<int>& operands, auto function) {
    b.add(concat(name, axes), operands, [=](X x, DType) { return function(x, axes); });
  };
  const int64_t kind = b.between(0, 4);
  if (kind == 0)
    return add("softmax", {x}, [](X x, const Axes& along) { return softmax(x[0], along); });
  if (kind == 1)
    return add("log_softmax", {x}, [](X x, const Axes& along) { return log_softmax(x[0], along); });
  const Shape small = b.broadcastable_to(b.shape_of(x));
  const std::vector<int> operands = {x, b.find_or_add(small), b.find_or_add(small)};
  if (kind == 2)
    return add("layer_norm", operands, [](X x, const Axes& along) {
      return layer_norm(x[0], along, x[1], x[2], kEpsilon);
    });
  if (kind == 3)
    return add("rms_norm", {x, operands[1]},
               [](X x, const Axes& along) { return rms_norm(x[0], along, x[1], kEpsilon); });
  add("batch_norm", operands, [](X x, const Axes& along) {
    const Moments found = moments(cast(x[0], compute_type(x[0].dtype())), along, true);
    return batch_norm(x[0], found.mean, found.variance, x[1], x[2], kEpsilon);
  });
}

void add_along_axis(Builder& b, int x) {
  const int64_t axis = any_axis(b, x), count = b.between(0, 3);
  const auto add = [&](const char* name, auto function, const Traits& traits = kMoves) {
    b.add(
        concat(name, " ", axis, " ", count), {x}, [=](X x, DType) { return function(x[0]); },
        traits);
  };
  using T = const Tensor&;
  switch (b.between(0, 7)) {
    case 0:
      return add("cumsum", [=](T x) { return cumsum(x, axis, count > 1); }, {});
    case 1:
      return add("sort", [=](T x) { return sort(x, axis, count > 1); }, {true, ties});
    case 2:
      return add("flip", [=](T x) { return flip(x, {axis}); });
    case 3:
      return add("roll", [=](T x) { return roll(x, count, axis); });
    case 4:
      return add("repeat", [=](T x) { return repeat(x, count, axis); });
    case 5:
      return add("triu", [=](T x) { return triu(x, count); });
    case 6:
      return add("add iota", [=](T x) { return x + cast(iota(x.shape(), axis) % 3, x.dtype()); },
                 {});
    default:
      return add("broadcast", [=](T x) {
        Shape shape = x.shape();
        shape.insert(shape.begin() + axis, count);
        return broadcast_to(expand_dims(x, {axis}), shape);
      });
  }
}

void add_transpose(Builder& b, int x) {
  Axes order = all_axes(rank_of(b, x));
  for (int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[b.between(0, i)]);
  b.add(
      concat("transpose", order), {x}, [=](X x, DType) { return transpose(x[0], order); }, kMoves);
}

void add_reshape(Builder& b, int x) {
  Shape shape;
  int64_t left = element_count(b.shape_of(x));
  for (int64_t axes = b.between(0, 4); axes > 0; --axes) {
    int64_t factor = b.between(1, 24);
    while (left % factor != 0) --factor;
    shape.push_back(factor);
    left /= factor;
  }
  shape.insert(shape.begin() + b.between(0, std::ssize(shape)), left);
  b.add("reshape", {x}, [=](X x, DType) { return reshape(x[0], shape); }, kMoves);
}

void add_slice(Builder& b, int x) {
  std::vector<Slice> slices;
  std::string name = "slice";
  for (const int64_t extent : b.shape_of(x)) {
    Slice& range = slices.emplace_back();
    if (b.one_in(2)) {
      range = {b.between(0, extent / 3), extent - b.between(0, extent / 3),
               b.choose({1, 1, 2, 3, -1, -2})};
      if (range.step < 0) std::swap(range.start, range.stop);
    }
    name += concat(" ", range.start.value_or(0), ":", range.stop.value_or(extent), ":", range.step);
  }
  b.add(name, {x}, [=](X x, DType) { return slice(x[0], slices); }, kMoves);
}

void add_pad(Builder& b, int x) {
  const auto before = several(b, rank_of(b, x), 0, b.between(0, 2));
  const auto after = several(b, rank_of(b, x), 0, b.between(0, 2));
  const int64_t mode = b.one_in(2) ? 0 : b.between(1, 4);
  const double fill = b.choose({0.0, 0.5});
  b.add(
      concat("pad", before, after, " mode ", mode, " fill ", fill), {x},
      [=](X x, DType) { return pad(x[0], before, after, static_cast<PadMode>(mode), fill); },
      kMoves);
}

void add_concatenation(Builder& b, int x) {
  if (rank_of(b, x) == 0) return;
  const int64_t axis = any_axis(b, x);
  std::vector<int> parts = {x};
  for (int64_t more = b.between(1, 2); more > 0; --more) {
    Shape shape = b.shape_of(x);
    if (b.one_in(2)) shape[axis] = b.extent();
    parts.push_back(b.find_or_add(shape));
  }
  b.add(
      concat("concatenate ", axis), parts, [=](X x, DType) { return concatenate(x, axis); },
      kMoves);
}

void add_indexing(Builder& b, int x) {
  if (rank_of(b, x) == 0) return;
  const int64_t axis = any_axis(b, x), extent = b.shape_of(x)[axis];
  const auto chosen = several(b, extent == 0 ? 0 : b.extent(), -extent, extent - 1);
  const Tensor indices =
      Tensor::from_values({chosen.begin(), chosen.end()}, {std::ssize(chosen)}, DType::kInt32);
  Shape part = b.shape_of(x);
  Tensors starts;
  for (const int64_t start : several(b, rank_of(b, x), 0, 3)) starts.emplace_back(start);
  switch (b.between(0, 3)) {
    case 0:
      return b.add(
          concat("take ", axis), {x}, [=](X x, DType) { return take(x[0], indices, axis); },
          kMoves);
    case 1: {
      const Combine combine = b.choose({Combine::kAdd, Combine::kReplace});
      part[axis] = indices.size();
      return b.add(concat(combine == Combine::kAdd ? "scatter_add " : "scatter ", axis),
                   {x, b.find_or_add(part)},
                   [=](X x, DType) { return scatter(x[0], {indices}, x[1], combine, axis); });
    }
    case 2:
      part[axis] = b.between(0, extent);
      return b.add(
          "dynamic_slice", {x}, [=](X x, DType) { return dynamic_slice(x[0], starts, part); },
          kMoves);
    default:
      part[axis] = b.between(0, extent);
      return b.add(
          "dynamic_update_slice", {x, b.find_or_add(part)},
          [=](X x, DType) { return dynamic_update_slice(x[0], x[1], starts); }, kMoves);
  }
}

/// Scales a sum of `count` products back to about one.
double damping(int64_t count) { return 1 / std::sqrt(static_cast<double>(count + 1)); }

void add_product(Builder& b, int x) {
  const Shape shape = b.shape_of(x);
  if (shape.empty()) return;
  const int64_t axis = b.one_in(3) ? any_axis(b, x) : std::ssize(shape) - 1;
  const double scale = damping(shape[axis]);
  Shape other = {shape[axis], b.extent()};
  if (shape.size() > 2 && b.one_in(2)) {
    const Shape batch = b.broadcastable_to({shape.begin(), shape.end() - 2});
    other.insert(other.begin(), batch.begin(), batch.end());
  }
  const int64_t form = b.between(0, 3);
  if (form == 1 || form == 2) std::swap(other.back(), other[other.size() - 2]);
  b.add(concat("matmul ", axis, " form ", form), {x, b.find_or_add(other)}, [=](X x, DType dtype) {
    const Tensor rows = swapaxes(x[0], axis, -1);
    if (form == 0) return matmul(rows, cast(x[1], dtype)) * scale;
    if (form == 1) return matmul(rows * scale, swapaxes(x[1], -1, -2));
    if (form == 2) return matmul(x[1] * scale, swapaxes(rows, -1, -2));
    return matmul(rows, x[1], compute_type(dtype)) * scale;
  });
}

void add_windowed(Builder& b, int x) {
  const int64_t spatial = rank_of(b, x) - 2;
  if (spatial < 1 || spatial > 3) return;
  const Layout layout = b.one_in(3) ? Layout::kChannelsFirst : Layout::kChannelsLast;
  const int64_t channels = b.shape_of(x)[layout == Layout::kChannelsLast ? spatial + 1 : 1];
  const Shape window =
      b.one_in(2) ? several(b, spatial, 1, 4) : Shape(spatial, b.choose({1, 3, 5}));
  const auto strides = several(b, spatial, 1, b.choose({1, 1, 2, 3}));
  const auto dilations = several(b, spatial, 1, b.choose({1, 1, 2}));
  Padding padding = b.one_in(3) ? Padding::valid() : Padding::same();
  if (b.one_in(4)) padding = {several(b, spatial, 0, 2), several(b, spatial, 0, 2)};
  const std::string how = concat(window, " strides ", strides, " dilations ", dilations,
                                 " padding ", padding.automatic, padding.before, padding.after,
                                 layout == Layout::kChannelsLast ? "" : " channels first");

  const int64_t kind = b.between(0, 6);
  if (kind < 2) {
    const auto pool = kind == 0 ? max_pool : average_pool;
    return b.add((kind == 0 ? "max_pool" : "average_pool") + how, {x},
                 [=](X x, DType) { return pool(x[0], window, {strides, padding, layout}); },
                 kind == 0 ? Traits{true, ties} : Traits{});
  }
  const int64_t groups = kind == 2           ? std::max<int64_t>(channels, 1)
                         : channels % 2 == 0 ? b.choose({1, 1, 2})
                                             : 1;
  const int64_t filters = kind == 2 ? b.choose({1, 1, 2}) : b.extent();
  const bool transposed = b.one_in(4);
  Shape kernel = window;
  kernel.push_back(transposed ? filters : channels / groups);
  kernel.push_back(transposed ? channels : filters * groups);
  const double scale = damping(element_count(window) * channels / groups);
  const ConvOptions options = {strides, padding, dilations, groups, layout};
  b.add(concat(transposed ? "conv_transpose" : "conv", how, " groups ", groups),
        {x, b.find_or_add(kernel)}, [=](X x, DType dtype) {
          const Tensor weights = cast(x[1], dtype);
          return scale * (transposed ? conv_transpose(x[0], weights, options)
                                     : conv(x[0], weights, options));
        });
}

void add_dropout(Builder& b, int x) {
  const Tensor key = random::key(b.between(0, 1000));
  const Shape shared = b.one_in(2) ? b.shape_of(x) : b.broadcastable_to(b.shape_of(x));
  b.add(concat("dropout", shared), {x},
        [=](X x, DType) { return random::dropout(key, x[0], 0.25, shared); });
}

void add_control_flow(Builder& b, int x) {
  const int other = b.find_or_add(b.shape_of(x));
  // An input is never zero, so every type sees the same sign.
  const int sign = b.add_input({});
  add_one_of(b, {x, other, sign},
             {{"cheap cond",
               [](X x) {
                 return cond(
                     x[2] > 0, [&] { return Tensors{x[0] * x[1]}; },
                     [&] { return Tensors{x[1] - tanh(x[0])}; })[0];
               }},
              {"costly cond",
               [](X x) {
                 return cond(
                     x[2] > 0, [&] { return Tensors{x[0] + roll(x[1], 1, 0)}; },
                     [&] { return Tensors{cast(x[0], result_type({x[0], x[1]}))}; })[0];
               }},
              {"while_loop",
               [](X x) {
                 const Tensor start = x[0] + x[1];
                 const auto body = [&](X s) {
                   return Tensors{s[0] + 1, s[2], tanh(s[1] * x[1]) + mean(s[2])};
                 };
                 return while_loop([&](X s) { return s[0] < x[2]; }, body,
                                   {full_like(x[2], -1), start, -start})[2];
               },
               {.has_gradient = false}}});
}

}  // namespace

void add_random_operation(Builder& builder, int x) {
  builder.choose({add_unary,       add_unary,         add_unary,         add_binary,
                  add_binary,      add_binary,        add_binary,        add_cast,
                  add_reduction,   add_reduction,     add_normalization, add_along_axis,
                  add_along_axis,  add_transpose,     add_reshape,       add_slice,
                  add_pad,         add_concatenation, add_indexing,      add_product,
                  add_product,     add_windowed,      add_windowed,      add_dropout,
                  add_control_flow})(builder, x);
}

}  // namespace demitasse::random_graphs
