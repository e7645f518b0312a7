"""Which reads of user code are guarded. The oracle is the same code, run again without a trace."""

import argparse
import collections
import contextlib
import contextvars
import copy
import cProfile
import dataclasses
import functools
import io
import logging
import operator
import os
import pdb
import sys
import threading
import types
import weakref

import numpy as np
import pytest

from keras_demitasse.src.guards import events, guard, polling


class Cached:
    """Runs `function` again only if a guard fails, as a compiled step does."""

    def __init__(self, function):
        self.function, self.guards, self.trace_count = function, None, 0

    def __call__(self):
        if self.guards is None or self.guards.find_failed():
            self.trace_count += 1
            with events.observe_reads() as observed:
                self.result = self.function()
            self.guards = polling.PolledGuards(observed.finish()[0])
        return self.result


PRELUDE = """
@dataclasses.dataclass
class Config:
    gain: float = 1.0
    step: int = 0
    inner: object = None
    shared = 1.0

    @property
    def doubled(self):
        return 2 * self.gain

    @property
    def nested(self):
        return self.inner

    @functools.cached_property
    def table(self):
        return [self.gain]

    @classmethod
    def get_shared(cls):
        return cls.shared

class Derived(Config):
    def get_base_shared(self):
        return super().shared

class Slotted:
    __slots__ = ("gain", "step")

class AttributeDict(dict):
    __getattr__ = dict.__getitem__

class Flags:
    def __init__(self):
        self.__dict__["values"] = {"gain": 1.0, "step": 0}

    def __getattr__(self, name):
        return self.values[name]

def make_closure():
    gain, step = 1.0, 0
    def get_gain(use_step=False):
        return step if use_step else gain
    def set_values(new_gain, new_step):
        nonlocal gain, step
        gain, step = new_gain, new_step
    return get_gain, set_values

def read_gain(settings):
    return settings["gain"]

def read_default(gain=1.0, *, shift=0.0, table=[1.0]):
    return gain + shift + table[0]

def read_optional():
    try:
        return config.extra.real
    except AttributeError:
        return 0

def import_gain():
    from guarded_settings import GAIN
    return GAIN

def get_config():
    return config

def yield_gains():
    for one in configs:
        yield one.gain

def scale_all(values):
    return [x * GAIN for x in values]

def match_gain():
    match config:
        case Config(gain=gain):
            return gain

def read_alias():
    alias = state
    return alias["gain"]

@functools.cache
def get_cached_config():
    return Config()

GAIN, STEP, IS_VERBOSE, NAME, SCALAR = 1.0, 0, False, "gain", np.float32(0.0)
config, derived, configs = Config(inner=Config()), Derived(), [Config(), Config()]
slotted = Slotted()
slotted.gain = 1.0
args, local = argparse.Namespace(gain=1.0, step=0), threading.local()
local.gain = 1.0
state = {"gain": 1.0, "step": 0, "nested": {"rates": [1.0, [2.0]]}, (0, 1): 1.0}
attribute_dict, flags = AttributeDict(gain=1.0, step=0), Flags()
numbers, tags, queue = [1.0, 2.0], {"a"}, collections.deque([1.0])
ordered, buffer = collections.OrderedDict(a=1, b=2), bytearray(2)
keys = (small := {'a': 1}).keys()
chain = collections.ChainMap({}, state)
array, matrix = np.ones(4), np.ones((4, 4))
column = matrix[:, 1]
pair = collections.namedtuple("Pair", "rates config")([1.0], Config())
get_gain, set_values = make_closure()
scale = functools.partial(np.multiply, array)
variable = contextvars.ContextVar("gain")
reference = weakref.ref(config)
get_cached_config()
"""

