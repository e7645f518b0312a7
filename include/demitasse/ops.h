// Every op on tensors.
//
// Names and broadcasting follow NumPy, and types promote on JAX's lattice. Whatever an op does
// with 16-bit floats it does in float32, and it rounds once, at the end.
#pragma once

#include "demitasse/ops/activation.h"
#include "demitasse/ops/attention.h"
#include "demitasse/ops/convolution.h"
#include "demitasse/ops/creation.h"
#include "demitasse/ops/ctc.h"
#include "demitasse/ops/elementwise.h"
#include "demitasse/ops/factorization.h"
#include "demitasse/ops/fft.h"
#include "demitasse/ops/image.h"
#include "demitasse/ops/indexing.h"
#include "demitasse/ops/linalg.h"
#include "demitasse/ops/loss.h"
#include "demitasse/ops/movement.h"
#include "demitasse/ops/normalization.h"
#include "demitasse/ops/random.h"
#include "demitasse/ops/reduction.h"
#include "demitasse/ops/sorting.h"
