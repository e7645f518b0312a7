"""The optimizers whose update rules changed in Keras 2.11, with their earlier rules."""

from typing import Any

import keras
from keras import ops

from keras_demitasse.src.compat.upgrade.formulas import register

RELIES_ON = {
    "optimizers.adagrad:Adagrad": ["_accumulators"],
    "optimizers.base_optimizer:BaseOptimizer": ["_backend_update_step", "_get_variable_index"],
    "optimizers.nadam:Nadam": ["_momentums", "_u_product", "_velocities"],
    "optimizers.rmsprop:RMSprop": ["_average_gradients", "_velocities"],
}


@register
class LegacyRMSprop(keras.optimizers.RMSprop):
    """Without momentum, `epsilon` is added after the square root."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if self.momentum > 0:
            return super().update_step(gradient, variable, learning_rate)
        gradient, rate = (ops.cast(x, variable.dtype) for x in (gradient, learning_rate))
        index = self._get_variable_index(variable)
        variance = self.rho * self._velocities[index] + (1 - self.rho) * ops.square(gradient)
        self.assign(self._velocities[index], variance)
        if self.centered:
            mean = self.rho * self._average_gradients[index] + (1 - self.rho) * gradient
            self.assign(self._average_gradients[index], mean)
            variance = variance - ops.square(mean)
        return self.assign_sub(variable, rate * gradient / (ops.sqrt(variance) + self.epsilon))


@register
class LegacyAdagrad(keras.optimizers.Adagrad):
    """`epsilon` is added after the square root."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient, rate = (ops.cast(x, variable.dtype) for x in (gradient, learning_rate))
        accumulator = self._accumulators[self._get_variable_index(variable)]
        self.assign_add(accumulator, ops.square(gradient))
        self.assign_sub(variable, rate * gradient / (ops.sqrt(accumulator) + self.epsilon))


@register
class LegacyNadam(keras.optimizers.Nadam):
    """Each step advances the momentum schedule by `schedule_decay`, and Keras 3's by 1."""

    def __init__(self, *args: Any, schedule_decay: float = 0.004, **kwargs: Any) -> None:
        schedule_decay = kwargs.pop("decay", schedule_decay)
        super().__init__(*args, **kwargs)
        self.schedule_decay = schedule_decay

    def _get_momentum(self, step_offset: int, dtype: str) -> Any:
        step = ops.cast(self.iterations + step_offset, dtype)
        return self.beta_1 * (1 - 0.5 * ops.power(0.96, self.schedule_decay * step))

    def _backend_update_step(
        self, grads: Any, trainable_variables: Any, learning_rate: Any
    ) -> None:
        self.assign(self._u_product, self._u_product * self._get_momentum(1, self._u_product.dtype))
        super(keras.optimizers.Nadam, self)._backend_update_step(
            grads, trainable_variables, learning_rate
        )

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient, rate, product, step = (
            ops.cast(x, variable.dtype)
            for x in (gradient, learning_rate, self._u_product, self.iterations + 1)
        )
        momentum, next_momentum = (self._get_momentum(n, variable.dtype) for n in (1, 2))
        index = self._get_variable_index(variable)
        mean, variance = self._momentums[index], self._velocities[index]
        self.assign_add(mean, (gradient - mean) * (1 - self.beta_1))
        self.assign_add(variance, (ops.square(gradient) - variance) * (1 - self.beta_2))
        direction = next_momentum * mean / (1 - product * next_momentum)
        direction += (1 - momentum) * gradient / (1 - product)
        deviation = ops.sqrt(variance / (1 - ops.power(self.beta_2, step)))
        self.assign_sub(variable, rate * direction / (deviation + self.epsilon))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"schedule_decay": self.schedule_decay}


# By the name that each had.
CLASSES = {"Adagrad": LegacyAdagrad, "Nadam": LegacyNadam, "RMSprop": LegacyRMSprop}
