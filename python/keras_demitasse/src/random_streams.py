"""The state of TensorFlow's stateful random ops, by the rules in docs/random.md.

A stream is an engine variable, so a compiled step advances it at each call.
"""

import contextlib
import contextvars
import dataclasses
import hashlib
import secrets
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import cells
from keras_demitasse.src.call_sites import SiteTracker
from keras_demitasse.src.compat import scopes

# TensorFlow reduces seeds by this modulus, and has this global seed if only the op's is set.
_SEED_MODULUS = 2**31 - 1
_DEFAULT_GLOBAL_SEED = 87654321


def _make_words(first: int, second: int) -> Tensor:
    words = np.array([first % 2**32, second % 2**32], "uint32")
    return engine.from_array(words, [2], "uint32")


class _Stream:
    def __init__(self, global_seed: int | None, op_seed: int | None) -> None:
        self.global_seed, self.op_seed = global_seed, op_seed
        self.is_in_a_program = False
        with engine.EagerScope():
            self.initial_state = self._compute_initial_state()
            self.state = engine.Variable(self.initial_state)
        _settings.streams.add(self)

    def reseed(self, global_seed: int | None) -> None:
        self.global_seed = global_seed
        self.initial_state = self._compute_initial_state()

    def restart(self) -> None:
        self.state.assign(self.initial_state)

    def advance(self, sample_count: int) -> Tensor:
        self.is_in_a_program |= engine.is_tracing()
        key = self.state.read()
        cells.assign(self.state, engine.add(key, _make_words(sample_count, 1)))
        return key

    def _compute_initial_state(self) -> Tensor:
        if self.global_seed is None and self.op_seed is None:
            return _make_words(secrets.randbits(32), secrets.randbits(32))
        global_seed = _DEFAULT_GLOBAL_SEED if self.global_seed is None else self.global_seed
        seeds = f"{global_seed % _SEED_MODULUS} {self.op_seed}".encode()
        digest = int.from_bytes(hashlib.blake2b(seeds, digest_size=8).digest())
        return _make_words(digest, digest >> 32)


@dataclasses.dataclass
class _Settings:
    global_seed: int | None = None
    requires_seed: bool = False
    streams: weakref.WeakSet[_Stream] = dataclasses.field(default_factory=weakref.WeakSet)
    # By kernel and op seed. The ops that have no seed share one.
    eager_streams: dict[Hashable, _Stream] = dataclasses.field(default_factory=dict)


_settings = _Settings()


class FunctionStreams:
    """The streams of one graph of a function, and those of the calls that are inlined in it."""

    __slots__ = ("by_site", "callees", "unseeded_op_count")

    def __init__(self) -> None:
        self.by_site: dict[Hashable, _Stream] = {}
        self.callees: dict[Hashable, FunctionStreams] = {}
        self.unseeded_op_count = 0

    def copy_from(self, source: "FunctionStreams") -> None:
        for site in self.by_site.keys() - source.by_site.keys():
            self.by_site[site].restart()
        for site, stream in source.by_site.items():
            if site not in self.by_site:
                self.by_site[site] = _Stream(stream.global_seed, stream.op_seed)
            self.by_site[site].state.assign(stream.state.read())
        self.unseeded_op_count = max(self.unseeded_op_count, source.unseeded_op_count)
        for site in self.callees.keys() | source.callees.keys():
            callee = self.callees.setdefault(site, FunctionStreams())
            callee.copy_from(source.callees.get(site) or FunctionStreams())


@dataclasses.dataclass(slots=True)
class _Call:
    streams: FunctionStreams
    sites: SiteTracker
    global_seed: int | None
    is_traced: bool
    # The sites of the enclosing loops whose bodies are functions.
    loop_sites: tuple[Hashable, ...] = ()

    def identify_site(self, label: Hashable) -> Hashable:
        return self.loop_sites, self.sites.identify_site(label)


_current_call: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("call", default=None)