# An expression; a change that alters its value; a change that it does not read.
CASES = [
    ("GAIN", "GAIN = 2.0", "STEP += 1; GAIN = float('1')"),
    ("STEP if IS_VERBOSE else GAIN", "IS_VERBOSE = True", "STEP += 1"),
    ("IS_VERBOSE and STEP or GAIN", "GAIN = 2.0", "STEP += 1"),
    ("np.signbit(SCALAR)", "SCALAR = np.float32(-0.0)", "SCALAR = np.float32(0.0)"),
    ("globals()[NAME.upper()]", "GAIN = 2.0", "pass"),
    ("globals()['GAIN']", "GAIN = 2.0", "STEP += 1"),
    ("eval('config.gain')", "config.gain = 2.0", "config.step += 1"),
    ("settings.GAIN", "settings.GAIN = 2.0", "settings.STEP = 1"),
    ("import_gain()", "settings.GAIN = 2.0", "settings.STEP = 1"),
    ("get_gain()", "set_values(2.0, 0)", "set_values(1.0, 1)"),
    ("read_default()", "read_default.__defaults__ = (2.0,)", "pass"),
    ("read_default()", "read_default.__kwdefaults__['shift'] = 2.0", "pass"),
    ("read_default()", "read_default.__kwdefaults__['table'][0] = 2.0", "pass"),
    ("get_config().gain", "get_config.__code__ = (lambda: Config(3)).__code__", "pass"),
    ("config.gain", "config.gain = 2.0", "config.step += 1; configs[0].gain = 5"),
    ("config.gain", "config = Config(2.0)", "pass"),
    ("config.doubled", "config.gain = 2.0", "config.step += 1"),
    ("config.doubled", "Config.doubled = 5", "pass"),
    ("config.nested.gain", "config.inner.gain = 2.0", "config.inner.step += 1"),
    ("config.table[0]", "config.table[0] = 2.0", "config.step += 1"),
    ("config.table[0]", "config.gain = 2.0; del config.table", "pass"),
    ("get_config().gain", "config.gain = 2.0", "config.step += 1"),
    ("get_cached_config().gain", "get_cached_config().gain = 2.0", "pass"),
    ("reference().gain", "config.gain = 2.0", "config.step += 1"),
    ("(config if GAIN else derived).gain", "config.gain = 2.0", "config.step += 1"),
    ("config.shared", "Config.shared = 2.0", "Config.other = 1"),
    ("config.shared", "config.shared = 2.0", "pass"),
    ("derived.shared", "Derived.shared = 2.0", "pass"),
    ("Derived.get_shared()", "Config.shared = 2.0", "pass"),
    ("type(derived).shared", "Config.shared = 2.0", "pass"),
    ("derived.get_base_shared()", "Config.shared = 2.0", "pass"),
    ("read_optional()", "config.extra = 2.0", "config.step += 1"),
    ("getattr(config, NAME)", "config.gain = 2.0", "config.step += 1"),
    ("getattr(config, 'extra', 0)", "Config.extra = 2.0", "config.step += 1"),
    ("getattr(config, f'{NAME}')", "config.gain = 2.0", "pass"),
    ("getattr(config, 'gain' if GAIN else 'step')", "config.gain = 2.0", "pass"),
    ("getattr(get_config(), NAME)", "config.gain = 2.0", "config.step += 1"),
    ("hasattr(config, 'extra')", "config.extra = 2.0", "config.step += 1"),
    ("vars(args)['gain']", "args.gain = 2.0", "args.step += 1"),
    ("dict(**vars(args))", "args.extra = 2.0", "pass"),
    ("dict(vars(get_config()))['gain']", "config.gain = 2.0", "pass"),
    ("get_config().__dict__['gain']", "config.gain = 2.0", "pass"),
    ("dataclasses.asdict(config)", "config.inner.gain = 2.0", "pass"),
    ("copy.copy(config).gain", "config.gain = 2.0", "pass"),
    ("operator.attrgetter('inner.gain')(config)", "config.inner.gain = 2.0", "pass"),
    ("max(map(operator.attrgetter('gain'), configs))", "configs[1].gain = 2.0", "pass"),
    ("slotted.gain", "slotted.gain = 2.0", "slotted.step = 1"),
    ("args.gain", "args.gain = 2.0", "args.step += 1"),
    ("local.gain", "local.gain = 2.0", "local.step = 1"),
    ("variable.get(0)", "variable.set(2.0)", "pass"),
    ("attribute_dict.gain", "attribute_dict['gain'] = 2.0", "attribute_dict['step'] += 1"),
    ("flags.gain", "flags.values['gain'] = 2.0", "flags.values['step'] += 1"),
    ("state['gain']", "state['gain'] = 2.0", "state['step'] += 1"),
    ("state[NAME]", "NAME = 'step'", "state['step'] += 1"),
    ("state[0, 1]", "state[0, 1] = 2.0", "state['step'] += 1"),
    ("state[NAME.lower()]", "state['gain'] = 2.0", "pass"),
    ("state.get('extra', 0)", "state['extra'] = 2.0", "state['step'] += 1"),
    ("state.get('nested')['rates'][0]", "state['nested']['rates'][0] = 2.0", "state['step'] += 1"),
    ("state.get('extra' if GAIN else 'step')", "state['extra'] = 2.0", "pass"),
    ("'extra' in state", "state['extra'] = 2.0", "state['step'] += 1"),
    ("read_gain(state)", "state['gain'] = 2.0", "state['step'] += 1"),
    ("read_alias()", "state['gain'] = 2.0", "state['step'] += 1"),
    ("repr(state['nested'])", "state['nested']['rates'][1].append(3)", "state['step'] += 1"),
    ("[x for x in state.values()]", "state['step'] += 1", "pass"),
    ("chain['gain']", "state['gain'] = 2.0", "state['step'] += 1"),
    ("os.environ.get('GUARDED')", "os.environ['GUARDED'] = '2'", "os.environ['GUARDED'] = '1'"),
    ("os.getenv('GUARDED')", "os.environ['GUARDED'] = '2'", "pass"),
    ("sum(numbers)", "numbers[1] = 3.0", "numbers[0] = float('1')"),
    ("numbers[-1]", "numbers.append(3.0)", "numbers[0] = 5.0"),
    ("numbers[1:]", "numbers[1] = 3.0", "pass"),
    ("len(numbers)", "numbers.append(3.0)", "numbers[0] = 5.0"),
    ("1 if numbers else 0", "numbers.clear()", "numbers.append(3.0)"),
    ("max(*numbers)", "numbers[1] = 3.0", "pass"),
    ("'b' in tags", "tags.add('b')", "pass"),
    ("sum(queue)", "queue.append(1.0)", "pass"),
    ("[x.gain for x in configs]", "configs[1].gain = 2.0", "configs[1].step += 1"),
    ("sum(yield_gains())", "configs[1].gain = 2.0", "configs[1].step += 1"),
    ("sorted(configs, key=lambda x: x.gain)[0] is configs[0]", "configs[0].gain = 2.0", "pass"),
    ("pair.rates[0] + pair.config.gain", "pair.rates[0] = 2.0", "pair.config.step += 1"),
    ("[scale_all(x) for x in (range(200), [1] * 200, [array])][2]", "array[3] = 2.0", "pass"),
    ("sum([numbers[i // 500] * GAIN for i in range(501)])", "numbers[1] = 3.0", "STEP += 1"),
    ("sum([GAIN if i == 500 else i for i in range(501)])", "GAIN = 2.0", "STEP += 1"),
    ("next(iter(ordered))", "ordered.move_to_end('a')", "pass"),
    ("'a' in keys", "del small['a']", "pass"),
    ("buffer[0]", "buffer[0] = 2", "pass"),
    ("match_gain()", "config.gain = 2.0", "pass"),
    ("array.sum()", "array[3] = 2.0", "array[:] = 1"),
    ("array[3]", "array *= 2", "pass"),
    ("np.sum(column)", "matrix[3, 1] = 2.0", "matrix[3, 2] = 2.0"),
    ("scale(2).sum()", "array[3] = 2.0", "pass"),
    ("array.shape[0] + len(array)", "array = np.ones(5)", "array[3] = 2.0"),
]


