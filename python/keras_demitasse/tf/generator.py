"""`tf.random.Generator`. Its state has TensorFlow's layout: the counter's words, then the key."""

import enum
import inspect
import math
import secrets
from typing import Any, Self

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipeline_seeds, pipelines, random_streams
from keras_demitasse.src.checkpoints.deferral import AutoTrackable
from keras_demitasse.src.compat.names import KerasVariable, tree
from keras_demitasse.src.convert import Ints, Value
from keras_demitasse.src.replicas.context import mix_replica_id
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.ops.random import get_algorithm_id
from keras_demitasse.tf.values import integer, integers, tensor
from keras_demitasse.tf.variables import Variable

Algorithm = enum.Enum("Algorithm", "PHILOX THREEFRY AUTO_SELECT")

# TensorFlow advances the counter by this much for each sample.
_COUNTER_STEP = 256
# An odd constant that spreads the counter's upper word over the key's bits.
_MULTIPLIER = 0x2545F4914F6CDD1D


def _get_state_size(alg: Any) -> int:
    return 2 if get_algorithm_id(alg) == Algorithm.THREEFRY.value else 3


def _convert_words(words: Value) -> Tensor:
    def wrap(word: Any) -> Any:
        return (word + 2**63) % 2**64 - 2**63 if isinstance(word, int) else word

    return tensor(tree.map_structure(wrap, words), "int64")


def _convert_state(state: Value, alg: Any) -> Tensor:
    words = _convert_words(state)
    if words.shape != (size := _get_state_size(alg),):
        raise ValueError(f"`state` must have shape ({size},), got {words.shape}.")
    return words


def _join_state(key: Value, counter: Value) -> Tensor:
    return engine.concatenate([_convert_words(counter), _convert_words(key)[None]], 0)


def create_rng_state(seed: Value, alg: Any) -> Tensor:
    size = _get_state_size(alg)
    if isinstance(seed, int):
        seed = [seed >> 64 * index for index in range(size)]
    words = engine.ravel(_convert_words(seed))[:size]
    return engine.concatenate([engine.full([size - words.size], 0, "int64"), words], 0)


def _reject_under_determinism(name: str) -> None:
    if random_streams.are_seeds_required():
        raise RuntimeError(f"`{name}` has no seed, but `enable_op_determinism` was called.")


