"""Lists of devices, and `tf.device`. `DEMITASSE_DEVICE` alone chooses where ops run."""

import contextlib
from typing import Any, NamedTuple

import demitasse._engine as engine
from keras_demitasse.src import distribution_lib, pipelines
from keras_demitasse.tf import dispatch, settings


class Device(NamedTuple):
    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_hidden_devices: set[Device] = set()
_configurations: dict[Device, list[LogicalDeviceConfiguration]] = {}
_memory_growth: dict[Device, bool] = {}


def list_physical_devices(device_type: str | None = None) -> list[Device]:
    names = dict.fromkeys(map(str.upper, ["cpu:0", *distribution_lib.local_devices()]))
    devices = [Device(f"/physical_device:{name}", name.partition(":")[0]) for name in names]
    return [x for x in devices if device_type is None or x.device_type == device_type.upper()]


def get_visible_devices(device_type: str | None = None) -> list[Device]:
    return [x for x in list_physical_devices(device_type) if x not in _hidden_devices]


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    visible = set(map(_check_device, devices if isinstance(devices, list) else [devices]))
    _hidden_devices.update(list_physical_devices(device_type))
    _hidden_devices.difference_update(visible)


def list_logical_devices(device_type: str | None = None) -> list[Device]:
    types = [
        x.device_type for x in get_visible_devices(device_type) for _ in _configurations.get(x, [0])
    ]
    return [Device(f"/device:{x}:{types[:i].count(x)}", x) for i, x in enumerate(types)]


def set_logical_device_configuration(device: Any, logical_devices: Any) -> None:
    _configurations[_check_device(device)] = list(logical_devices)


def get_logical_device_configuration(device: Any) -> list[LogicalDeviceConfiguration] | None:
    return _configurations.get(_check_device(device))


def set_memory_growth(device: Any, enable: bool) -> None:
    _memory_growth[_check_device(device)] = bool(enable)


def get_device_details(device: Any) -> dict[str, str]:
    is_cpu = _check_device(device).device_type == "CPU"
    return {} if is_cpu else {"device_name": engine.device_info()[1]}


def _check_device(device: Any) -> Device:
    if device not in (devices := list_physical_devices()):
        raise ValueError(f"`device` must be one of {devices}, got {device!r}.")
    return Device(*device)


def device(device_name: Any) -> contextlib.AbstractContextManager[Any]:
    if pipelines.is_traced():
        return dispatch.real("device")(device_name)
    return contextlib.nullcontext()


NAMES: dict[str, Any] = {
    "device": device,
    "test.gpu_device_name": lambda: next((x.name for x in list_logical_devices("GPU")), ""),
    "test.is_gpu_available": lambda *args, **kwargs: bool(list_logical_devices("GPU")),
    "config.PhysicalDevice config.LogicalDevice": Device,
    "config.LogicalDeviceConfiguration config.experimental.VirtualDeviceConfiguration": (
        LogicalDeviceConfiguration
    ),
    "config.set_logical_device_configuration": set_logical_device_configuration,
    "config.experimental.set_virtual_device_configuration": set_logical_device_configuration,
    "config.get_logical_device_configuration": get_logical_device_configuration,
    "config.experimental.get_virtual_device_configuration": get_logical_device_configuration,
    "config.experimental.set_memory_growth": set_memory_growth,
    "config.experimental.get_memory_growth": lambda device: _memory_growth.get(
        _check_device(device)
    ),
    "config.experimental.get_device_details": get_device_details,
    **{
        f"config.{x.__name__} config.experimental.{x.__name__}": x
        for x in (
            list_physical_devices,
            list_logical_devices,
            get_visible_devices,
            set_visible_devices,
        )
    },
    **settings.NAMES,
}