@pytest.fixture
def namespace(monkeypatch):
    settings = types.ModuleType("guarded_settings")
    settings.GAIN = 1.0
    monkeypatch.setitem(sys.modules, "guarded_settings", settings)
    monkeypatch.setenv("GUARDED", "1")
    modules = (argparse, collections, contextvars, copy, dataclasses, functools, logging, operator)
    script = types.ModuleType("guarded_script")
    monkeypatch.setitem(sys.modules, "guarded_script", script)
    vars(script).update({x.__name__: x for x in (*modules, os, threading, weakref)})
    vars(script).update(np=np, settings=settings)
    exec(compile_prelude(), vars(script))
    return vars(script)


@functools.cache
def compile_prelude():
    return compile(PRELUDE, "<prelude>", "exec")


@pytest.mark.parametrize(("expression", "change", "unrelated_change"), CASES)
def test_a_guard_fails_only_if_what_was_read_changes(
    namespace, expression, change, unrelated_change
):
    function = eval(f"lambda: {expression}", namespace)
    cached = Cached(function)
    before = repr(cached())
    exec(unrelated_change, namespace)
    cached()
    assert cached.trace_count == 1
    exec(change, namespace)
    assert repr(cached()) == repr(function()) != before
    cached()
    assert cached.trace_count == 2


