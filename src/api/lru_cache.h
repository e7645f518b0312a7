// Compiled code by key, without the least recently used beyond a fixed total weight.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "backends/cpu/executable.h"

namespace demitasse::api {

/// Guards every cache. It is not held across a fork.
std::mutex& cache_mutex();

/// What code compiled for these argument types is found by.
std::string key_for(const Tensors& arguments, const kernels::Target& target);

template <typename Value>
class LruCache {
 public:
  using Weigh = size_t (*)(const Value& value);

  explicit LruCache(
      size_t capacity, Weigh weigh = [](const Value&) { return size_t{1}; })
      : capacity_(capacity), weigh_(weigh) {}

  /// No lock is held while `make` runs, so it may use the cache too.
  template <typename Make>
  std::shared_ptr<const Value> get(const std::string& key, const Make& make) {
    {
      const std::scoped_lock lock(cache_mutex());
      if (const auto found = positions_.find(key); found != positions_.end()) {
        entries_.splice(entries_.begin(), entries_, found->second);
        return entries_.front().value;
      }
    }
    std::shared_ptr<const Value> value = make();
    const std::scoped_lock lock(cache_mutex());
    if (positions_.contains(key)) return value;
    entries_.push_front({key, value, weigh_(*value)});
    positions_[key] = entries_.begin();
    weight_ += entries_.front().weight;
    while (weight_ > capacity_ && entries_.size() > 1) {
      weight_ -= entries_.back().weight;
      positions_.erase(entries_.back().key);
      entries_.pop_back();
    }
    return value;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    size_t weight;
  };
  using Entries = std::list<Entry>;

  size_t capacity_;
  Weigh weigh_;
  size_t weight_ = 0;
  Entries entries_;
  std::unordered_map<std::string, typename Entries::iterator> positions_;
};

}  // namespace demitasse::api
