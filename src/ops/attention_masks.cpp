#include "ops/attention_masks.h"

#include <algorithm>

namespace demitasse::ops {
namespace {

using ir::Call;

/// Masks are shallow. This keeps the search short in a graph that only resembles one.
constexpr int kDeepestMask = 16;
/// float32 holds positions up to this exactly.
constexpr int64_t kMaxExactKeys = 1 << 24;

bool is_same_for_all_keys(const Tensor& x) { return x.rank() == 0 || x.dim(-1) == 1; }

bool keeps_key_axis(const Call& call, const Tensor& result) {
  const bool is_view = call.op == &kBroadcast || call.op == &kReshape;
  return is_view && (call.op == &kBroadcast ||
                     (call.operands[0].rank() > 0 && call.operands[0].dim(-1) == result.dim(-1)));
}

/// A part of what a view's operand is, as a part of what its result is.
Tensor through_view(const Tensor& part, const Call& view, const Tensor& result) {
  if (!part.defined() || view.op == &kBroadcast) return part;
  return reshaped_along(part, view.operands[0].shape(), result.shape());
}

bool holds_only_ones(const Tensor& x) {
  const std::optional<Call> widened = ir::producer(x, kCast);
  return uniform_value(widened ? widened->operands[0] : x) == 1;
}

/// base + slope * the key's position
struct Line {
  Tensor base;
  int64_t slope;
};

Line operator-(const Line& line) { return {-line.base, -line.slope}; }
Line operator+(const Line& a, const Line& b) { return {a.base + b.base, a.slope + b.slope}; }

std::optional<Line> line_of(const Tensor& x, int depth) {
  const DType dtype = x.dtype();
  if (size_of(dtype) < 4 || is_unsigned(dtype)) return std::nullopt;
  if (is_same_for_all_keys(x)) return Line{x, 0};
  const std::optional<Call> call = ir::producer(x);
  if (!call || depth == kDeepestMask) return std::nullopt;
  const int64_t last = x.rank() - 1;
  if (call->op == &kIota) {
    const Strides& strides = call->attributes.integers("strides");
    return Line{strided_iota(with_extent(x.shape(), last, 1), strides, dtype), strides.back()};
  }
  if (call->op == &kCumsum && !call->attributes.flag("reverse") &&
      holds_only_ones(call->operands[0])) {
    const int64_t axis = call->attributes.integer("axis");
    if (axis == last) return Line{scalar(1, dtype), 1};
    return Line{positions_along(x.shape(), axis, dtype) + 1, 0};
  }
  const bool adds = call->op == &kAdd || call->op == &kSubtract;
  const bool converts = call->op == &kCast && is_integer(call->operands[0].dtype());
  if (!adds && !converts && call->op != &kNegative && !keeps_key_axis(*call, x))
    return std::nullopt;
  const std::optional<Line> first = line_of(call->operands[0], depth + 1);
  if (!first) return std::nullopt;
  if (converts) return Line{cast(first->base, dtype), first->slope};
  if (call->op == &kNegative) return -*first;
  if (!adds) return Line{through_view(first->base, *call, x), first->slope};
  const std::optional<Line> second = line_of(call->operands[1], depth + 1);
  if (!second) return std::nullopt;
  return *first + (call->op == &kAdd ? *second : -*second);
}

class MaskReader {
 public:
  explicit MaskReader(int64_t keys) : keys_(keys) {}

  /// What makes an element true: being more than `above`, which lies in [0, 1), or else not zero.
  struct Test {
    bool wanted;
    std::optional<double> above = std::nullopt;
  };

  Sight read(const Tensor& x, const Test& test, int depth) const {
    const std::optional<Call> call = ir::producer(x);
    if (call && depth < kDeepestMask && !is_same_for_all_keys(x)) {
      if (std::optional<Sight> sight = read_call(*call, x, test, depth + 1)) return *sight;
    }
    const Tensor truth = test.above ? x > *test.above : cast(x, DType::kBool);
    const Tensor seen = test.wanted ? truth : ~truth;
    return is_same_for_all_keys(x) ? Sight{.end = where(seen, keys_, 0)} : Sight{.mask = seen};
  }

 private:
  static bool is_conjunction(const Call& call) {
    return call.op == &kMultiply || call.op->name == "minimum" || call.op->name == "bitwise_and";
  }

  /// Whether it holds only zeros and ones.
  static bool is_flag(const Tensor& x, int depth) {
    if (x.dtype() == DType::kBool || holds_only_ones(x) || uniform_value(x) == 0) return true;
    const std::optional<Call> call = ir::producer(x);
    if (!call || depth >= kDeepestMask) return false;
    const bool keeps = call->op == &kCast || call->op == &kSelect || is_conjunction(*call) ||
                       call->op->kind == OpKind::kView;
    return keeps && std::ranges::all_of(call->operands, [&](const Tensor& operand) {
             return is_flag(operand, depth + 1);
           });
  }

