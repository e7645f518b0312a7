// A model's forward pass, loss, gradients and update, as one compiled step.
#pragma once

#include "demitasse/nn/optimizers.h"
#include "demitasse/transforms.h"

namespace demitasse::nn {

/// Gives a scalar.
using Loss = std::function<Tensor(const Tensor& output, const Tensor& target)>;

/// The mean over the batch, in float32. `labels` lack the last axis of `logits`.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);
Tensor mean_squared_error(const Tensor& output, const Tensor& target);

/// Keeps small float16 gradients from vanishing. A step with a gradient that is not finite is
/// skipped and halves the scale; `growth_steps` good ones in a row double it.
struct LossScaling {
  double initial_scale = 32768;
  int64_t growth_steps = 2000;
};

/// After `distributed::initialize`, or with several devices, each batch is shared out by rows.
class Trainer {
 public:
  /// Both must outlive it, and the model's policies and frozen parts must be set by now. By
  /// default the loss is scaled if any module computes in float16.
  Trainer(Module& model, Optimizer& optimizer, Loss loss,
          std::optional<LossScaling> scaling = std::nullopt);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// Gives the batch's loss. If it throws, nothing has changed.
  double step(const Tensor& input, const Tensor& target);
  Tensor predict(const Tensor& input) const;
  /// One without loss scaling.
  double loss_scale() const;

  /// The model's variables, the optimizer's and the loss scale, as safetensors.
  void save(const std::string& path) const;
  /// Changes nothing unless the file has all of the model's variables, and all of the others or
  /// none. In a job of several processes, rank 0 reads it for all.
  void load(const std::string& path);

 private:
  Tensors traced_step(const Tensors& batch);
  NamedVariables training_state() const;

  Module& model_;
  Optimizer& optimizer_;
  Loss loss_;
  std::optional<LossScaling> scaling_;
  NamedVariables weights_;
  Variable scale_;
  Variable good_steps_;
  Function step_;
  Function predict_;
};

}  // namespace demitasse::nn
