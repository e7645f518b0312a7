// Handing out offsets within a block of memory that does not exist yet.
#pragma once

#include <cstdint>
#include <map>

namespace demitasse::cpu {

class RegionAllocator {
 public:
  /// The smallest gap that fits, aligned to a cache line.
  int64_t take(int64_t bytes);
  void give_back(int64_t offset, int64_t bytes);
  /// The size that the block must have.
  int64_t size() const { return size_; }

 private:
  /// Lengths by offset.
  std::map<int64_t, int64_t> gaps_;
  int64_t size_ = 0;
};

}  // namespace demitasse::cpu
