"""Recording a trace's guards, and the attributes of layers, optimizers and the like that it reads.

Attribute reads are intercepted only while some thread traces, so that no other code pays for it.
"""

import contextlib
import dis
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from keras import dtype_policies
from keras.src.utils import tracking

from demitasse._engine import Tensor
from keras_demitasse.src.guards import events, guard, lookup
from keras_demitasse.src.guards.escapes import IMMUTABLE_TYPES, escape
from keras_demitasse.src.guards.guard import ABSENT, ContentsGuard, are_same, contains_components
from keras_demitasse.src.guards.guard_set import GuardSet, PolledGuards, record_change
from keras_demitasse.src.guards.read_set import ReadSet
from keras_demitasse.src.guards.user_code import is_user_class, is_user_namespace

RELIES_ON = {
    "layers.layer:Layer": ["_parent_path", "_tracker"],
    "losses.losses:LossFunctionWrapper": ["_fn_kwargs"],
}

# Keras replaces the lists, dicts and sets of a component with these.
TRACKED_CLASSES = (
    *(tracking.TrackedList, tracking.TrackedDict),
    *(tracking.TrackedOrderedDict, tracking.TrackedSet, dtype_policies.DTypePolicyMap),
)

# Keras sets this when a layer is first called inside another, and only names depend on it.
_IGNORED_ATTRIBUTE = "_parent_path"

_get_attribute = object.__getattribute__


class _Recording:
    def __init__(self, guards: GuardSet, reads: ReadSet) -> None:
        self.components, self._containers = guards.attributes, guards.containers
        self._reads = reads
        # By name and then by the owner's `id`: the value that the trace last set.
        self.writes: dict[str, dict[int, Any]] = {}
        self._written_before_read: list[tuple[dict[str, Any], str]] = []
        self._visited_class_attributes: set[tuple[type, str]] = set()

    def note_read(self, owner: Any, name: str) -> None:
        namespace = _get_attribute(owner, "__dict__")
        value = namespace.get(name, ABSENT)
        if self._reads.has_guard(namespace, name) and _is_followed(value, sys._getframe(2)):
            return  # Left out, so that a later read by library code is still intercepted.
        self._get_values(owner)[name] = value
        if value is ABSENT:
            if (type(owner), name) not in self._visited_class_attributes:
                self._note_class_attribute(type(owner), name)
        elif type(value) not in IMMUTABLE_TYPES:
            self._reads.subject = f"`{name.lstrip('_')}` of {type(owner).__name__}"
            # A loss never changes this dict, but its values are the user's.
            if name == "_fn_kwargs" and type(value) is dict:
                value = tuple(value.values())
            self._note_members(value, name.startswith("_") and "_tracker" in namespace)

    def note_write(self, owner: Any, name: str, before: Any, after: Any) -> None:
        values = self._get_values(owner)
        # A new attribute belongs to a layer that is being built, and is guarded once it is read.
        if before is ABSENT and type(after) is not Tensor and name not in values:
            return
        self.writes.setdefault(name, {})[id(owner)] = after
        if name not in values:
            values[name] = after
            self._written_before_read.append((values, name))

    def inherit(self, guards: GuardSet) -> None:
        for owner, other_values in guards.attributes.values():
            values = self._get_values(owner)
            values.update(other_values | values)
        self._containers.update(guards.containers | self._containers)
        _inherit_polled(self._reads, guards)

    def finish(self) -> None:
        """What a trace changes, such as a counter or a log, is not guarded, unless it builds."""
        for name, written in self.writes.items():
            for key in written:
                owner, values = self.components[key]
                before, after = values.pop(name), vars(owner).get(name, ABSENT)
                if are_same(before, after) or contains_components(after):
                    values[name] = after
        for values, name in self._written_before_read:
            values.pop(name, None)
        for _, values in self.components.values():
            values.pop(_IGNORED_ATTRIBUTE, None)
        for key, contents in list(self._containers.items()):
            if not contents.holds():
                self._containers[key] = contents.renew()
                if not contains_components(self._containers[key].value):
                    del self._containers[key]

    def _get_values(self, owner: Any) -> dict[str, Any]:
        components = self.components
        return (components.get(id(owner)) or components.setdefault(id(owner), (owner, {})))[1]

    def _note_class_attribute(self, cls: type, name: str) -> None:
        self._visited_class_attributes.add((cls, name))
        base = lookup.find_class_attribute(cls, name)[0] if is_user_class(cls) else None
        if base is not None and is_user_class(base) and not name.startswith("__"):
            self._reads.subject = f"`{base.__name__}.{name}`"
            escape(self._reads, lookup.read_class_attribute(self._reads, cls, name))

    def _note_members(self, value: Any, is_private: bool) -> None:
        """A tracker changes its owner's private containers, and that is in the journal too."""
        cls = type(value)
        if issubclass(cls, TRACKED_CLASSES) or (is_private and issubclass(cls, (list, set, dict))):
            if id(value) in self._containers:
                return
            contents = self._containers[id(value)] = ContentsGuard(value, self._reads.subject)
            value = contents.value
        if type(value) is not tuple:
            escape(self._reads, value)
            return
        for member in value:
            if type(member) not in IMMUTABLE_TYPES:
                self._note_members(member, is_private)


