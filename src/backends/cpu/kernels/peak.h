// What this machine can do at best, from a short measurement.
#pragma once

#include "backends/cpu/kernels/kernel.h"

namespace demitasse::kernels {

struct Peak {
  /// float32 multiply-adds on registers, counted as two operations.
  double flops_per_second;
  /// Bytes read plus bytes written, when copying more than the caches hold.
  double bytes_per_second;
};

Peak measure_peak(const Target& target);

}  // namespace demitasse::kernels
