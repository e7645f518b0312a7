// Resampling, one axis at a time. `resize` works out its weights in float64 on the host.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/empty.h"
#include "ops/support.h"

namespace demitasse {

using namespace ops;

namespace {

/// With more samples than this under the filter, a matrix product is faster than gathers.
constexpr int64_t kMaxGathers = 4;

/// float32 holds every half-integer below this.
constexpr int64_t kMaxFloatIndex = 1 << 23;

double radius_of(Interpolation interpolation) {
  switch (interpolation) {
    case Interpolation::kCubic:
      return 2;
    case Interpolation::kLanczos3:
      return 3;
    case Interpolation::kLanczos5:
      return 5;
    default:
      return 1;
  }
}

double filter_at(Interpolation interpolation, double distance) {
  const double radius = radius_of(interpolation);
  if (distance >= radius) return 0;
  if (interpolation == Interpolation::kLinear) return 1 - distance;
  if (interpolation == Interpolation::kCubic) {
    // Keys's cubic with a = -1/2.
    return distance < 1 ? (1.5 * distance - 2.5) * distance * distance + 1
                        : ((2.5 - 0.5 * distance) * distance - 4) * distance + 2;
  }
  const double angle = std::numbers::pi * distance;
  return angle < 1e-8 ? 1 : radius * std::sin(angle) * std::sin(angle / radius) / (angle * angle);
}

/// `filter_at`, for distances that are known only when the program runs.
Tensor filter_of(Interpolation interpolation, const Tensor& distance) {
  const double radius = radius_of(interpolation);
  Tensor weight = 1 - distance;
  if (interpolation == Interpolation::kCubic) {
    weight = where(distance < 1, (1.5 * distance - 2.5) * distance * distance + 1,
                   ((2.5 - 0.5 * distance) * distance - 4) * distance + 2);
  } else if (interpolation != Interpolation::kLinear) {
    const Tensor angle = maximum(std::numbers::pi * distance, 1e-4);
    weight = radius * sin(angle) * sin(angle / radius) / square(angle);
  }
  return where(distance < radius, weight, 0);
}

/// Result i is the sum over taps t of weights[t][i] times the sample at sources[t][i].
struct Taps {
  Taps(int64_t from, int64_t to, Interpolation interpolation, bool antialias) {
    const double spacing = static_cast<double>(from) / static_cast<double>(to);
    const double stretch = antialias ? std::max(spacing, 1.0) : 1;
    const double reach = radius_of(interpolation) * stretch;
    const int64_t count = std::min(static_cast<int64_t>(std::ceil(2 * reach)), from);
    sources.assign(count, std::vector<int64_t>(to));
    weights.assign(count, std::vector<double>(to));
    for (int64_t i = 0; i < to; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * spacing - 0.5;
      const int64_t first = std::clamp<int64_t>(
          static_cast<int64_t>(std::floor(centre - reach)) + 1, 0, from - count);
      double total = 0;
      for (int64_t tap = 0; tap < count; ++tap) {
        sources[tap][i] = first + tap;
        weights[tap][i] =
            filter_at(interpolation, std::abs(centre - static_cast<double>(first + tap)) / stretch);
        total += weights[tap][i];
      }
      for (std::vector<double>& tap : weights) tap[i] /= total;
    }
  }

