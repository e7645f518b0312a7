// Stopping a program before it changes any variable.
#pragma once

#include "demitasse/error.h"
#include "ir/op.h"

namespace demitasse::ops {

class Halted : public Error {
 public:
  Halted() : Error("halt_if: the condition holds.") {}
};

extern const ir::Op kHaltIf;

/// Gives `condition`, a bool scalar, or throws Halted if it is true. Like any op, it runs only if
/// its result is used. It belongs ahead of the large assignments, which otherwise need a copy.
Tensor halt_if(const Tensor& condition);

}  // namespace demitasse::ops
