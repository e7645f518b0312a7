// Half-open ranges of indices.
#pragma once

#include <cstdint>

namespace demitasse {

struct Range {
  int64_t begin;
  int64_t end;
};

/// The `index`th of `pieces` nearly equal pieces of [0, count).
constexpr Range piece_of(int64_t count, int64_t pieces, int64_t index) {
  return {count * index / pieces, count * (index + 1) / pieces};
}

}  // namespace demitasse
