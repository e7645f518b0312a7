// What the two passes of attention share: reading one head's operands, and multiplying tiles.
#pragma once

#include <span>

#include "backends/cpu/kernels/attention/attention.h"
#include "backends/cpu/kernels/attention/score_rows.h"
#include "backends/cpu/kernels/gemm/product_table.h"
#include "backends/cpu/threading/threads.h"
#include "base/shape.h"

namespace demitasse::kernels {

/// Hands out the parts of a thread's scratch memory. Over null, it only measures them.
class ScratchParts {
 public:
  explicit ScratchParts(std::byte* memory) : memory_(memory) {}

  FloatRows floats(int64_t rows, int64_t columns);
  QueryRow* query_rows(int64_t count);
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* take(int64_t bytes);

  std::byte* memory_;
  int64_t bytes_ = 0;
};

/// A *head* is one set of keys in one sample. Its *rows* are its queries in order, each once for
/// every member of its group, so that neighbours see nearly the same keys.
class Heads {
 public:
  Heads(Isa isa, const Attention& attention);

  const Attention& shape() const { return attention_; }
  const ScoreTable& routines() const { return routines_; }
  int64_t count() const { return attention_.batch * attention_.heads; }
  int64_t rows() const { return attention_.group * attention_.queries; }
  /// About how many vector instructions one product with the scores takes.
  double product_cost() const;

  /// Describes the `range` of a head's rows. Each reaches the keys that it may see.
  void describe_rows(const Arguments& arguments, int64_t head, Range range, QueryRow* rows) const;
  /// Makes the row reach all keys, if its largest score leaves the hidden ones any weight.
  bool widen_reach(const ScoreSettings& settings, QueryRow& row) const;
  /// A weight of zero times a NaN or an infinity is NaN. So if the head's keys or values hold one,
  /// this makes the rows reach all keys. `buffer` has room for `buffer_rows` of them.
  void widen_for_non_finite(const Arguments& arguments, AttentionInput input, int64_t head,
                            std::span<QueryRow> rows, FloatRows buffer, int32_t buffer_rows) const;
  /// The part of `keys` that has any weight for the rows. It starts at a whole vector.
  KeyRange reached(std::span<const QueryRow> rows, KeyRange keys) const;

  /// Widens rows of the query or of the cotangent, and multiplies them by `factor`.
  void read_rows(const Arguments& arguments, AttentionInput input, int64_t head, Range range,
                 float factor, FloatRows to) const;
  /// Widens keys or values, into rows or into columns.
  void read_keys(const Arguments& arguments, AttentionInput input, int64_t head, KeyRange keys,
                 bool transposed, FloatRows to) const;

  struct Extents {
    int64_t rows;
    int64_t columns;
    int64_t depth;
  };
  enum class Product : uint8_t { kAssign, kAdd, kAddTransposed };
  /// c = a b, c += a b, or c += transpose(a) b
  void multiply(Product kind, FloatRows a, FloatRows b, FloatRows c, Extents extents) const;

  template <typename T>
  const T* row_of(const Arguments& arguments, AttentionInput input, int64_t head,
                  int64_t row) const {
    return reinterpret_cast<const T*>(
        address(arguments, input, head, row % attention_.group, row / attention_.group));
  }

 private:
  const std::byte* address(const Arguments& arguments, AttentionInput input, int64_t head,
                           int64_t member, int64_t position) const;
  int64_t width_of(AttentionInput input) const;
  bool hides_keys(const QueryRow& row) const;
  void reach_all_keys(QueryRow& row) const;

  Attention attention_;
  const ScoreTable& routines_;
  TileKernel tile_;
  std::array<Repackers, kAttentionInputs> repackers_ = {};
};

inline bool is_empty(KeyRange keys) { return keys.begin >= keys.end; }

}  // namespace demitasse::kernels