def _is_followed(value: Any, frame: types.FrameType) -> bool:
    """Whether the instructions of `frame`, which loads `value`, show which members it reads."""
    return (
        (value is ABSENT or type(value) not in IMMUTABLE_TYPES)
        and not contains_components(value)
        and is_user_namespace(frame.f_globals)
        and dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("LOAD_ATTR", "LOAD_METHOD")
    )


def _inherit_polled(reads: ReadSet, guards: GuardSet) -> None:
    reads.inherit(guards.polled.guards if guards.polled else (), guards.exposed_objects)


class _Local(threading.local):
    recording: _Recording | None = None
    precedent: GuardSet | None = None


_local = _Local()
_tracing_threads: set[int] = set()
_lock = threading.RLock()


@contextlib.contextmanager
def inherit_from(precedent: GuardSet | None) -> Iterator[None]:
    """The next trace counts as having read all that an earlier one did, which saves noting it."""
    _local.precedent = precedent
    try:
        yield
    finally:
        _local.precedent = None


@contextlib.contextmanager
def record_guards(guards: GuardSet) -> Iterator[None]:
    precedent, _local.precedent = _local.precedent, None
    outer = _local.recording
    with events.observe_reads() as observed:
        if precedent is not None:
            guards.inherit_attributes(precedent)
            _inherit_polled(observed.reads, precedent)
        recording = _Recording(guards, observed.reads)
        try:
            _set_recording(recording)
            yield
        finally:
            _set_recording(outer)
    recording.finish()
    polled, guards.exposed_objects = observed.finish()
    guards.polled = PolledGuards(polled) if polled else None


def _set_recording(recording: _Recording | None) -> None:
    _local.recording = recording
    with _lock:
        (_tracing_threads.add if recording else _tracing_threads.discard)(threading.get_ident())
        for cls in guard.component_classes:
            is_intercepted = "__getattribute__" in vars(cls)
            if _tracing_threads and not is_intercepted:
                cls.__getattribute__ = _intercept_read  # type: ignore[assignment, method-assign]
            elif is_intercepted and not _tracing_threads:
                del cls.__getattribute__


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    _tracing_threads.clear()
    _set_recording(_local.recording)


os.register_at_fork(after_in_child=_forget_other_threads)


def _intercept_read(owner: Any, name: str) -> Any:
    if (recording := _local.recording) is not None:
        component = recording.components.get(id(owner))
        if component is None or name not in component[1]:
            recording.note_read(owner, name)
        # A layer may keep a tensor for `compute_loss`, and another thread's call may overwrite it.
        elif (own := recording.writes.get(name)) and own.get(id(owner), ABSENT) is not ABSENT:
            return own[id(owner)]
    return _get_attribute(owner, name)


def add_guards(guards: GuardSet) -> None:
    """As if the trace that recorded `guards` had been a part of the current one."""
    if (recording := _local.recording) is not None:
        recording.inherit(guards)


def note_change(owner: Any, name: str, before: Any, after: Any) -> None:
    if not are_same(before, after):
        record_change(owner, name)
    if (recording := _local.recording) is not None:
        recording.note_write(owner, name, before, after)