  std::optional<Sight> read_call(const Call& call, const Tensor& x, const Test& test,
                                 int depth) const {
    const Tensors& in = call.operands;
    const std::string_view name = call.op->name;
    const auto read_both = [&] { return both(read(in[0], test, depth), read(in[1], test, depth)); };
    if (keeps_key_axis(call, x)) {
      const auto& [first, end, mask] = read(in[0], test, depth);
      return Sight{through_view(first, call, x), through_view(end, call, x),
                   through_view(mask, call, x)};
    }
    if (name == "minimum" && test.wanted && test.above) return read_both();
    if (!is_flag(x, depth)) return std::nullopt;
    if (call.op == &kCast) return read(in[0], {test.wanted}, depth);
    if (test.wanted ? is_conjunction(call) : name == "bitwise_or") return read_both();
    if (call.op == &kSelect && test.wanted && uniform_value(in[2]) == 0) return read_both();
    if (name == "less" || name == "less_equal") return read_comparison(call, test.wanted, depth);
    const bool differs = name == "not_equal" || name == "bitwise_xor";
    if (!differs && name != "equal") return std::nullopt;
    const bool with_zero = uniform_value(in[1]) == 0;
    if (with_zero || (uniform_value(in[1]) == 1 && is_flag(in[0], depth))) {
      return read(in[0], {test.wanted == (differs == with_zero)}, depth);
    }
    return std::nullopt;
  }

  std::optional<Sight> read_comparison(const Call& call, bool wanted, int depth) const {
    const Tensor &lower = call.operands[wanted ? 0 : 1], &upper = call.operands[wanted ? 1 : 0];
    const bool strict = (call.op->name == "less") == wanted;
    const std::optional<Call> inner = ir::producer(lower);
    const bool is_distance = inner && inner->op->name == "abs";
    const std::optional<Line> low = line_of(is_distance ? inner->operands[0] : lower, depth);
    const std::optional<Line> high = line_of(upper, depth);
    if (low && high && keys_ <= kMaxExactKeys) {
      const std::optional<Sight> near = below_zero(*low + -*high, strict);
      const std::optional<Sight> far = is_distance ? below_zero(-*low + -*high, strict) : Sight();
      if (near && far) return both(*near, *far);
    }
    const std::optional<double> bound = uniform_value(call.operands[0]);
    if (call.op->name != "less" || !bound || !(*bound >= 0 && *bound < 1)) return std::nullopt;
    return read(call.operands[1], {wanted, bound}, depth);
  }

  std::optional<Sight> below_zero(const Line& line, bool strict) const {
    if (std::abs(line.slope) != 1) return std::nullopt;
    const bool ends = line.slope == 1;
    // Clipped first, so that the step to the next key cannot overflow.
    const Tensor crossing = clip(ends ? -line.base : line.base, -1, keys_);
    const Tensor bound = cast(ends == strict ? ceil(crossing) : floor(crossing) + 1, DType::kInt32);
    return ends ? Sight{.end = bound} : Sight{.first = bound};
  }

  int64_t keys_;
};

}  // namespace

Sight both(const Sight& a, const Sight& b) {
  const auto merged = [](const Tensor& x, const Tensor& y,
                         Tensor (*merge)(const Tensor&, const Tensor&)) {
    return !x.defined() ? y : !y.defined() ? x : merge(x, y);
  };
  return {merged(a.first, b.first, maximum), merged(a.end, b.end, minimum),
          merged(a.mask, b.mask, bitwise_and)};
}

Sight sight_of(const Tensor& condition, bool wanted, int64_t keys) {
  return MaskReader(keys).read(condition, {wanted}, 0);
}

Tensor reshaped_along(const Tensor& x, const Shape& from, const Shape& to) {
  Shape own = x.shape();
  own.insert(own.begin(), from.size() - own.size(), 1);
  Shape spread = own, result(to.size(), 1);
  result.back() = own.back();
  // Runs of axes, as short as can be, that hold the same elements in both shapes.
  for (size_t i = 0, j = 0; i + 1 < from.size();) {
    const size_t first_source = i, first_target = j;
    bool varies = false;
    int64_t sources = 1, targets = 1;
    do {
      if (sources > targets) {
        targets *= to[j++];
      } else {
        varies = varies || own[i] > 1;
        sources *= from[i++];
      }
    } while (sources != targets);
    for (size_t axis = first_source; varies && axis < i; ++axis) spread[axis] = from[axis];
    for (size_t axis = first_target; varies && axis < j; ++axis) result[axis] = to[axis];
  }
  return reshape(broadcast_to(reshape(x, own), spread), result);
}

}  // namespace demitasse::ops
