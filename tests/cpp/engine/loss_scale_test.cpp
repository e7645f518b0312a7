// Which gradients `unscale` divides, eagerly and across programs.
#include "ops/loss_scale.h"

#include <gtest/gtest.h>

#include "demitasse/demitasse.h"

namespace demitasse::engine_tests {
namespace {

constexpr int64_t kScalerNumber = 1;

TEST(LossScale, OnlyScaledGradientsAreDivided) {
  const Variable scale(full({}, 8, DType::kFloat32));
  const Tensor input = full({}, 3, DType::kFloat32);
  const Function scaled_gradient = grad([&](const Tensors& x) {
    return Tensors{x[0] * x[0] * ops::mark_loss_scale(scale.read(), kScalerNumber, false)};
  });
  const Function unscaled_gradient = grad([](const Tensors& x) { return Tensors{x[0] * x[0]}; });
  const Function unscale = [&](const Tensors& gradients) {
    return Tensors{ops::unscale(gradients[0], scale.read(), {.scaler = kScalerNumber})};
  };
  for (const Function& apply : {unscale, jit(unscale)}) {
    for (const Function& differentiate :
         {scaled_gradient, unscaled_gradient, jit(scaled_gradient), jit(unscaled_gradient)}) {
      EXPECT_EQ(apply(differentiate({input}))[0].item(), 6);
    }
    EXPECT_THROW(apply({scaled_gradient({input})[0] + unscaled_gradient({input})[0]}), ValueError);
  }
}

}  // namespace
}  // namespace demitasse::engine_tests