  std::vector<std::vector<int64_t>> sources;
  std::vector<std::vector<double>> weights;
};

Tensor take_sources(const Tensor& x, const std::vector<int64_t>& sources, int64_t axis) {
  return take(x, Tensor::from_data(sources.data(), {std::ssize(sources)}, DType::kInt64), axis);
}

Tensor pick_nearest(const Tensor& x, int64_t axis, int64_t to) {
  const int64_t from = x.dim(axis);
  if (to % from == 0) return repeat(x, to / from, axis);
  std::vector<int64_t> sources(to);
  // A centre on the border between two pixels goes where float32 rounds it, as in TensorFlow.
  const float spacing = static_cast<float>(from) / static_cast<float>(to);
  for (int64_t i = 0; i < to; ++i) {
    const float centre = (static_cast<float>(i) + 0.5F) * spacing;
    sources[i] = from < kMaxFloatIndex && to < kMaxFloatIndex
                     ? std::min(static_cast<int64_t>(centre), from - 1)
                     : (2 * i + 1) * from / (2 * to);
  }
  return take_sources(x, sources, axis);
}

Tensor filter_axis(const Tensor& x, int64_t axis, int64_t to, const Taps& taps) {
  const int64_t from = x.dim(axis), count = std::ssize(taps.sources);
  if (count <= kMaxGathers) {
    const Shape along = with_extent(Shape(x.rank(), 1), axis, to);
    Tensor total;
    for (int64_t tap = 0; tap < count; ++tap) {
      const Tensor term = take_sources(x, taps.sources[tap], axis) *
                          Tensor::from_values(taps.weights[tap], along, x.dtype());
      total = tap == 0 ? term : total + term;
    }
    return total;
  }
  std::vector<double> matrix(from * to);
  for (int64_t tap = 0; tap < count; ++tap) {
    for (int64_t i = 0; i < to; ++i) matrix[taps.sources[tap][i] * to + i] = taps.weights[tap][i];
  }
  const Tensor weights = Tensor::from_values(matrix, {from, to}, x.dtype());
  return moveaxis(matmul(moveaxis(x, axis, -1), weights), -1, axis);
}

}  // namespace

Tensor resize(const Tensor& x, const Shape& shape, Interpolation interpolation, bool antialias) {
  check_shape("resize", shape);
  if (std::ssize(shape) != x.rank()) {
    fail("resize", "the shape ", shape, " does not have an entry for each axis of ", x.type());
  }
  const bool nearest = interpolation == Interpolation::kNearest;
  const DType dtype = nearest ? x.dtype() : float_type(x.dtype());
  if (element_count(shape) == 0) return make_dependent_zeros({x}, shape, dtype);
  if (x.size() == 0) fail("resize", x.type(), " has no samples to fill the shape ", shape, " with");
  Tensor y = nearest ? x : widen(x);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t from = x.dim(axis), to = shape[axis];
    if (from == to) continue;
    y = nearest ? pick_nearest(y, axis, to)
                : filter_axis(y, axis, to, Taps(from, to, interpolation, antialias));
  }
  return loose_cast(y, dtype);
}

Tensor scale_and_translate(const Tensor& x, int64_t axis, int64_t extent, const Tensor& scale,
                           const Tensor& translation, Interpolation interpolation, bool antialias) {
  constexpr std::string_view kName = "scale_and_translate";
  axis = resolve_axes(kName, axis, x.rank()).front();
  if (interpolation == Interpolation::kNearest) fail(kName, "it has no nearest-neighbour filter");
  check_broadcasts(kName, "scale", scale, {1});
  check_broadcasts(kName, "translation", translation, {1});
  const Tensor wide = widen(x);
  const DType dtype = wide.dtype();
  const int64_t from = x.dim(axis);
  const Tensor spacing = reciprocal(cast(scale, dtype));
  const Tensor centres = (iota({1, extent}, 1, dtype) + 0.5 - cast(translation, dtype)) * spacing;
  const Tensor distances = abs(centres - 0.5 - iota({from, 1}, 0, dtype));
  const Tensor weights =
      filter_of(interpolation, antialias ? distances / maximum(spacing, 1) : distances);
  const Tensor total = sum(weights, 0, true);
  const Tensor is_inside = (centres >= 0) & (centres <= from) & (abs(total) > 1e-4);
  const Tensor matrix = where(is_inside, weights / where(is_inside, total, 1), 0);
  return round_like(moveaxis(matmul(moveaxis(wide, axis, -1), matrix), -1, axis), x);
}

}  // namespace demitasse
