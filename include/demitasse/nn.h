// The training layer, and all that it builds on.
#pragma once

#include "demitasse/demitasse.h"
#include "demitasse/files.h"
#include "demitasse/nn/layers.h"
#include "demitasse/nn/module.h"
#include "demitasse/nn/optimizers.h"
#include "demitasse/nn/trainer.h"
