"""What Keras's own trainers share, and a backend's must use to behave as they do."""

from typing import Any

from keras.src.callbacks.callback_list import CallbackList
from keras.src.trainers.trainer import BaseTrainer
from keras.src.utils.python_utils import pythonify_logs
from keras.src.utils.traceback_utils import filter_traceback

__all__ = ["BaseTrainer", "CallbackList", "filter_traceback", "pythonify_logs"]

RELIES_ON = {
    "layers.layer:Layer": ["_call_has_training_arg"],
    "models.model:Model": [
        *("_assert_compile_called", "_compute_loss", "_flatten_metrics_in_order"),
        *("_get_metrics_result_or_logs", "_initial_epoch", "_loss_tracker", "_should_eval"),
        "_symbolic_build",
    ],
}


def require_compiled(model: Any, method: str) -> None:
    model._assert_compile_called(method)


def build_on(model: Any, data: Any) -> None:
    model._symbolic_build(data_batch=data)


def forward(model: Any, x: Any, training: bool) -> Any:
    return model(x, training=training) if model._call_has_training_arg else model(x)


def loss_of(model: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Any:
    """It also serves a `compute_loss` that takes no `training`."""
    return model._compute_loss(x, y, y_pred, sample_weight, training=training)


def track_loss(model: Any, loss: Any, rows: int) -> None:
    model._loss_tracker.update_state(loss, sample_weight=rows)


def restored_epoch(model: Any) -> int | None:
    """`BackupAndRestore` sets it."""
    return model._initial_epoch


def validates_after(model: Any, epoch: int, frequency: int | list[int]) -> bool:
    return model._should_eval(epoch, frequency)


def final_logs(model: Any, last_logs: Any) -> dict[str, Any]:
    return model._get_metrics_result_or_logs(last_logs)


def in_order(model: Any, logs: dict[str, Any]) -> Any:
    return model._flatten_metrics_in_order(logs)
