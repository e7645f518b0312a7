// How many threads the engine uses.
#pragma once

#include "demitasse/runtime.h"

namespace demitasse {

constexpr int kMaxThreadCount = 1024;

/// Affects programs compiled from now on.
void set_num_threads(int count);

}  // namespace demitasse
