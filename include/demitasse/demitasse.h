// The whole public API.
#pragma once

#include "demitasse/distributed.h"
#include "demitasse/dtype.h"
#include "demitasse/error.h"
#include "demitasse/ops.h"
#include "demitasse/runtime.h"
#include "demitasse/tensor.h"
#include "demitasse/transforms.h"
#include "demitasse/variable.h"
