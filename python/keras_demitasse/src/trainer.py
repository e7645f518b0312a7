"""`fit`, `evaluate`, `predict` and the `*_on_batch` methods. Keras's base class documents them."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import demitasse._engine as engine
from keras_demitasse.src import checks, foreign
from keras_demitasse.src.batches import Batch
from keras_demitasse.src.compat import layers, training
from keras_demitasse.src.compat.data import class_weight_to_sample_weights, train_validation_split
from keras_demitasse.src.compat.training import CallbackList, filter_traceback, pythonify_logs
from keras_demitasse.src.convert import convert_to_numpy
from keras_demitasse.src.diagnostics.watchdog import Watchdog, warn_of_overflowed_statistics
from keras_demitasse.src.gradients import differentiate
from keras_demitasse.src.host_steps import Step, TrainStep
from keras_demitasse.src.parallel import ranks, shards
from keras_demitasse.src.parallel.feed import scattered
from keras_demitasse.src.parallel.joining import joined
from keras_demitasse.src.replicas import context, worker_data
from keras_demitasse.src.replicas.steps import StrategyStep
from keras_demitasse.src.source import Source, sliceable
from keras_demitasse.src.structure import flatten, flatten_whole

Logs = dict[str, Any]

_DEFAULT_BATCH_SIZE = 32


class _StepsFunction:
    """A model's `train_function` and the like: runs a step on each of a list of batches."""

    def __init__(self, step: Step | StrategyStep, combine: Callable[[list[Any]], Any]) -> None:
        self._step = step
        self._combine = combine

    def __call__(self, batches: list[Any]) -> Any:
        results = [self._step(data if isinstance(data, Batch) else Batch(data)) for data in batches]
        return results[0] if len(results) == 1 else self._combine(results)

    def is_compiled_for(self, batches: list[Batch]) -> bool:
        return all(self._step.is_compiled_for(batch) for batch in batches)

    def send(self, batches: list[Batch]) -> None:
        for batch in batches:
            self._step.send(batch)