@pytest.mark.parametrize(
    "statement",
    [
        "global STEP; STEP += 1",
        "config.step += 1",
        "get_config().step += 1",
        "Config.shared += 1",
        "type(config).shared += 1",
        "slotted.gain += 1",
        "local.gain += 1",
        "state['step'] += 1",
        "state['step'] += 1; dict(state)",
        "state[NAME.upper()] = state.get(NAME.upper(), 0) + 1",
        "state.update(step=state['step'] + 1)",
        "state.setdefault('log', {}).setdefault(index, []).append(1)",
        "setattr(config, 'calls', getattr(config, 'calls', 0) + 1)",
        "object.__setattr__(config, 'step', config.step + 1)",
        "set_values(get_gain() + 1, 0)",
        "config.step = index; config.step + 1",
        "numbers.append(len(numbers)); sum(numbers); numbers[-1]",
        "numbers[0] += 1; numbers[-2]",
        "numbers.append(1 if GAIN else 2)",
        "global numbers; numbers += [1]",
        "array[index] += 1; array.sum()",
        "np.add(array, 1, out=array)",
    ],
)
def test_state_that_traces_change_causes_no_retrace(namespace, statement):
    exec(f"def run(index):\n    {statement}\n    return GAIN", namespace)
    functions = [Cached(functools.partial(namespace["run"], index)) for index in (0, 1)]
    for function in functions * 3:
        function()
    assert [function.trace_count for function in functions] == [1, 1]
    namespace["GAIN"] = 2.0
    assert functions[0]() == 2.0