def _get_call() -> _Call | None:
    """None for the work that TensorFlow lifts out of a graph, such as initializing weights."""
    call = _current_call.get()
    if call is None or (call.is_traced and not engine.is_tracing()) or scopes.infers_shapes():
        return None
    return call


def _run_in(call: _Call | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _current_call.set(call)
    try:
        return function(*args, **kwargs)
    finally:
        _current_call.reset(token)


def call_as_graph(
    streams: FunctionStreams, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Calls a function that TensorFlow would run as a graph, whose ops draw from `streams`."""
    caller = _get_call() or _settings
    call = _Call(streams, SiteTracker(sys._getframe()), caller.global_seed, engine.is_tracing())
    return _run_in(call, function, *args, **kwargs)


def call_eagerly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that TensorFlow runs eagerly even inside a graph."""
    return _run_in(None, function, *args, **kwargs)


def is_in_graph() -> bool:
    return _get_call() is not None


def get_callee_streams(callee: Hashable) -> FunctionStreams | None:
    """The streams of a function that the current graph calls from here, if there is a graph."""
    if (call := _get_call()) is None:
        return None
    return call.streams.callees.setdefault(call.identify_site(callee), FunctionStreams())


def wrap_loop_body(body: Callable[..., Any]) -> Callable[..., Any]:
    """All calls of the result execute the same ops, as the iterations of a graph loop do."""
    if (call := _get_call()) is None:
        return body
    loop_sites = (call.identify_site("loop"),)

    def run_iteration(*args: Any, **kwargs: Any) -> Any:
        sites = SiteTracker(sys._getframe())
        iteration = dataclasses.replace(call, sites=sites, loop_sites=loop_sites)
        return _run_in(iteration, body, *args, **kwargs)

    return run_iteration


def note_iteration(is_first: bool = False) -> None:
    """Reports that a tensor or a dataset is being read, possibly by a loop statement."""
    if (call := _current_call.get()) is not None:
        call.sites.note_iteration(is_first)


def set_global_seed(seed: int | None) -> None:
    if (call := _get_call()) is not None:
        call.global_seed = seed
        return
    _settings.global_seed = seed
    _settings.eager_streams = {
        key: stream for key, stream in _settings.eager_streams.items() if stream.is_in_a_program
    }
    with engine.EagerScope():
        for stream in _settings.eager_streams.values():
            stream.reseed(seed)
        for stream in list(_settings.streams):
            stream.restart()


def require_seeds() -> None:
    _settings.requires_seed = True


def are_seeds_required() -> bool:
    return _settings.requires_seed


def draw_key(op_seed: int | None, kernel: Hashable, sample_count: int) -> Tensor:
    """The key for an op. Eager ops with one `op_seed` share a stream if `kernel` is equal."""
    call = _get_call()
    global_seed = (call or _settings).global_seed
    if op_seed is None and global_seed is None:
        if _settings.requires_seed:
            raise RuntimeError(
                "A random op needs a seed, because `enable_op_determinism` was called. Call "
                "`tf.random.set_seed` first, or pass the op a `seed`."
            )
        call = None
    op_seed = None if op_seed is None else op_seed % _SEED_MODULUS
    if call is None:
        key = None if op_seed is None else (kernel, op_seed)
        if key not in _settings.eager_streams:
            _settings.eager_streams[key] = _Stream(_settings.global_seed, op_seed)
        return _settings.eager_streams[key].advance(0 if op_seed is None else sample_count)
    site, streams = call.identify_site((kernel, op_seed)), call.streams
    if site not in streams.by_site:
        if op_seed is None:
            op_seed = streams.unseeded_op_count
            streams.unseeded_op_count += 1
        streams.by_site[site] = _Stream(global_seed, op_seed)
    return streams.by_site[site].advance(sample_count)


@contextlib.contextmanager
def preserve_states() -> Iterator[None]:
    """Undoes the draws of an eager block, so that running it again repeats them."""
    states = {stream: stream.state.read() for stream in list(_settings.streams)}
    try:
        yield
    finally:
        for stream in list(_settings.streams):
            stream.state.assign(states.get(stream, stream.initial_state))
