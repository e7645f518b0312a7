#include <gtest/gtest.h>

#include <cmath>

#include "demitasse/nn.h"
#include "engine/throws.h"

namespace demitasse::train_tests {
namespace {

using engine_tests::throws;
using Numbers = std::vector<double>;

/// y = w x, from w = 1.
class Scale : public nn::Module {
 public:
  Variable weight = add_weight("weight", ones({}));

 private:
  Tensor forward(const Tensor& x, bool /*training*/) override { return x * read(weight); }
};

Tensor column(const Numbers& values) {
  return Tensor::from_values(values, {std::ssize(values), 1});
}

TEST(Optimizers, SgdWithMomentumFollowsItsFormula) {
  Scale model;
  nn::Sgd optimizer(0.1, 0.9);
  nn::Trainer trainer(model, optimizer, nn::mean_squared_error);
  double w = 1, velocity = 0;
  for (const double rate : {0.1, 0.05, 0.025, 0.0125}) {
    optimizer.set_learning_rate(rate);
    EXPECT_NEAR(trainer.step(column({2}), column({5})), std::pow(2 * w - 5, 2), 1e-5);
    w += velocity = 0.9 * velocity - rate * 4 * (2 * w - 5);
    EXPECT_NEAR(model.weight.read().item(), w, 1e-6);
  }
}

TEST(Optimizers, AdamWFollowsItsFormula) {
  Scale model;
  nn::AdamW optimizer(0.1, {.weight_decay = 0.5});
  nn::Trainer trainer(model, optimizer, nn::mean_squared_error);
  double w = 1, m = 0, v = 0;
  for (int step = 1; step <= 4; ++step) {
    trainer.step(column({2}), column({5}));
    const double gradient = 4 * (2 * w - 5);
    m = 0.9 * m + 0.1 * gradient;
    v = 0.999 * v + 0.001 * gradient * gradient;
    w = w * 0.95 - 0.1 * m / (1 - std::pow(0.9, step)) / std::sqrt(v / (1 - std::pow(0.999, step)));
    EXPECT_NEAR(model.weight.read().item(), w, 1e-5);
  }
}

TEST(Trainer, LossScalingSkipsAnOverflowAndGrowsAgain) {
  Scale model;
  model.set_policy(nn::Policy::kMixedFloat16);
  nn::Sgd optimizer(0.125);
  EXPECT_EQ(nn::Trainer(model, optimizer, nn::mean_squared_error).loss_scale(), 32768);
  nn::Trainer trainer(model, optimizer, nn::mean_squared_error, nn::LossScaling{1024, 2});
  trainer.step(column({1}), column({1e36}));  // A fused step would survive float16's limit.
  EXPECT_EQ(model.weight.read().item(), 1);
  EXPECT_EQ(trainer.loss_scale(), 512);
  trainer.step(column({1}), column({3}));
  EXPECT_EQ(model.weight.read().item(), 1.5);
  trainer.step(column({1}), column({3}));
  EXPECT_EQ(trainer.loss_scale(), 1024);
}

TEST(Modules, APolicyIsInheritedUnlessALayerHasItsOwn) {
  nn::Sequential model;
  nn::Module& first = model.add<nn::Dense>(1, 4);
  model.add<nn::Dense>(4, 2).set_policy(nn::Policy::kFloat32);
  model.set_policy(nn::Policy::kMixedBFloat16);
  EXPECT_EQ(first(column({1})).dtype(), DType::kBFloat16);
  EXPECT_EQ(model(column({1})).dtype(), DType::kFloat32);
  EXPECT_EQ(model.variables().at("0.kernel").type(), (TensorType{DType::kFloat32, {1, 4}}));
  first.set_trainable(false);
  EXPECT_EQ(model.trainable_variables().size(), 2);
  EXPECT_TRUE(throws<ValueError>("in layer '0'", [&] { model(ones({1, 3})); }));
}

TEST(Modules, BatchNormFollowsTheStatisticsOnlyInTraining) {
  nn::BatchNorm norm(1, 0.5, 0);
  EXPECT_EQ(norm(column({1, 5}), true).to_vector(), (Numbers{-1, 1}));
  EXPECT_EQ(norm.variables().at("moving_variance").read().item(), 2.5);
  EXPECT_NEAR(norm(column({4})).item(), 2.5 / std::sqrt(2.5), 1e-6);
  EXPECT_TRUE(throws<ValueError>("with 1 channels", [&] { norm(ones({2, 3})); }));
}

TEST(Modules, DropoutDrawsANewMaskInEachCompiledCall) {
  nn::Dropout dropout(0.5);
  const Function drop = jit([&](const Tensors& x) { return Tensors{dropout(x[0], true)}; });
  const Tensor x = ones({4000}), first = drop({x})[0];
  EXPECT_NEAR(mean(first == drop({x})[0]).item(), 0.5, 0.05);
  EXPECT_EQ(min(dropout(x)).item(), 1);
}

TEST(Modules, CausalAttentionDoesNotLookAhead) {
  nn::Attention attention(8, 2, true);
  const Tensor x = random::normal(random::key(0), {1, 5, 8});
  const Tensor early = slice_axis(attention(x), 1, {.stop = 3});
  EXPECT_LT(max(abs(attention(slice_axis(x, 1, {.stop = 3})) - early)).item(), 1e-5);
}

void build_with_every_layer(nn::Sequential& model) {
  model.add<nn::Embedding>(5, 16);
  model.add<nn::Attention>(16, 2);
  model.add<nn::LayerNorm>(16);
  model.add<nn::DepthwiseConv>(16, Shape{3}, ConvOptions{.padding = Padding::same()});
  model.add<nn::BatchNorm>(16, 0.5);
  model.add<nn::MaxPool>(Shape{2});
  model.add<nn::Conv>(16, 16, Shape{2});
  model.add<nn::Lambda>([](const Tensor& x) { return gelu(x); });
  model.add<nn::AveragePool>(Shape{3});
  model.add<nn::Dropout>(0.05);
  model.add<nn::Flatten>();
  model.add<nn::Dense>(16, 2);
}

Tensor tokens() { return random::randint(random::key(1), {32, 8}, 0, 5); }
Tensor labels() { return cast(sum(tokens() == 0, 1) > 1, DType::kInt32); }

TEST(Trainer, AModelOfEveryLayerLearnsUnderEveryPolicy) {
  for (const auto policy :
       {nn::Policy::kFloat32, nn::Policy::kMixedBFloat16, nn::Policy::kMixedFloat16}) {
    nn::set_seed(0);
    nn::Sequential model;
    build_with_every_layer(model);
    model.set_policy(policy);
    nn::AdamW optimizer(0.01);
    nn::Trainer trainer(model, optimizer, nn::cross_entropy);
    for (int step = 0; step < 60; ++step) trainer.step(tokens(), labels());
    EXPECT_GT(mean(argmax(trainer.predict(tokens()), -1) == labels()).item(), 0.9);
  }
}

TEST(Trainer, ResumesFromACheckpointBitForBit) {
  const std::string path = testing::TempDir() + "resumes.safetensors";
  Numbers losses;
  for (const bool resumes : {false, true}) {
    nn::Sequential model;
    build_with_every_layer(model);
    nn::AdamW optimizer(0.01);
    nn::Trainer trainer(model, optimizer, nn::cross_entropy);
    if (resumes) {
      trainer.load(path);
    } else {
      trainer.step(tokens(), labels());
      trainer.save(path);
    }
    trainer.step(tokens(), labels());
    losses.push_back(trainer.step(tokens(), labels()));
  }
  EXPECT_EQ(losses[0], losses[1]);

  Scale other;
  nn::Sgd optimizer(1);
  nn::Trainer trainer(other, optimizer, nn::mean_squared_error);
  EXPECT_TRUE(throws<ValueError>("lacks 'weight'", [&] { trainer.load(path); }));
  EXPECT_EQ(optimizer.variables().at("learning_rate").read().item(), 1);
}

}  // namespace
}  // namespace demitasse::train_tests