@pytest.mark.parametrize("dtype", ["int64", "bool", ">f4", "U3", "M8[s]", "O", "i4,f4"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (400, 400)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_of_any_layout_are_compared(dtype, shape, order):
    array = np.zeros(shape, dtype, order)
    cached = Cached(lambda: array.flat[-1])
    for _ in range(3):
        cached()
    assert cached.trace_count == 1
    array[(-1,) * array.ndim] = 1
    cached()
    assert cached.trace_count == 2


def test_a_cache_that_the_trace_fills_is_guarded():
    table, cache, gain = None, {}, 1.0

    def look_up():
        nonlocal table
        if table is None:
            table = [gain]
        if "gain" not in cache:
            cache["gain"] = gain
        return table[0] + cache["gain"]

    cached = Cached(look_up)
    assert [cached(), cached(), cached.trace_count] == [2.0, 2.0, 1]
    table = [2.0]
    assert cached() == 3.0
    cache["gain"] = 5.0
    assert cached() == 7.0


def test_temporaries_get_no_guards():
    def compute():
        rows = [np.ones(4) * index for index in range(8)]
        options = types.SimpleNamespace(rows=rows)
        return sum(map(lambda x: x.sum() * len(rows), options.rows))  # noqa: C417

    (cached := Cached(compute))()
    assert all(one.owner is globals() for one in cached.guards.guards)


def test_the_state_of_output_streams_is_not_guarded():
    class Stream(io.TextIOBase):
        position = 0

        def write(self, text):
            return self.position

    stream, logger = Stream(), logging.Logger("guarded")
    logger.addHandler(logging.StreamHandler(stream))
    gains = [1.0]
    cached = Cached(lambda: print("traced") or logger.warning("traced") or gains[0])
    with contextlib.redirect_stdout(stream):
        for stream.position in range(3):
            cached()
        gains[0] = 2.0
        assert [cached(), cached.trace_count] == [2.0, 2]


def run_in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_threads_record_their_own_reads_and_see_each_others_writes():
    gains = {"outer": 1.0, "inner": 1.0}

    def read(name):
        return gains[name]

    def interrupt():
        inner()
        gains["outer"] = 2.0

    inner = Cached(lambda: read("inner"))
    outer = Cached(lambda: (read("outer"), run_in_thread(interrupt), read("outer"))[0])
    assert [outer(), outer(), inner()] == [1.0, 2.0, 1.0]
    gains["inner"] = 3.0
    assert [outer(), inner(), outer.trace_count, inner.trace_count] == [2.0, 3.0, 2, 2]


@pytest.mark.parametrize("container", [np.zeros(guard.MAX_COMPARED_BYTES // 4), [0.0] * 30_000])
def test_large_contents_are_sampled_between_full_checks(container, monkeypatch):
    monkeypatch.setattr(polling, "_FULL_CHECK_INTERVAL", 1e9)
    cached = Cached(lambda: np.sum(container))
    assert [cached(), cached()] == [0, 0]
    container[:1000] = [1.0] * 1000
    assert [cached(), cached()] == [1000, 1000]
    container[1001] = 1.0
    polling.request_full_check()
    monkeypatch.setattr(polling, "_FULL_CHECK_INTERVAL", 0)
    assert [cached(), cached()] == [1001, 1001]
    container[1002] = 1.0
    assert [cached(), cached.trace_count] == [1002, 4]


def test_a_tracer_and_a_profiler_keep_their_events():
    gains, lines = [1.0], []

    def read():
        gain = gains[0]
        return 2 * gain

    def trace(frame, event, argument):
        if frame.f_code is read.__code__ and event == "line":
            lines.append(frame.f_lineno - frame.f_code.co_firstlineno)
        return trace

    cached, previous = Cached(read), sys.gettrace()
    with cProfile.Profile() as profile:
        sys.settrace(trace)
        try:
            cached()
            assert sys.gettrace() is trace
        finally:
            sys.settrace(previous)
    assert lines == [1, 2]
    assert [x.callcount for x in profile.getstats() if x.code is read.__code__] == [1]
    gains[0] = 2.0
    assert [cached(), cached(), cached.trace_count] == [4.0, 4.0, 2]


def test_a_breakpoint_inside_a_trace_loses_no_guard():
    gains, is_first = [1.0], iter([True])

    def read():
        if next(is_first, False):
            commands = io.StringIO("next\ncontinue\n")
            pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True, readrc=False).set_trace()
        gain = gains[0]
        return 2 * gain

    cached, previous = Cached(read), sys.gettrace()
    try:
        cached()
    finally:
        sys.settrace(previous)
    gains[0] = 2.0
    assert [cached(), cached(), cached.trace_count] == [4.0, 4.0, 2]
