// Matrix products, and the contractions that reduce to them.
#include <algorithm>
#include <cctype>
#include <map>

#include "ops/attention_pattern.h"
#include "ops/empty.h"
#include "ops/support.h"

namespace demitasse::ops {
namespace {

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Types infer_matmul(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType &a = operands[0], &b = operands[1];
  const DType dtype = attributes.dtype();
  const bool gives = &op == &kByteMatmul ? a.dtype == DType::kInt8 && dtype == DType::kInt32
                                         : is_float(a.dtype) &&
                                               (dtype == a.dtype || dtype == compute_type(a.dtype));
  if (!gives || a.dtype != b.dtype) {
    fail<TypeError>(op.name, a, " times ", b, " cannot give ", dtype);
  }
  const size_t rank = a.shape.size();
  if (rank < 2 || b.shape.size() != rank || batch_of(a.shape) != batch_of(b.shape) ||
      a.shape.back() != b.shape[rank - 2]) {
    fail(op.name, a, " cannot be multiplied by ", b);
  }
  const Shape shape = with_matrix(batch_of(a.shape), a.shape[rank - 2], b.shape.back());
  check_shape(op.name, shape);
  return {{dtype, shape}};
}

Tensors matmul_gradient(const Backward& backward) {
  const Tensor &a = backward.inputs[0], &b = backward.inputs[1];
  Tensors gradients(2);
  if (backward.needs[0]) {
    const Tensors pair = in_common_type(backward.cotangent(), b);
    gradients[0] = matmul(pair[0], swapaxes(pair[1], -1, -2));
  }
  if (backward.needs[1]) {
    // A lone matrix on the right is usually a weight, whose master copy wants every bit.
    const Tensors pair = in_common_type(backward.cotangent(), a);
    gradients[1] = matmul(swapaxes(pair[1], -1, -2), pair[0],
                          b.rank() == 2 ? compute_type(b.dtype()) : pair[0].dtype());
  }
  return gradients;
}

/// float64 holds the sums of products of small integers exactly, and has fast kernels.
Tensors through_float64(const Tensors& operands, const Attributes& attributes) {
  const Tensor product = matmul(operands[0], operands[1], DType::kFloat64);
  return {cast(cast(product, DType::kInt64), attributes.dtype())};
}

/// The product of two stacks of matrices with one batch shape.
Tensor multiply_matrices(const Tensor& a, const Tensor& b, DType dtype) {
  if (a.size() == 0 || b.size() == 0) {
    return make_dependent_zeros({a, b}, with_matrix(batch_of(a.shape()), a.dim(-2), b.dim(-1)),
                                dtype);
  }
  const DType given = promote(a.dtype(), b.dtype());
  DType common = given;
  if (is_float(given) || is_float(dtype)) {
    if (!is_float(given) || dtype == DType::kFloat64) common = promote(given, dtype);
    // Sixteen bits would round counts.
    const auto counts = [](const Tensor& x) {
      return is_integer(x.dtype()) && size_of(x.dtype()) > 1;
    };
    if (counts(a) || counts(b)) common = compute_type(common);
  } else if (given == DType::kInt8 && size_of(dtype) <= 4 && dtype != DType::kBool) {
    return cast(
        ir::apply(kByteMatmul, {cast(a, given), cast(b, given)}, {{"dtype", DType::kInt32}}),
        dtype);
  } else if (size_of(given) <= 2) {
    return through_float64({a, b}, {{"dtype", dtype}})[0];
  } else {
    common = promote(given, dtype);
    const Tensor terms = expand_dims(cast(a, common), {-1}) * expand_dims(cast(b, common), {-3});
    return loose_cast(sum(terms, -2), dtype);
  }
  const DType stored = dtype == common ? common : compute_type(common);
  const Tensor product =
      ir::apply(kMatmul, {cast(a, common), cast(b, common)}, {{"dtype", stored}});
  return loose_cast(with_attention_recognised(product), dtype);
}

/// A letter, or a negative number for an axis under an ellipsis, counted from its end.
using Labels = std::vector<int64_t>;

bool has(const Labels& labels, int64_t label) {
  return std::find(labels.begin(), labels.end(), label) != labels.end();
}

int64_t position_of(const Labels& labels, int64_t label) {
  return std::find(labels.begin(), labels.end(), label) - labels.begin();
}

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A tensor with a label on each axis.
struct Term {
  Tensor tensor;
  Labels labels;

  Axes axes(const Labels& wanted) const {
    Axes result;
    for (const int64_t label : wanted) result.push_back(position_of(labels, label));
    return result;
  }
  Shape extents(const Labels& wanted) const { return permuted(tensor.shape(), axes(wanted)); }
  Tensor arranged(const Labels& order) const { return transpose(tensor, axes(order)); }

  /// Sums over one axis, without rounding.
  void sum_out(int64_t axis) {
    const DType dtype = tensor.dtype();
    tensor = tensor.dim(axis) == 1 ? squeeze(tensor, {axis})
                                   : sum(cast(tensor, compute_type(dtype)), axis);
    labels.erase(labels.begin() + axis);
  }

