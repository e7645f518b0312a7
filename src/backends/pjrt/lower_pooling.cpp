#include <cmath>

#include "backends/pjrt/lowering.h"
#include "ops/support.h"

namespace demitasse::pjrt {
namespace {

/// A window over all axes, those of the batch and the channels too.
struct Window {
  explicit Window(const ir::Attributes& attributes)
      : size(around(attributes.integers("window"), 1)),
        strides(around(attributes.integers("strides"), 1)),
        low(around(attributes.integers("pad_low"), 0)),
        high(around(attributes.integers("pad_high"), 0)) {}

  static Shape around(Shape spatial, int64_t others) {
    spatial.insert(spatial.begin(), others);
    spatial.push_back(others);
    return spatial;
  }

  std::string text() const {
    return concat("window_dimensions = ", mlir_array(size),
                  ", window_strides = ", mlir_array(strides),
                  ", padding = ", mlir_padding(low, high));
  }

  Value reduce(Lowering& b, std::string_view op, const Value& x, double identity,
               const Shape& result) const {
    const Value start = b.full(identity, {x.dtype(), {}});
    return b.apply("reduce_window", {x, start}, {x.dtype(), result}, text(),
                   {b.combiner(op, x.dtype())});
  }

  /// Divides each window's value by how many elements of `input` it covers.
  Value per_element(Lowering& b, const Value& y, const Shape& input) const {
    Value count = b.full(1, y.type);
    for (int64_t axis = 1; axis + 1 < std::ssize(size); ++axis) {
      const auto number = [&](int64_t value) {
        return b.full(static_cast<double>(value), {DType::kInt32, y.shape()});
      };
      const Value start = b.map(
          "subtract",
          {b.map("multiply", {b.iota({DType::kInt32, y.shape()}, axis), number(strides[axis])}),
           number(low[axis])});
      const Value end =
          b.map("minimum", {b.map("add", {start, number(size[axis])}), number(input[axis])});
      const Value covered = b.map("subtract", {end, b.map("maximum", {start, number(0)})});
      count = b.map("multiply", {count, b.convert(covered, y.dtype())});
    }
    return b.map("divide", {y, count});
  }

  bool overlaps() const {
    for (size_t axis = 0; axis < size.size(); ++axis) {
      if (size[axis] > strides[axis]) return true;
    }
    return false;
  }

  Shape size;
  Shape strides;
  Shape low;
  Shape high;
};

Value widened(Lowering& b, const Value& x) { return b.convert(x, compute_type(x.dtype())); }

/// Whether the earlier of two elements of a window stays its first maximum.
Value keeps(Lowering& b, const Value& earlier, const Value& later) {
  return b.map("or", {b.compare(earlier, "GE", later), b.compare(earlier, "NE", earlier)});
}

/// For each window of `x`, the element of `values` at its first maximum.
Value at_maxima(Lowering& b, const Window& window, const Value& x, const Value& values,
                const Shape& result) {
  const Shape none(result.size(), 0);
  const auto padded = [&](const Value& y) {
    return b.pad(y, b.full(0, {y.dtype(), {}}), window.low, window.high, none);
  };
  const Value keys = padded(x), candidates = padded(values),
              real = padded(b.full(1, {DType::kBool, x.shape()}));
  Value best = b.full(0, {x.dtype(), result}), chosen = b.full(0, {values.dtype(), result});
  Value seen = b.full(0, {DType::kBool, result});
  const Strides steps = dense_strides(window.size);
  for (int64_t tap = 0; tap < element_count(window.size); ++tap) {
    Shape starts = none;
    for (size_t axis = 0; axis < starts.size(); ++axis)
      starts[axis] = tap / steps[axis] % window.size[axis];
    const auto at_tap = [&](const Value& y) { return b.slice(y, starts, window.strides, result); };
    const Value key = at_tap(keys), is_real = at_tap(real);
    const Value wins =
        b.map("and", {is_real, b.map("not", {b.map("and", {seen, keeps(b, best, key)})})});
    best = b.select(wins, key, best);
    chosen = b.select(wins, at_tap(candidates), chosen);
    seen = b.map("or", {seen, is_real});
  }
  return chosen;
}

const LoweringRule kMaxPool("max_pool", [](Lowering& b, const Site& site) {
  return Values{Window(site.attributes)
                    .reduce(b, "maximum", site.operands[0], -HUGE_VAL, site.results[0].shape)};
});

const LoweringRule kMaxPoolGrad("max_pool_grad", [](Lowering& b, const Site& site) {
  const Window window(site.attributes);
  Value x = site.operands[0], dy = site.operands[1];
  if (window.overlaps()) {
    x = widened(b, x);
    dy = widened(b, dy);
  }
  const TensorType element = {x.dtype(), {}};
  const Value zero = b.full(0, element);
  // With more than one comparison here, XLA's partitioner would gather the whole batch.
  x = b.select(b.compare(x, "NE", x), b.full(HUGE_VAL, x.type), x);
  const std::string select = b.region({element, element}, [&](const Values& pair) {
    return Values{b.compare(pair[0], "GE", pair[1])};
  });
  const Value dx = b.apply("select_and_scatter", {x, dy, zero}, x.type, window.text(),
                           {select, b.combiner("add", x.dtype())});
  return Values{b.convert(dx, site.results[0].dtype)};
});

const LoweringRule kMaxPoolSelect("max_pool_select", [](Lowering& b, const Site& site) {
  return Values{at_maxima(b, Window(site.attributes), site.operands[0], site.operands[1],
                          site.results[0].shape)};
});

const LoweringRule kAveragePool("average_pool", [](Lowering& b, const Site& site) {
  const Window window(site.attributes);
  const Value& x = site.operands[0];
  const Value sums = window.reduce(b, "add", widened(b, x), 0, site.results[0].shape);
  return Values{b.convert(window.per_element(b, sums, x.shape()), x.dtype())};
});

const LoweringRule kAveragePoolGrad("average_pool_grad", [](Lowering& b, const Site& site) {
  Window window(site.attributes);
  const TensorType& result = site.results[0];
  const Value shares = window.per_element(b, widened(b, site.operands[0]), result.shape);
  // Spread out by the strides, the shares are summed by a window that moves in steps of one.
  const size_t rank = result.shape.size();
  Shape low(rank), high(rank), interior(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    low[axis] = window.size[axis] - 1 - window.low[axis];
    high[axis] = result.shape[axis] + window.low[axis] -
                 (shares.shape()[axis] - 1) * window.strides[axis] - 1;
    interior[axis] = window.strides[axis] - 1;
  }
  const Value spread = b.pad(shares, b.full(0, {shares.dtype(), {}}), low, high, interior);
  window.strides.assign(rank, 1);
  window.low = window.high = Shape(rank, 0);
  return Values{b.convert(window.reduce(b, "add", spread, 0, result.shape), result.dtype)};
});

}  // namespace
}  // namespace demitasse::pjrt