class Trainer(training.BaseTrainer):
    def __init__(self) -> None:
        super().__init__()
        self.train_function: Any = None
        self.test_function: Any = None
        self.predict_function: Any = None
        self._watchdog = Watchdog()
        frame = context.get_frame()
        self._replicas = None if frame is None else frame.replicas

    def train_step(self, data: Any) -> Logs:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)

        def forward() -> tuple[Any, Any, Any]:
            y_pred = training.forward(self, x, training=True)
            loss = training.loss_of(self, x, y, y_pred, sample_weight, training=True)
            scaled = loss if self.optimizer is None else self.optimizer.scale_loss(loss)
            return scaled, loss, y_pred

        if weights := self.trainable_weights:
            (_, loss, y_pred), gradients = differentiate(forward, weights)
            self.optimizer.apply(gradients, weights)
        else:
            warnings.warn("The model does not have any trainable weights.", stacklevel=2)
            _, loss, y_pred = forward()
        return self._update_metrics(loss, x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> Logs:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = training.forward(self, x, training=False)
        loss = training.loss_of(self, x, y, y_pred, sample_weight, training=False)
        checks.submit(loss)
        return self._update_metrics(loss, x, y, y_pred, sample_weight)

    def predict_step(self, data: Any) -> Any:
        return training.forward(self, keras.utils.unpack_x_y_sample_weight(data)[0], training=False)

    def make_train_function(self, force: bool = False) -> Any:
        if self.train_function is None or force:
            self._watchdog.reset()
            self.train_function = self._make_steps_function(TrainStep, "train_step")
        return self.train_function

    def make_test_function(self, force: bool = False) -> Any:
        if self.test_function is None or force:
            self.test_function = self._make_steps_function(Step, "test_step")
        return self.test_function

    def make_predict_function(self, force: bool = False) -> Any:
        if self.predict_function is None or force:
            self.predict_function = _StepsFunction(Step(self, "predict_step"), _join_tensors)
        return self.predict_function

    @filter_traceback
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool | str = True,
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
    ) -> Any:
        training.require_compiled(self, "fit")
        ranks.warn_if_undistributed()
        if (limit := keras.config.max_epochs()) and limit < epochs:
            warnings.warn(f"Limiting epochs to {limit}", stacklevel=2)
            epochs = limit
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = train_validation_split(
                (sliceable(x), y, sample_weight), validation_split=validation_split
            )
        data = self._batches(
            "fit", x, y, sample_weight, batch_size, steps_per_epoch, shuffle, class_weight
        )
        validate = self._validator(
            validation_data, validation_batch_size or batch_size, validation_steps
        )
        self._build_for(data)
        data.reset()
        callbacks = self._callback_list(callbacks, verbose, data, epochs, add_history=True)

        self.make_train_function()
        self.stop_training = False
        logs: Logs = {}
        callbacks.on_train_begin()
        first_epoch = ranks.follow(
            "the start of `fit`", training.restored_epoch(self) or initial_epoch
        )
        for epoch in range(first_epoch, epochs):
            self.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            ranks.share_state(self)
            logs = self._train_epoch(data, callbacks)
            if validate is not None and training.validates_after(self, epoch, validation_freq):
                logs |= {f"val_{name}": value for name, value in validate(callbacks).items()}
            callbacks.on_epoch_end(epoch, logs)
            if self._stops("stop_training"):
                break
        if isinstance(self.optimizer, keras.Optimizer) and epochs > 0:
            self.optimizer.finalize_variable_values(self.trainable_weights)
        warn_of_overflowed_statistics(self)
        callbacks.on_train_end(logs=logs)
        ranks.share_state(self)
        return self.history

    @filter_traceback
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        training.require_compiled(self, "evaluate")
        data = kwargs.pop("_batches", None)
        if kwargs:
            raise ValueError(f"Arguments not recognized: {kwargs}")
        is_validation = data is not None
        if not is_validation:
            data = self._batches("evaluate", x, y, sample_weight, batch_size, steps)
        self._build_for(data)
        if not is_validation:
            ranks.share_state(self)
        data.reset()
        callbacks = self._callback_list(callbacks, verbose, data)

        self.make_test_function()
        self.stop_evaluating = False
        logs = None
        callbacks.on_test_begin()
        self.reset_metrics()
        with data.epoch() as feed:
            for first_step, last_step, batches in feed:
                callbacks.on_test_batch_begin(first_step)
                logs = feed.run(self.test_function, batches)
                callbacks.on_test_batch_end(last_step, logs)
                if self._stops("stop_evaluating"):
                    break
        if logs is None:
            raise _no_data("evaluate")
        logs = pythonify_logs(training.final_logs(self, logs))
        callbacks.on_test_end(logs)
        return logs if return_dict else training.in_order(self, logs)

    @filter_traceback
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        data = self._batches("predict", x, None, None, batch_size, steps)
        ranks.share_state(self)
        callbacks = self._callback_list(callbacks, verbose, data)

        function = self.make_predict_function()
        self.stop_predicting = False
        outputs = []
        callbacks.on_predict_begin()
        with data.epoch() as feed:
            for first_step, last_step, batches in feed:
                callbacks.on_predict_batch_begin(first_step)
                batch_outputs = feed.run(function, batches)
                outputs.append(_to_arrays(batch_outputs))
                callbacks.on_predict_batch_end(last_step, {"outputs": batch_outputs})
                if self.stop_predicting if data.is_private else self._stops("stop_predicting"):
                    break
        if data.is_private:
            outputs = shards.at_least_one(outputs)
            ranks.share_state(self)  # Seeds have advanced with each rank's number of batches.
        callbacks.on_predict_end()
        if not outputs:
            raise _no_data("predict")
        return outputs[0] if len(outputs) == 1 else _join(outputs, np.concatenate)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: dict[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        training.require_compiled(self, "train_on_batch")
        if class_weight is not None:
            if sample_weight is not None:
                raise ValueError(
                    "Arguments `sample_weight` and `class_weight` cannot be specified at the same "
                    f"time. Received: sample_weight={sample_weight}, class_weight={class_weight}"
                )
            sample_weight = class_weight_to_sample_weights(y, class_weight)
        self.make_train_function()
        return self._on_batch(self.train_function, (x, y, sample_weight), return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        training.require_compiled(self, "test_on_batch")
        self.make_test_function()
        return self._on_batch(self.test_function, (x, y, sample_weight), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        self.make_predict_function()
        with ranks.alone() if self._holds_own_batch(x) else contextlib.nullcontext():
            return _to_arrays(self.predict_function([self._share_batch((x,))]))

    def _make_steps_function(self, step_class: type[Step], method: str) -> _StepsFunction:
        is_custom = any(
            getattr(getattr(self, name), "__func__", None) is not getattr(Trainer, name)
            for name in (method, "compute_loss")
        )
        return _StepsFunction(
            StrategyStep(self, method, step_class(self, method), is_custom, self._replicas), _last
        )

    def _aggregate_additional_loss(self, loss: Any) -> Any:
        return context.scale_loss(super()._aggregate_additional_loss(loss))

    def _update_metrics(self, loss: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Logs:
        with engine.LayerScope("metrics"):
            first_input = flatten(x)[0][0]
            training.track_loss(self, context.unscale_loss(loss), rows=(*first_input.shape, 1)[0])
            return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def _has_workers(self) -> bool:
        """Whether the script may have given each rank its own data without telling Keras."""
        is_multi_worker = self._replicas is not None and self._replicas.is_multi_worker
        return is_multi_worker and ranks.are_several() and not ranks.hold_shards()

    def _holds_own_batch(self, data: Any) -> bool:
        return ranks.hold_shards() or (
            self._has_workers() and worker_data.has_different_arrays(data)
        )

    def _share_batch(self, data: Any) -> Batch:
        if self._holds_own_batch(data):
            return joined(data)
        return scattered(Batch(data)) if ranks.are_several() else Batch(data)

    def _batches(
        self,
        method: str,
        x: Any,
        y: Any,
        sample_weight: Any,
        batch_size: int | None,
        steps: int | None,
        shuffle: bool | str = False,
        class_weight: dict[int, float] | None = None,
    ) -> Any:
        if self._has_workers():
            if worker_data.disables_auto_shard(x):
                x = shards.ShardedDataset(worker_data.rebatch_for_replica(x))
            elif worker_data.has_different_arrays((x, y)):
                begin, end = engine.own_rows(batch_size or _DEFAULT_BATCH_SIZE)
                x, batch_size = shards.ShardedDataset(sliceable(x)), max(end - begin, 1)
        data = Source(
            method,
            x=x,
            y=y,
            sample_weight=sample_weight,
            batch_size=batch_size,
            steps_per_epoch=steps,
            shuffle=shuffle,
            class_weight=class_weight,
            steps_per_execution=self.steps_per_execution,
        )
        if data.is_empty:
            raise _no_data(method)
        return data

    def _callback_list(
        self, callbacks: Any, verbose: int | str, data: Any, epochs: int = 1, **options: bool
    ) -> Any:
        if isinstance(callbacks, CallbackList):
            return callbacks
        return CallbackList(
            ranks.own_callbacks(callbacks),
            add_progbar=verbose != 0,
            model=self,
            verbose=verbose,
            epochs=epochs,
            steps=data.num_batches,
            **options,
        )

    def _build_for(self, data: Any) -> None:
        """Creates the weights and the optimizer's state, given a `Batch` or a `Source`."""
        if all(layer.built for layer in layers.with_descendants(self)):
            # Losses and metrics build while the step is traced, which saves a pass over the model.
            if self.optimizer is not None and not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            return
        # A GAN, say, has no `call` for its batches. Its layers are built as its step is traced,
        # and on TensorFlow those of any model with a step of its own are.
        has_own_step = type(self).train_step is not Trainer.train_step
        if has_own_step and foreign.is_replaced:
            return
        if batch := data.whole() if isinstance(data, Batch) else data.first_batch():
            with contextlib.suppress(Exception) if has_own_step else contextlib.nullcontext():
                training.build_on(self, batch.data)

    def _stops(self, flag: str) -> bool:
        if ranks.are_several():
            setattr(self, flag, ranks.follow(f"the check of `{flag}`", getattr(self, flag)))
        return getattr(self, flag)

    def _validator(
        self, validation_data: Any, batch_size: int | None, steps: int | None
    ) -> Callable[[Any], Logs] | None:
        if validation_data is None:
            return None
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(validation_data)
        data = self._batches("fit(validation_data=...)", x, y, sample_weight, batch_size, steps)
        # The arguments are repeated for the sake of models that override `evaluate`.
        return lambda callbacks: self.evaluate(
            x=x,
            y=y,
            sample_weight=sample_weight,
            batch_size=batch_size,
            steps=steps,
            callbacks=callbacks,
            return_dict=True,
            _batches=data,
        )

    def _train_epoch(self, data: Any, callbacks: Any) -> Logs:
        logs = {}
        with data.epoch() as feed:
            for first_step, last_step, batches in feed:
                callbacks.on_train_batch_begin(first_step)
                logs = feed.run(self.train_function, batches)
                callbacks.on_train_batch_end(last_step, logs)
                if self._stops("stop_training"):
                    break
        return dict(training.final_logs(self, logs))

    def _on_batch(self, function: Any, data: Any, return_dict: bool) -> Any:
        batch = self._share_batch(data)
        if not (isinstance(function, _StepsFunction) and function.is_compiled_for([batch])):
            self._build_for(batch)
            ranks.share_state(self)
        self.reset_metrics()
        logs = pythonify_logs(function([batch]))
        return logs if return_dict else training.in_order(self, logs)


def _no_data(method: str) -> ValueError:
    return ValueError(f"`{method}` received an empty data set: it yields no batches.")


def _last(results: list[Any]) -> Any:
    return results[-1]


def _join(results: list[Any], concatenate: Callable[[list[Any], int], Any]) -> Any:
    columns = zip(*(flatten(result)[0] for result in results), strict=True)
    return flatten(results[0])[1].unflatten([concatenate(list(column), 0) for column in columns])


def _join_tensors(results: list[Any]) -> Any:
    def concatenate(parts: list[Any], axis: int) -> Any:
        return (engine if type(parts[0]) is engine.Tensor else np).concatenate(parts, axis)

    return _join(results, concatenate)


def _to_arrays(outputs: Any) -> Any:
    leaves, structure = flatten_whole(outputs)
    return structure.unflatten([convert_to_numpy(leaf) for leaf in leaves])