  void keep_only(const Labels& needed) {
    for (int64_t axis = tensor.rank() - 1; axis >= 0; --axis) {
      if (!has(needed, labels[axis])) sum_out(axis);
    }
  }

  /// Replaces the axes that share a label by their diagonal.
  void take_diagonals() {
    for (int64_t axis = tensor.rank() - 1; axis >= 0; --axis) {
      const int64_t first = position_of(labels, labels[axis]);
      if (first == axis) continue;
      const Shape shape = tensor.shape();
      if (shape[first] != shape[axis]) {
        fail("einsum", "axes ", first, " and ", axis, " of ", tensor.type(),
             " share a label but differ in extent");
      }
      tensor = where(positions_along(shape, first) == positions_along(shape, axis), tensor, false);
      sum_out(axis);
    }
  }
};

/// Multiplies two terms and sums over the labels that are not `needed`.
Term contract(Term a, Term b, const Labels& needed, DType dtype) {
  a.keep_only(joined(needed, b.labels));
  b.keep_only(joined(needed, a.labels));
  Labels batch, summed, rows, columns;
  for (const int64_t label : a.labels) {
    if (!has(b.labels, label)) rows.push_back(label);
    if (has(b.labels, label)) (has(needed, label) ? batch : summed).push_back(label);
  }
  for (const int64_t label : b.labels) {
    if (!has(a.labels, label)) columns.push_back(label);
  }
  // This order spares attention a transposed copy of its scores.
  if (!batch.empty() && has(rows, needed.back())) {
    std::swap(a, b);
    std::swap(rows, columns);
  }
  const Shape batch_shape = a.extents(batch);
  const int64_t depth = element_count(a.extents(summed));
  const Tensor left = reshape(a.arranged(joined(joined(batch, rows), summed)),
                              with_matrix(batch_shape, element_count(a.extents(rows)), depth));
  const Tensor right = reshape(b.arranged(joined(joined(batch, summed), columns)),
                               with_matrix(batch_shape, depth, element_count(b.extents(columns))));
  const DType wide = compute_type(promote(dtype, promote(left.dtype(), right.dtype())));
  const Tensor product = summed.empty() ? loose_cast(cast(left, wide) * cast(right, wide), dtype)
                                        : multiply_matrices(left, right, dtype);
  return {reshape(product, joined(joined(batch_shape, a.extents(rows)), b.extents(columns))),
          joined(joined(batch, rows), columns)};
}

class Equation {
 public:
  Equation(std::string_view subscripts, const Tensors& operands) : text_(subscripts) {
    std::string compact;
    for (const char character : subscripts) {
      if (character != ' ') compact += character;
    }
    const size_t arrow = compact.find("->");
    const std::string inputs = compact.substr(0, arrow) + ",";
    const auto count = std::count(inputs.begin(), inputs.end(), ',');
    if (count != std::ssize(operands))
      reject(concat("names ", count, " operands, not ", operands.size()));
    size_t start = 0;
    for (const Tensor& operand : operands) {
      const size_t comma = inputs.find(',', start);
      add_term(inputs.substr(start, comma - start), operand);
      start = comma + 1;
    }
    if (arrow == std::string::npos) {
      infer_result();
    } else {
      read_result(compact.substr(arrow + 2));
    }
    drop_broadcast_axes();
  }

  std::vector<Term> terms;
  Labels result;

 private:
  [[noreturn]] void reject(const std::string& reason) const {
    fail("einsum", "'", text_, "' ", reason);
  }

  Labels parse(const std::string& part, int64_t ellipsis_rank) const {
    const size_t ellipsis = part.find("...");
    Labels labels;
    for (size_t i = 0; i < part.size(); ++i) {
      if (i == ellipsis) {
        for (int64_t label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
        i += 2;
      } else if (std::isalpha(static_cast<unsigned char>(part[i])) != 0) {
        labels.push_back(part[i]);
      } else {
        reject(concat("has a stray '", part.substr(i, 1), "'"));
      }
    }
    return labels;
  }

  void add_term(const std::string& part, const Tensor& operand) {
    const int64_t spare = operand.rank() - std::ssize(parse(part, 0));
    Term term = {operand, parse(part, spare)};
    if (std::ssize(term.labels) != operand.rank()) {
      reject(concat("gives the labels '", part, "' to ", operand.type()));
    }
    ellipsis_rank_ = std::max(ellipsis_rank_, spare);
    for (int64_t axis = 0; axis < operand.rank(); ++axis) {
      Use& use = uses_[term.labels[axis]];
      const int64_t extent = operand.dim(axis);
      if (extent != 1 && use.extent != 1 && extent != use.extent) {
        reject(concat("needs axis ", axis, " of ", operand.type(), " to have extent ", use.extent));
      }
      if (extent != 1) use.extent = extent;
      ++use.count;
    }
    term.take_diagonals();
    terms.push_back(std::move(term));
  }

  void infer_result() {
    for (const auto& [label, use] : uses_) {
      if (label < 0 || use.count == 1) result.push_back(label);
    }
  }

  void read_result(const std::string& part) {
    result = parse(part, ellipsis_rank_);
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      if (!uses_.contains(result[i])) reject("has a label in its result that no operand has");
      if (position_of(result, result[i]) != i) reject("repeats a label in its result");
    }
  }

