// Rows for ops that rearrange, index or resample.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/primitives.h"
#include "ops/rows.h"

namespace demitasse::op_tests {
namespace {

using X = const Tensors&;
using A = const Arrays&;
using N = const Numbers&;
using I = const Index&;

/// The elements at `positions` along `axis`.
Array picked(const Array& x, size_t axis, const Index& positions) {
  return x.map_lines(axis, std::ssize(positions), [&](N line) {
    Numbers values;
    for (const int64_t position : positions) values.push_back(line[position]);
    return values;
  });
}

int64_t position(double index, int64_t extent) {
  return static_cast<int64_t>(index) + (index < 0 ? extent : 0);
}

void add_views(Rows& rows) {
  const Input x = floats({2, 3, 5});
  rows.add(
      "reshape", {x}, [](X t) { return reshape(t[0], {-1, 6}); },
      [](A a) { return Array{{5, 6}, a[0].values}; });
  rows.add(
      "reshape/of_transpose", {x}, [](X t) { return ravel(transpose(t[0])); },
      [](A a) { return Array{{30}, a[0].transposed({2, 1, 0}).values}; });
  rows.add(
      "transpose", {x}, [](X t) { return moveaxis(t[0], -1, 0); },
      [](A a) { return a[0].transposed({2, 0, 1}); });
  rows.add(
      "broadcast", {floats({3, 1})}, [](X t) { return broadcast_to(t[0], {2, 3, 5}); },
      [](A a) { return Array::generate({2, 3, 5}, [&](I i) { return a[0][i]; }); });
  rows.add(
      "slice", {x}, [](X t) { return slice(t[0], {{}, {1, 9}, {-1, 0, -3}}); },
      [](A a) { return picked(picked(a[0], 1, {1, 2}), 2, {4, 1}); });
  rows.add(
      "slice/strided_rows", {x}, [](X t) { return slice_axis(t[0], 1, {.step = 2}); },
      [](A a) { return picked(a[0], 1, {0, 2}); });
  rows.add(
      "flip", {x}, [](X t) { return flip(t[0], {0, 1}); },
      [](A a) { return picked(picked(a[0], 0, {1, 0}), 1, {2, 1, 0}); });
  rows.add(
      "tile", {x}, [](X t) { return tile(t[0], {2, 1}); },
      [](A a) { return picked(a[0], 1, {0, 1, 2, 0, 1, 2}); });
  rows.add(
      "repeat", {x}, [](X t) { return repeat(t[0], 2, 1); },
      [](A a) { return picked(a[0], 1, {0, 0, 1, 1, 2, 2}); });
  rows.add(
          "iota", {floats({7, 50})}, [](X t) { return t[0] * iota({7, 50}, 1, t[0].dtype()); },
          [](A a) {
            return Array::generate({7, 50},
                                   [&](I i) { return a[0][i] * static_cast<double>(i[1]); });
          })
      .order = 0;
  rows.add(
      "tril", {x}, [](X t) { return tril(t[0], 1); },
      [](A a) {
        return Array::generate(a[0].shape, [&](I i) { return i[2] <= i[1] + 1 ? a[0][i] : 0; });
      });
  rows.add(
      "triu", {x}, [](X t) { return triu(t[0], -1); },
      [](A a) {
        return Array::generate(a[0].shape, [&](I i) { return i[2] >= i[1] - 1 ? a[0][i] : 0; });
      });
}

template <PadMode kMode>
Tensor pad_middle(X t) {
  return pad(t[0], {0, 4, 0}, {0, 2, 0}, kMode);
}

void add_joins(Rows& rows) {
  const Input x = floats({2, 3, 5});
  rows.add(
      "concatenate", {x, floats({2, 0, 5}), floats({2, 1, 5})},
      [](X t) { return concatenate(t, 1); },
      [](A a) {
        return Array::generate({2, 4, 5}, [&](I i) { return i[1] < 3 ? a[0][i] : a[2][i]; });
      });
  rows.add(
      "stack", {floats({4}), floats({4}, 0, 1)}, [](X t) { return stack(t, -1); },
      [](A a) { return Array::generate({4, 2}, [&](I i) { return a[i[1]][{i[0]}]; }); });
  rows.add_multiple(
      "split", {x}, [](X t) { return split_at(t[0], {1, -1}, 2); },
      [](A a) {
        return Arrays{picked(a[0], 2, {0}), picked(a[0], 2, {1, 2, 3}), picked(a[0], 2, {4})};
      });
  rows.add(
      "unstack/one_used", {x}, [](X t) { return unstack(t[0], 1)[2]; },
      [](A a) { return picked(a[0], 1, {2}); });
  rows.add(
      "roll", {x}, [](X t) { return roll(t[0], -7, 2); },
      [](A a) { return picked(a[0], 2, {2, 3, 4, 0, 1}); });
  rows.add(
      "pad", {x, floats({})},
      [](X t) { return pad(t[0], {0, 1, 0}, {1, 0, 2}, PadMode::kConstant, t[1]); },
      [](A a) {
        Array y = Array::filled({3, 4, 7}, a[1].values[0]);
        for_each_index(a[0].shape, [&](I i) { y[{i[0], i[1] + 1, i[2]}] = a[0][i]; });
        return y;
      });
  rows.add(
      "pad/interior", {x, floats({})},
      [](X t) {
        return ir::apply(
            ops::kPad, t,
            {{"low", Shape{1, 0, 0}}, {"high", Shape{0, 1, 0}}, {"interior", Shape{1, 2, 0}}});
      },
      [](A a) {
        Array y = Array::filled({4, 8, 5}, a[1].values[0]);
        for_each_index(a[0].shape, [&](I i) { y[{1 + 2 * i[0], 3 * i[1], i[2]}] = a[0][i]; });
        return y;
      });
  rows.add("pad/edge", {x}, pad_middle<PadMode::kEdge>,
           [](A a) { return picked(a[0], 1, {0, 0, 0, 0, 0, 1, 2, 2, 2}); });
  rows.add("pad/reflect", {x}, pad_middle<PadMode::kReflect>,
           [](A a) { return picked(a[0], 1, {0, 1, 2, 1, 0, 1, 2, 1, 0}); });
  rows.add("pad/symmetric", {x}, pad_middle<PadMode::kSymmetric>,
           [](A a) { return picked(a[0], 1, {2, 2, 1, 0, 0, 1, 2, 2, 1}); });
  rows.add("pad/wrap", {x}, pad_middle<PadMode::kWrap>,
           [](A a) { return picked(a[0], 1, {2, 0, 1, 2, 0, 1, 2, 0, 1}); });
}

double combined(Combine combine, double held, double update) {
  switch (combine) {
    case Combine::kReplace:
      return update;
    case Combine::kAdd:
      return held + update;
    case Combine::kMultiply:
      return held * update;
    case Combine::kMax:
      return std::max(held, update);
    default:
      return std::min(held, update);
  }
}

/// Scatters into the middle axis. The inputs are x, the indices and the updates.
Row& add_scatter(Rows& rows, const std::string& name, Combine combine,
                 const std::vector<Input>& inputs) {
  return rows.add({name, inputs,
                   [combine](X t) { return Tensors{scatter(t[0], {t[1]}, t[2], combine, 1)}; },
                   [combine](A a) {
                     Array y = a[0];
                     for_each_index(a[2].shape, [&](I i) {
                       double& held = y[{i[0], position(a[1][{i[1]}], y.shape[1]), i[2]}];
                       held = combined(combine, held, a[2][i]);
                     });
                     return Arrays{y};
                   }});
}

void add_indexing(Rows& rows) {
  const Input x = floats({2, 3, 5}), repeated = indices({4}, {2, 0, -1, 2});
  const Input columns = indices({2, 1, 2}, {4, -5, 1, 1});
  rows.add(
      "gather", {x, repeated}, [](X t) { return take(t[0], t[1], 1); },
      [](A a) { return picked(a[0], 1, {2, 0, 2, 2}); });
  rows.add(
      "gather/two_axes", {x, indices({2, 1}, {1, -2}), repeated},
      [](X t) { return gather(t[0], {t[1], t[2]}); },
      [](A a) { return picked(picked(a[0], 0, {1, 0}), 1, {2, 0, 2, 2}); });
  rows.add(
          "check_indices", {given({4}, {1, 0, 2, 1}), {x.array, DType::kInt8}},
          [](X t) { return take(t[1], t[0], 1); },
          [](A a) {
            Array y = picked(a[1], 1, {1, 0, 2, 1});
            for (double& value : y.values) value = std::trunc(value);
            return y;
          })
      .integers = true;
  rows.add(
      "take_along_axis", {x, columns}, [](X t) { return take_along_axis(t[0], t[1], 2); },
      [](A a) {
        return Array::generate({2, 3, 2},
                               [&](I i) { return a[0][{i[0], i[1], position(a[1][i], 5)}]; });
      });
  rows.add(
      "take_along_axis/rows", {x, indices({2, 2, 1}, {2, 0, 1, 1})},
      [](X t) { return take_along_axis(t[0], t[1], 1); },
      [](A a) {
        return Array::generate({2, 2, 5},
                               [&](I i) { return a[0][{i[0], position(a[1][i], 3), i[2]}]; });
      });
  rows.add(
      "put_along_axis", {x, columns, floats({3, 2})},
      [](X t) { return put_along_axis(t[0], t[1], t[2], 2); },
      [](A a) {
        Array y = a[0];
        for_each_index({2, 3, 2}, [&](I i) { y[{i[0], i[1], position(a[1][i], 5)}] = a[2][i]; });
        return y;
      });

  const std::vector<Input> inputs = {floats({2, 3, 9}, -2, 2, 1.0 / 32), repeated,
                                     floats({2, 4, 9})};
  add_scatter(rows, "scatter/replace", Combine::kReplace, inputs);
  add_scatter(rows, "scatter/add", Combine::kAdd, inputs);
  add_scatter(rows, "scatter/multiply", Combine::kMultiply, inputs);
  add_scatter(rows, "scatter/max", Combine::kMax, inputs);
  add_scatter(rows, "scatter/min", Combine::kMin, inputs);
  const std::vector<Input> whole = {given({1, 3, 2}, {1, 2, 3, 4, 5, 3}), repeated,
                                    given({1, 4, 2}, {2, 0, 0, 3, 0, 2, 4, 5})};
  add_scatter(rows, "scatter/multiply_by_zero", Combine::kMultiply, whole).order = 1;
  add_scatter(rows, "scatter/add_integers", Combine::kAdd, whole).integers = true;
  add_scatter(rows, "scatter/min_integers", Combine::kMin, whole).integers = true;

  rows.add(
      "segment_sum", {floats({5, 2}), indices({5}, {2, -1, 0, 2, 3})},
      [](X t) { return segment_sum(t[0], t[1], 3); },
      [](A a) { return a[0].map_lines(0, 3, [](N v) { return Numbers{v[2], 0, v[0] + v[3]}; }); });
  rows.add(
      "dynamic_slice", {x, indices({}, {9})},
      [](X t) { return dynamic_slice(t[0], {-1, t[1], 0}, {1, 2, 5}); },
      [](A a) { return picked(picked(a[0], 0, {1}), 1, {1, 2}); });
  rows.add(
      "dynamic_update_slice", {x, floats({2, 1, 2}), indices({}, {1})},
      [](X t) { return dynamic_update_slice(t[0], t[1], {0, t[2], 7}); },
      [](A a) {
        Array y = a[0];
        for_each_index(a[1].shape, [&](I i) { y[{i[0], i[1] + 1, i[2] + 3}] = a[1][i]; });
        return y;
      });
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

double filter(Interpolation interpolation, double d) {
  switch (interpolation) {
    case Interpolation::kLinear:
      return std::max(1 - d, 0.0);
    case Interpolation::kCubic:
      if (d < 1) return 1.5 * d * d * d - 2.5 * d * d + 1;
      return d < 2 ? -0.5 * d * d * d + 2.5 * d * d - 4 * d + 2 : 0;
    case Interpolation::kLanczos3:
      return d < 3 ? sinc(d) * sinc(d / 3) : 0;
    default:
      return d < 5 ? sinc(d) * sinc(d / 5) : 0;
  }
}

/// Weighs every sample for every result.
Array resampled(const Array& x, size_t axis, int64_t to, Interpolation interpolation,
                bool antialias) {
  const double ratio = static_cast<double>(x.shape[axis]) / static_cast<double>(to);
  return x.map_lines(axis, to, [&](N line) {
    Numbers values;
    for (int i = 0; i < to; ++i) {
      double total = 0, weights = 0;
      for (int j = 0; j < x.shape[axis]; ++j) {
        const double distance = std::abs((i + 0.5) * ratio - (j + 0.5));
        const double weight =
            filter(interpolation, distance / (antialias && ratio > 1 ? ratio : 1));
        total += weight * line[j];
        weights += weight;
      }
      values.push_back(total / weights);
    }
    return values;
  });
}

void add_resize(Rows& rows, const std::string& name, Interpolation interpolation, bool antialias) {
  rows.add({"resize/" + name,
            {floats({3, 11, 2})},
            [=](X t) { return Tensors{resize(t[0], {7, 4, 2}, interpolation, antialias)}; },
            [=](A a) {
              const Array taller = resampled(a[0], 0, 7, interpolation, antialias);
              return Arrays{resampled(taller, 1, 4, interpolation, antialias)};
            }});
}

}  // namespace

void add_movement_rows(Rows& rows) {
  add_views(rows);
  add_joins(rows);
  add_indexing(rows);
  add_resize(rows, "linear", Interpolation::kLinear, false);
  add_resize(rows, "antialiased", Interpolation::kLinear, true);
  add_resize(rows, "cubic", Interpolation::kCubic, false);
  add_resize(rows, "lanczos3", Interpolation::kLanczos3, true);
  add_resize(rows, "lanczos5", Interpolation::kLanczos5, false);
  rows.add(
      "resize/nearest", {floats({2, 5})},
      [](X t) { return resize(t[0], {4, 3}, Interpolation::kNearest); },
      [](A a) { return picked(picked(a[0], 0, {0, 0, 1, 1}), 1, {0, 2, 4}); });
}

}  // namespace demitasse::op_tests
