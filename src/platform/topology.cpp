#include "platform/topology.h"

#include <algorithm>
#include <fstream>
#include <iterator>

namespace demitasse {
namespace {

/// For a system that describes no caches.
constexpr size_t kUsualL2Bytes = size_t{1} << 20;
/// A virtual machine is told of the whole last cache, but not of its neighbours.
constexpr size_t kMaxSharedBytes = size_t{4} << 20;

/// Reads a list such as "0-3,8".
std::vector<int> list_in(const std::string& path) {
  std::vector<int> numbers;
  std::ifstream file(path);
  for (int first = 0; file >> first; file.ignore()) {
    int last = first;
    if (file.peek() == '-') file.ignore() >> last;
    for (int number = first; number <= last; ++number) numbers.push_back(number);
  }
  return numbers;
}

/// Zero if there is no such cache.
size_t cache_share(const std::string& folder, int level) {
  for (int index = 0;; ++index) {
    const std::string cache = folder + "/cpu/cpu0/cache/index" + std::to_string(index);
    int found = 0;
    if (!(std::ifstream(cache + "/level") >> found)) return 0;
    if (found != level) continue;
    size_t kib = 0;
    std::ifstream(cache + "/size") >> kib;
    return kib * 1024 / std::max<size_t>(list_in(cache + "/shared_cpu_list").size(), 1);
  }
}

/// Either share is zero if the system does not describe that cache.
Topology with_caches(size_t l2_share, size_t l3_share) {
  const size_t l2 = l2_share > 0 ? l2_share : kUsualL2Bytes;
  return {l2, std::max(l2, std::min(l3_share, kMaxSharedBytes))};
}

}  // namespace

std::vector<Cpus> Topology::homes_within(const Cpus& allowed) const {
  std::vector<Cpus> homes;
  for (const Cpus& node : nodes) {
    Cpus home;
    std::ranges::set_intersection(node, allowed, std::back_inserter(home));
    if (home.size() == allowed.size()) return {};
    homes.insert(homes.end(), home.size(), home);
  }
  return homes;
}

Topology read_topology(const std::string& folder) {
  Topology topology = with_caches(cache_share(folder, 2), cache_share(folder, 3));
  for (const int node : list_in(folder + "/node/has_cpu")) {
    topology.nodes.push_back(list_in(folder + "/node/node" + std::to_string(node) + "/cpulist"));
  }
  return topology;
}

Topology read_topology(const Sysctl& sysctl) {
  // Each kind of core is a level, and the fastest comes first.
  const auto share = [&](const std::string& cache) {
    const int64_t sharers = std::max<int64_t>(sysctl.number("hw.perflevel0.cpusper" + cache), 1);
    return static_cast<size_t>(sysctl.number("hw.perflevel0." + cache + "cachesize") / sharers);
  };
  Topology topology = with_caches(share("l2"), share("l3"));
  for (int level = 1; level < sysctl.number("hw.nperflevels"); ++level) {
    const std::string kind = "hw.perflevel" + std::to_string(level);
    if (sysctl.text(kind + ".name") != "Efficiency") continue;
    topology.efficiency_cores += static_cast<int>(sysctl.number(kind + ".logicalcpu"));
  }
  return topology;
}

}  // namespace demitasse
