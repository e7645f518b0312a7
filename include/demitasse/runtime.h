// What the engine runs on.
#pragma once

#include <string>
#include <vector>

namespace demitasse {

/// The kernels in use: "baseline"; "avx2", "avx512" or "avx512_bf16"; "neon", "neon_bf16" or "sme".
/// The best that the CPU has, unless DEMITASSE_ISA names another. Throws ValueError if that one is
/// unknown or unsupported.
std::string instruction_set();

/// Every instruction set that this CPU can run, the best last.
std::vector<std::string> supported_instruction_sets();

/// DEMITASSE_NUM_THREADS, or else the cores that affinity and cgroup limits allow.
int num_threads();

struct DeviceInfo {
  /// "native", or the platform of the PJRT plugin, such as "cuda", "tpu" or "cpu".
  std::string platform;
  /// Such as "NVIDIA H100 80GB HBM3". Empty for the CPU backend.
  std::string model;
  int count = 1;
};

/// What DEMITASSE_DEVICE chose. The first call loads its plugin, and throws if it cannot be had.
DeviceInfo device_info();

/// While one lives, this thread's ops and new programs use the CPU backend, whatever the device.
class HostScope {
 public:
  HostScope();
  ~HostScope();
  HostScope(const HostScope&) = delete;
  HostScope& operator=(const HostScope&) = delete;
};

}  // namespace demitasse