  void drop_broadcast_axes() {
    for (Term& term : terms) {
      for (int64_t axis = term.tensor.rank() - 1; axis >= 0; --axis) {
        if (term.tensor.dim(axis) != uses_[term.labels[axis]].extent) term.sum_out(axis);
      }
    }
  }

  struct Use {
    int64_t extent = 1;
    int count = 0;
  };

  std::string_view text_;
  std::map<int64_t, Use> uses_;
  int64_t ellipsis_rank_ = 0;
};

/// The batch axes, then rows, columns and depth.
WorkAxes matmul_axes(const Types& operands, const Shape& result, const Attributes& /*attributes*/) {
  const int64_t columns = std::ssize(result) - 1, rows = columns - 1;
  WorkAxes axes = ir::aligned_axes(operands, result, {});
  axes[rows].operands[1] = axes[columns].operands[0] = kAbsent;
  axes.push_back({AxisKind::kReduced, {columns, rows}});
  return axes;
}

const StoredForm kMatmulForm = {2, {kTypeField}};

}  // namespace

const Op kMatmul("matmul", OpKind::kOther, infer_matmul, matmul_gradient,
                 {.axes = matmul_axes, .stored = &kMatmulForm});
const Op kByteMatmul("byte_matmul", OpKind::kOther, infer_matmul, ir::no_gradient,
                     {.decompose = through_float64, .axes = matmul_axes, .stored = &kMatmulForm});

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor matmul(const Tensor& a, const Tensor& b, std::optional<DType> dtype) {
  if (a.rank() == 0 || b.rank() == 0) {
    fail("matmul", "it is not defined for scalars (operands ", a.type(), " and ", b.type(), ")");
  }
  const int64_t depth = b.dim(b.rank() == 1 ? 0 : -2);
  if (a.dim(-1) != depth) {
    fail("matmul", "the left operand has ", a.dim(-1), " columns but the right has ", depth,
         " rows (operands ", a.type(), " and ", b.type(), ")");
  }
  if (b.rank() == 1) return squeeze(matmul(a, expand_dims(b, {1}), dtype), {-1});
  if (a.rank() == 1) return squeeze(matmul(expand_dims(a, {0}), b, dtype), {-2});

  const DType result = dtype.value_or(promote(a.dtype(), b.dtype()));
  const Shape batch = broadcast_shapes("matmul", batch_of(a.shape()), batch_of(b.shape()));
  const int64_t rows = a.dim(-2), columns = b.dim(-1);
  if (element_count(batch_of(b.shape())) == 1) {
    // One tall product, so that the gradient of `b` is one product too.
    const Tensor tall = reshape(a, {element_count(batch) * rows, depth});
    return reshape(multiply_matrices(tall, reshape(b, {depth, columns}), result),
                   with_matrix(batch, rows, columns));
  }
  return multiply_matrices(broadcast_to(a, with_matrix(batch, rows, depth)),
                           broadcast_to(b, with_matrix(batch, depth, columns)), result);
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& a_axes, const Axes& b_axes,
                 std::optional<DType> dtype) {
  normalize_axes("tensordot", a_axes, a.rank());
  normalize_axes("tensordot", b_axes, b.rank());
  Term left = {a, all_axes(a.rank())}, right = {b, all_axes(b.rank())};
  for (int64_t& label : right.labels) label += a.rank();
  bool matched = a_axes.size() == b_axes.size();
  for (size_t i = 0; matched && i < a_axes.size(); ++i) {
    matched = a.dim(a_axes[i]) == b.dim(b_axes[i]);
    right.labels[normalize_axis("tensordot", b_axes[i], b.rank())] =
        normalize_axis("tensordot", a_axes[i], a.rank());
  }
  if (!matched) {
    fail("tensordot", "axes ", a_axes, " of ", a.type(), " do not match axes ", b_axes, " of ",
         b.type());
  }
  Labels kept;
  for (const int64_t label : joined(left.labels, right.labels)) {
    if (has(left.labels, label) != has(right.labels, label)) kept.push_back(label);
  }
  return contract(left, right, kept, dtype.value_or(result_type({a, b}))).tensor;
}

Tensor einsum(std::string_view subscripts, const Tensors& operands, std::optional<DType> dtype) {
  const Equation equation(subscripts, operands);
  const DType result = dtype.value_or(result_type(operands));
  const DType wide = compute_type(promote(result, result_type(operands)));
  const std::vector<Term>& terms = equation.terms;
  Term product = terms[0];
  for (size_t next = 1; next < terms.size(); ++next) {
    Labels needed;
    for (size_t later = next + 1; later < terms.size(); ++later) {
      needed = joined(needed, terms[later].labels);
    }
    product = contract(product, terms[next], joined(needed, equation.result),
                       next + 1 == terms.size() ? result : wide);
  }
  product.keep_only(equation.result);
  return loose_cast(product.arranged(equation.result), result);
}

}  // namespace demitasse