class Generator(AutoTrackable):
    def __init__(self, copy_from: Any = None, state: Value = None, alg: Any = None) -> None:
        if (copy_from is None) == (state is None) or (state is None) != (alg is None):
            raise ValueError("A `Generator` needs either `copy_from`, or `state` and `alg`.")
        if copy_from is not None:
            state, alg = copy_from.state.value, copy_from.algorithm
        self._alg = get_algorithm_id(alg)
        with engine.EagerScope():
            words = _convert_state(state, alg)
        is_variable = isinstance(state, KerasVariable)
        self._state_var = state if is_variable else Variable(words, False, name="StateVar")

    @classmethod
    def from_state(cls, state: Value, alg: Any) -> Self:
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Value, alg: Any = None) -> Self:
        alg = Algorithm.PHILOX if alg is None else alg
        with engine.EagerScope():
            return cls(state=create_rng_state(seed, alg), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Self:
        _reject_under_determinism("from_non_deterministic_state")
        return cls.from_seed(secrets.randbits(192), alg)

    @classmethod
    def from_key_counter(cls, key: Value, counter: Value, alg: Any) -> Self:
        with engine.EagerScope():
            return cls(state=_join_state(key, counter), alg=alg)

    @property
    def state(self) -> Any:
        return self._state_var

    @property
    def algorithm(self) -> int:
        return self._alg

    @property
    def key(self) -> Tensor:
        return self._state_var[-1]

    def reset(self, state: Value) -> None:
        self._state_var.assign(_convert_state(state, self._alg))

    def reset_from_seed(self, seed: Value) -> None:
        self.reset(create_rng_state(seed, self._alg))

    def reset_from_key_counter(self, key: Value, counter: Value) -> None:
        self.reset(_join_state(key, counter))

    def skip(self, delta: Value) -> Tensor:
        state = self._state_var.value
        step = tensor([_COUNTER_STEP, 0, 0][: state.size], "int64")
        self._state_var.assign(engine.add(state, engine.multiply(step, tensor(delta, "int64"))))
        return state

    def _advance(self, sample_count: int) -> Tensor:
        """A stateless seed. Each of its words has half of the counter and half of the key."""
        counter, *upper_words, key = engine.unstack(self.skip(sample_count), 0)
        for word in upper_words:
            key = engine.add(key, engine.multiply(word, tensor(_MULTIPLIER, "int64")))
        shifts = tensor([0, 32], "int64")
        counter_halves = engine.left_shift(engine.right_shift(counter, shifts), 32)
        key_halves = engine.cast(engine.right_shift(key, shifts), "int32")
        return engine.add(counter_halves, engine.cast(key_halves, "int64"))

    def _draw(self, distribution: str, shape: Ints, *args: Any) -> Any:
        if pipelines.is_traced():
            is_static = isinstance(shape, (list, tuple)) and all(type(x) is int for x in shape)
            sample_count = math.prod(shape) if is_static else 1
            seed = pipeline_seeds.draw_seed(lambda: self._advance(sample_count))
        else:
            seed = mix_replica_id(self._advance(math.prod(integers(shape))))
        return dispatch.FUNCTIONS[f"random.stateless_{distribution}"](shape, seed, *args)

    def normal(
        self,
        shape: Ints,
        mean: Value = 0.0,
        stddev: Value = 1.0,
        dtype: Any = "float32",
        name: str | None = None,
    ) -> Any:
        return self._draw("normal", shape, mean, stddev, dtype)

    def truncated_normal(
        self,
        shape: Ints,
        mean: Value = 0.0,
        stddev: Value = 1.0,
        dtype: Any = "float32",
        name: str | None = None,
    ) -> Any:
        return self._draw("truncated_normal", shape, mean, stddev, dtype)

    def uniform(
        self,
        shape: Ints,
        minval: Value = 0,
        maxval: Value = None,
        dtype: Any = "float32",
        name: str | None = None,
    ) -> Any:
        return self._draw("uniform", shape, minval, maxval, dtype)

    def uniform_full_int(self, shape: Ints, dtype: Any = "uint64", name: str | None = None) -> Any:
        return self._draw("uniform", shape, None, None, dtype)

    def binomial(
        self,
        shape: Ints,
        counts: Value,
        probs: Value,
        dtype: Any = "int32",
        name: str | None = None,
    ) -> Any:
        return self._draw("binomial", shape, counts, probs, dtype)

    def make_seeds(self, count: Ints = 1) -> Any:
        keys = self.uniform_full_int([count], "int64")
        return dispatch.FUNCTIONS["stack"]([keys, dispatch.FUNCTIONS["zeros_like"](keys)])

    def split(self, count: Ints = 1) -> list[Self]:
        counter = [0] * (_get_state_size(self._alg) - 1)
        keys = engine.unstack(self.uniform_full_int([integer(count)], "int64"), 0)
        return [self.from_key_counter(key, counter, self._alg) for key in keys]


_global_generator: Generator | None = None


def get_global_generator() -> Generator:
    global _global_generator
    if _global_generator is None:
        _reject_under_determinism("get_global_generator")
        _global_generator = Generator.from_non_deterministic_state()
    return _global_generator


def set_global_generator(generator: Generator) -> None:
    global _global_generator
    _global_generator = generator


for _function in filter(inspect.isfunction, [get_global_generator, *vars(Generator).values()]):
    _function.__module__ = dispatch.LEFT_BY_AUTOGRAPH

NAMES: dict[str, Any] = {
    f"random.{x.__name__} random.experimental.{x.__name__}": x
    for x in (Algorithm, Generator, create_rng_state, get_global_generator, set_global_generator)
}
