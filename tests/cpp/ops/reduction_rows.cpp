// Rows for ops that combine the elements along axes.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/primitives.h"
#include "ops/rows.h"

namespace demitasse::op_tests {
namespace {

using X = const Tensors&;
using A = const Arrays&;
using N = const Numbers&;
using I = const Index&;

const Shape kShape = {3, 2, 19};

double largest_of(N v) { return *std::max_element(v.begin(), v.end()); }
double smallest_of(N v) { return *std::min_element(v.begin(), v.end()); }
double product_of(N v) { return std::accumulate(v.begin(), v.end(), 1.0, std::multiplies()); }
double squares_of(N v) { return std::inner_product(v.begin(), v.end(), v.begin(), 0.0); }

double log_sum_exp(N v) { return v[0] - std::log(softmax_of(v)[0]); }

Numbers log_softmax_of(N v) {
  Numbers logs = softmax_of(v);
  for (double& value : logs) value = std::log(value);
  return logs;
}

Numbers running_sums(N v) {
  Numbers totals(v.size());
  std::partial_sum(v.begin(), v.end(), totals.begin());
  return totals;
}

Numbers running_products(N v) {
  Numbers totals(v.size());
  std::partial_sum(v.begin(), v.end(), totals.begin(), std::multiplies());
  return totals;
}

template <Numbers (*kTransform)(N)>
Numbers from_the_end(N v) {
  const Numbers totals = kTransform(Numbers(v.rbegin(), v.rend()));
  return {totals.rbegin(), totals.rend()};
}

/// Each element's place is the number of elements that go before it.
template <int kSign>
Numbers order_of(N v) {
  Numbers positions(v.size());
  for (size_t i = 0; i < v.size(); ++i) {
    size_t place = 0;
    for (size_t j = 0; j < v.size(); ++j) {
      if (kSign * v[j] < kSign * v[i] || (v[j] == v[i] && j < i)) ++place;
    }
    positions[place] = static_cast<double>(i);
  }
  return positions;
}

template <int kSign>
Numbers sorted(N v) {
  Numbers values = order_of<kSign>(v);
  for (double& value : values) value = v[static_cast<size_t>(value)];
  return values;
}

template <bool kRight>
Array places_in(A a) {
  return Array::generate(a[1].shape, [&](I i) {
    const auto precedes = [&](double x) { return x < a[1][i] || (kRight && x == a[1][i]); };
    return static_cast<double>(std::ranges::count_if(a[0].values, precedes));
  });
}

/// Finds by bisection the level above which the elements sum to one.
Numbers sparsemax_of(N v) {
  double low = smallest_of(v) - 1, high = largest_of(v);
  Numbers excess = v;
  for (int i = 0; i < 60; ++i) {
    const double level = (low + high) / 2;
    for (size_t j = 0; j < v.size(); ++j) excess[j] = std::max(v[j] - level, 0.0);
    (sum_of(excess) > 1 ? low : high) = level;
  }
  return excess;
}

void add_reductions(Rows& rows) {
  const Input x = floats(kShape), ties = floats(kShape, -1, 1, 0.125);
  const Input factors = given({2, 5}, {1.5, 0, -2, 0.75, 1.25, 0.5, 0, 1.75, 0, -1});
  const Input whole = given({2, 3}, {3, 1, 2, 5, 2, 4});
  rows.add(
      "reduce_sum", {x}, [](X t) { return sum(t[0], {0, 2}); },
      [](A a) { return a[0].reduce({0, 2}, sum_of); });
  rows.add(
      "reduce_sum/columns", {x}, [](X t) { return sum(t[0], {0, 1}, true); },
      [](A a) { return a[0].reduce({0, 1}, sum_of); });
  rows.add(
          "reduce_sum/integers", {whole}, [](X t) { return sum(t[0], 1); },
          [](A a) { return a[0].reduce({1}, sum_of); })
      .integers = true;
  rows.add(
      "reduce_sum_of_squares", {x},
      [](X t) {
        const ir::Attributes attributes = {{"axes", Axes{1, 2}}, {"dtype", DType::kFloat64}};
        return cast(ir::apply(ops::kReduceSumOfSquares, t, attributes), t[0].dtype());
      },
      [](A a) { return a[0].reduce({1, 2}, squares_of); });
  rows.add(
      "reduce_product", {floats({2, 3, 4}, 0.5, 1.5)}, [](X t) { return prod(t[0], {0, 2}); },
      [](A a) { return a[0].reduce({0, 2}, product_of); });
  rows.add(
      "reduce_product/zeros", {factors}, [](X t) { return prod(t[0], 1); },
      [](A a) { return a[0].reduce({1}, product_of); });
  rows.add(
      "reduce_max", {x}, [](X t) { return max(t[0], -1); },
      [](A a) { return a[0].reduce({2}, largest_of); });
  rows.add(
          "reduce_max/of_computed", {x}, [](X t) { return max(t[0] * 1.1, -1); },
          [](A a) { return a[0].reduce({2}, [](N v) { return 1.1 * largest_of(v); }); })
      .order = 0;
  rows.add(
      "reduce_min", {x}, [](X t) { return min(t[0], {0, 1}); },
      [](A a) { return a[0].reduce({0, 1}, smallest_of); });
  rows.add(
          "reduce_min/integers", {whole}, [](X t) { return min(t[0], 0); },
          [](A a) { return a[0].reduce({0}, smallest_of); })
      .integers = true;
  rows.add(
      "any", {x}, [](X t) { return any(t[0] > 1, 0); },
      [](A a) { return a[0].reduce({0}, [](N v) { return largest_of(v) > 1 ? 1.0 : 0; }); });
  rows.add(
      "all", {x}, [](X t) { return all(t[0] > -1, 0); },
      [](A a) { return a[0].reduce({0}, [](N v) { return smallest_of(v) > -1 ? 1.0 : 0; }); });
  rows.add(
      "mean", {x}, [](X t) { return mean(t[0]); },
      [](A a) { return a[0].reduce({0, 1, 2}, mean_of); });
  rows.add(
      "logsumexp", {x}, [](X t) { return logsumexp(t[0], {1, 2}); },
      [](A a) { return a[0].reduce({1, 2}, log_sum_exp); });
  rows.add(
      "var", {x}, [](X t) { return var(t[0], 2, false, 1); },
      [](A a) { return a[0].reduce({2}, [](N v) { return variance_of(v) * 19 / 18; }); });
  rows.add(
      "stddev", {x}, [](X t) { return stddev(t[0], 2); },
      [](A a) { return a[0].reduce({2}, [](N v) { return std::sqrt(variance_of(v)); }); });

  rows.add(
      "cumsum", {x}, [](X t) { return cumsum(t[0], -1); },
      [](A a) { return a[0].map_lines(2, 19, running_sums); });
  rows.add(
      "cumsum/reverse", {x}, [](X t) { return cumsum(t[0], 0, true); },
      [](A a) { return a[0].map_lines(0, 3, from_the_end<running_sums>); });
  rows.add(
      "cumprod", {factors}, [](X t) { return cumprod(t[0], 1); },
      [](A a) { return a[0].map_lines(1, 5, running_products); });
  rows.add(
      "cumprod/reverse", {floats({2, 7, 3})}, [](X t) { return cumprod(t[0], 1, true); },
      [](A a) { return a[0].map_lines(1, 7, from_the_end<running_products>); });
  rows.add(
          "cumprod/integers", {whole}, [](X t) { return cumprod(t[0], 1); },
          [](A a) { return a[0].map_lines(1, 3, running_products); })
      .integers = true;

  rows.add(
      "argmax", {ties}, [](X t) { return argmax(t[0], -1); },
      [](A a) { return a[0].map_lines(2, 1, order_of<-1>); });
  rows.add(
      "argmin", {ties}, [](X t) { return argmin(t[0], 0); },
      [](A a) { return a[0].map_lines(0, 1, order_of<1>); });
  rows.add(
      "argsort", {ties}, [](X t) { return argsort(t[0]); },
      [](A a) { return a[0].map_lines(2, 19, order_of<1>); });
  rows.add(
      "argsort/descending", {ties}, [](X t) { return argsort(t[0], 0, true); },
      [](A a) { return a[0].map_lines(0, 3, order_of<-1>); });
  rows.add(
      "sort", {floats({2, 7, 3})}, [](X t) { return sort(t[0], 1); },
      [](A a) { return a[0].map_lines(1, 7, sorted<1>); });
  rows.add(
          "sort/integers", {whole}, [](X t) { return sort(t[0]); },
          [](A a) { return a[0].map_lines(1, 3, sorted<1>); })
      .integers = true;
  const Input sought = given({2, 5}, {3, 0, 9, 1, 4, 7, 2, 8, 5, 6});
  const Input rising = given({11}, {1, 1, 2, 4, 4, 4, 5, 6, 7, 8, 8});
  rows.add(
          "searchsorted", {rising, sought}, [](X t) { return searchsorted(t[0], t[1]); },
          places_in<false>)
      .order = 0;
  rows.add(
          "searchsorted/right", {rising, sought},
          [](X t) { return searchsorted(t[0], t[1], true); }, places_in<true>)
      .integers = true;
  rows.add(
          "searchsorted/short", {given({3}, {2, 2, 7}), sought},
          [](X t) { return searchsorted(t[0], t[1]); }, places_in<false>)
      .order = 0;
  rows.add_multiple(
      "top_k", {floats({2, 19})},
      [](X t) {
        const TopK top = top_k(t[0], 4);
        return Tensors{top.values, top.indices};
      },
      [](A a) {
        return Arrays{a[0].map_lines(1, 4, sorted<-1>), a[0].map_lines(1, 4, order_of<-1>)};
      });
}

Array label_loss(const Array& logs, const Array& labels) {
  return Array::generate(labels.shape,
                         [&](I i) { return -logs[{i[0], static_cast<int64_t>(labels[i])}]; });
}

Array target_loss(const Array& logs, const Array& target) {
  return Array::generate(logs.shape, [&](I i) { return -logs[i] * target[i]; }).reduce({1}, sum_of);
}

Numbers log_shares(N v) {
  Numbers logs = v;
  for (double& value : logs) value = std::log(value / sum_of(v));
  return logs;
}

void add_softmaxes(Rows& rows) {
  const Input x = floats({3, 19}, -4, 4), shares = floats({3, 19}, 0.1, 1);
  const Input target = floats({3, 19}, 0, 1, 1.0 / 32), labels = indices({3}, {18, 0, 7});
  rows.add(
      "softmax", {x}, [](X t) { return softmax(t[0]); },
      [](A a) { return a[0].map_lines(1, 19, softmax_of); });
  rows.add(
      "softmax/columns", {x}, [](X t) { return softmax(t[0], 0); },
      [](A a) { return a[0].map_lines(0, 3, softmax_of); });
  rows.add(
      "log_softmax", {x}, [](X t) { return log_softmax(t[0]); },
      [](A a) { return a[0].map_lines(1, 19, log_softmax_of); });
  rows.add(
      "sparsemax", {floats({2, 6}, -1, 1)}, [](X t) { return sparsemax(t[0]); },
      [](A a) { return a[0].map_lines(1, 6, sparsemax_of); });
  rows.add(
      "glu", {floats({3, 4})}, [](X t) { return glu(t[0]); },
      [](A a) {
        return a[0].map_lines(1, 2, [](N v) {
          return Numbers{v[0] / (1 + std::exp(-v[2])), v[1] / (1 + std::exp(-v[3]))};
        });
      });
  rows.add(
      "softmax_crossentropy", {x, labels},
      [](X t) { return sparse_categorical_crossentropy(t[1], t[0], true); },
      [](A a) { return label_loss(a[0].map_lines(1, 19, log_softmax_of), a[1]); });
  rows.add(
      "sparse_categorical_crossentropy/first_axis", {shares, labels},
      [](X t) { return sparse_categorical_crossentropy(t[1], transpose(t[0]), false, 0); },
      [](A a) { return label_loss(a[0].map_lines(1, 19, log_shares), a[1]); });
  rows.add(
      "categorical_crossentropy/of_softmax", {x, target},
      [](X t) { return categorical_crossentropy(t[1], softmax(t[0])); },
      [](A a) { return target_loss(a[0].map_lines(1, 19, log_softmax_of), a[1]); });
  rows.add(
      "categorical_crossentropy", {shares, target},
      [](X t) { return categorical_crossentropy(t[1], t[0]); },
      [](A a) { return target_loss(a[0].map_lines(1, 19, log_shares), a[1]); });
}

/// `a` is x, the offset and the scale.
Array standardized(A a, const Array& mean, const Array& variance) {
  return Array::generate(a[0].shape, [&](I i) {
    return (a[0][i] - mean[i]) / std::sqrt(variance[i] + 1e-3) * a[2][i] + a[1][i];
  });
}

Array standardized_over(A a, const Axes& axes) {
  return standardized(a, a[0].reduce(axes, mean_of), a[0].reduce(axes, variance_of));
}

Array divided_by_norm(const Array& x, double order) {
  const Array norms = x.reduce({1}, [order](N v) {
    Numbers terms = v;
    for (double& term : terms) term = std::pow(std::abs(term), std::isinf(order) ? 1 : order);
    return std::isinf(order) ? largest_of(terms) : std::pow(sum_of(terms), 1 / order);
  });
  return Array::generate(x.shape, [&](I i) { return x[i] / norms[i]; });
}

void add_normalizations(Rows& rows) {
  const Input x = floats({2, 3, 7}, -1, 3), offset = floats({7}), scale = floats({7}, 0.5, 2);
  rows.add_multiple(
      "moments", {x},
      [](X t) {
        const Moments found = moments(t[0], {0, 1});
        return Tensors{found.mean, found.variance};
      },
      [](A a) { return Arrays{a[0].reduce({0, 1}, mean_of), a[0].reduce({0, 1}, variance_of)}; });
  rows.add(
      "batch_norm", {x, offset, scale, floats({7}, -1, 1), floats({7}, 0.25, 2)},
      [](X t) { return batch_norm(t[0], t[3], t[4], t[1], t[2]); },
      [](A a) { return standardized(a, a[3], a[4]); });
  rows.add(
      "batch_norm/training", {x, offset, scale},
      [](X t) { return layer_norm(t[0], {0, 1}, t[1], t[2]); },
      [](A a) { return standardized_over(a, {0, 1}); });
  rows.add(
      "layer_norm", {x, offset, scale}, [](X t) { return layer_norm(t[0], -1, t[1], t[2]); },
      [](A a) { return standardized_over(a, {2}); });
  rows.add(
      "rms_norm", {x, scale}, [](X t) { return rms_norm(t[0], -1, t[1]); },
      [](A a) {
        const Array squares = a[0].reduce({2}, squares_of);
        return Array::generate(
            a[0].shape, [&](I i) { return a[0][i] / std::sqrt(squares[i] / 7 + 1e-6) * a[1][i]; });
      });
  const Input v = given({2, 3}, {0.5, -1.25, 2, -3, 0.75, 1});
  rows.add(
      "normalize", {v}, [](X t) { return normalize(t[0]); },
      [](A a) { return divided_by_norm(a[0], 2); });
  rows.add(
      "normalize/order_1", {v}, [](X t) { return normalize(t[0], -1, 1); },
      [](A a) { return divided_by_norm(a[0], 1); });
  rows.add(
      "normalize/order_3", {v}, [](X t) { return normalize(t[0], -1, 3); },
      [](A a) { return divided_by_norm(a[0], 3); });
  rows.add(
      "normalize/maximum", {v}, [](X t) { return normalize(t[0], -1, HUGE_VAL); },
      [](A a) { return divided_by_norm(a[0], HUGE_VAL); });
}

/// The first `count` terms of the transform of `length` along axis 1, by its definition.
Arrays fourier_sums(const Array& real, const Array& imag, int64_t length, int64_t count,
                    bool inverse) {
  Arrays parts(2, Array::filled({real.shape[0], count}));
  const double scale = inverse ? 1 / static_cast<double>(length) : 1;
  for_each_index({real.shape[0], count, std::min(length, real.shape[1])}, [&](I i) {
    const double angle = (inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(i[1] * i[2]) /
                         static_cast<double>(length);
    const Index from = {i[0], i[2]}, to = {i[0], i[1]};
    parts[0][to] += scale * (real[from] * std::cos(angle) - imag[from] * std::sin(angle));
    parts[1][to] += scale * (real[from] * std::sin(angle) + imag[from] * std::cos(angle));
  });
  return parts;
}

Array inverse_of_half_spectrum(A a, int64_t length) {
  const auto mirrored = [length](const Array& half, double sign) {
    return Array::generate({half.shape[0], length}, [&](I i) {
      return 2 * i[1] <= length ? half[i] : sign * half[{i[0], length - i[1]}];
    });
  };
  return fourier_sums(mirrored(a[0], 1), mirrored(a[1], -1), length, length, true)[0];
}

Tensors parts_of(const ComplexPair& pair) { return {pair.real, pair.imag}; }

void add_transforms(Rows& rows) {
  const auto pair = [](int64_t length) {
    return std::vector{floats({2, length}), floats({2, length}, -1, 2)};
  };
  for (const int64_t length : {1, 7, 8}) {
    rows.add_multiple(
        "fft/" + std::to_string(length), pair(length),
        [](X t) { return parts_of(fft({t[0], t[1]})); },
        [](A a) { return fourier_sums(a[0], a[1], a[0].shape[1], a[0].shape[1], false); });
  }
  rows.add_multiple(
      "ifft", pair(6), [](X t) { return parts_of(ifft({t[0], t[1]})); },
      [](A a) { return fourier_sums(a[0], a[1], 6, 6, true); });
  for (const int64_t length : {7, 12}) {
    rows.add_multiple(
        "rfft/of_" + std::to_string(length), {floats({2, length})},
        [](X t) { return parts_of(rfft(t[0], 10)); },
        [](A a) { return fourier_sums(a[0], Array::filled({}), 10, 6, false); });
  }
  rows.add(
      "irfft", pair(5), [](X t) { return irfft({t[0], t[1]}); },
      [](A a) { return inverse_of_half_spectrum(a, 8); });
  rows.add(
      "irfft/odd", pair(5), [](X t) { return irfft({t[0], t[1]}, 7); },
      [](A a) { return inverse_of_half_spectrum(a, 7); });
}

}  // namespace

void add_reduction_rows(Rows& rows) {
  add_reductions(rows);
  add_softmaxes(rows);
  add_normalizations(rows);
  add_transforms(rows);
}

}  // namespace demitasse::op_tests
