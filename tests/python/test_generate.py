"""A model with the methods of KerasHub's language models. tests/peers has the real ones."""

import os
import re
import signal
import threading
import weakref

import keras
import numpy as np
import pytest
from keras import ops

WORDS, WIDTH, LAYERS = 11, 8, 3
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(WORDS, WIDTH)).astype("float32")
KERNELS = RANDOM.normal(size=(LAYERS, WIDTH, WIDTH)).astype("float32")


class Sampler:
    def __init__(self):
        self.shift = 0


class Averaging(keras.Model):
    """Each layer adds to a token the mean of what it has cached for the tokens so far."""

    def __init__(self):
        super().__init__()
        self.table, self.kernels = keras.Variable(TABLE), keras.Variable(KERNELS)
        self.sampler = Sampler()
        self.lengths = []

    def make_generate_function(self):
        self.generate_function = self.generate_step
        return self.generate_function

    def call_with_cache(self, token_ids, cache, cache_update_index):
        self.lengths.append(token_ids.shape[1])
        x, caches = ops.take(self.table, token_ids, 0), []
        seen = ops.arange(cache.shape[2]) <= ops.arange(x.shape[1])[:, None] + cache_update_index
        for i in range(LAYERS):
            update = ops.tanh(ops.matmul(x, self.kernels[i]))
            caches.append(ops.slice_update(cache[:, i], [0, cache_update_index, 0], update))
            x += ops.matmul(seen / ops.sum(seen, 1, True), caches[-1]) * 4
        return ops.matmul(x, ops.transpose(self.table)), x, ops.stack(caches, 1)

    def generate_step(self, inputs, stop_token_ids=None):
        tokens = inputs["token_ids"]
        cache = self.call_with_cache(tokens, ops.zeros((1, LAYERS, tokens.shape[1], WIDTH)), 0)[2]

        def turn(at, tokens, cache):
            logits, _, cache = self.call_with_cache(ops.slice(tokens, [0, at], [1, 1]), cache, at)
            word = (ops.argmax(logits, -1) + self.sampler.shift) % WORDS
            return at + 1, ops.slice_update(tokens, [0, at + 1], word), cache

        start = ops.sum(inputs["padding_mask"]) - 1
        return ops.while_loop(
            lambda at, *_: at < tokens.shape[1] - 1, turn, (start, tokens, cache)
        )[1]


def reference(prompt, length, shift):
    tokens = list(prompt)
    while len(tokens) < length:
        x = TABLE[tokens].astype("float64")
        for kernel in KERNELS:
            x = x + 4 * np.cumsum(np.tanh(x @ kernel), 0) / np.arange(1, len(x) + 1)[:, None]
        tokens.append((np.argmax(TABLE @ x[-1]) + shift) % WORDS)
    return tokens


def padded(prompt, length):
    mask = np.arange(length)[None] < len(prompt)
    return {"token_ids": np.pad(prompt, (0, length - len(prompt)))[None], "padding_mask": mask}


def test_one_program_reads_any_prompt_in_chunks_and_updates_the_cache_in_place():
    model = Averaging()
    generate = model.make_generate_function()
    for shift in np.array([0, 3]):
        model.sampler.shift = shift
        for count in (1, 66, 67, 131, 140):
            prompt = RANDOM.integers(0, WORDS, count, "int32")
            np.testing.assert_array_equal(
                generate(padded(prompt, 150))[0], reference(prompt, 150, shift)
            )
    assert model.lengths == [66, 1] * 2
    text = generate._programs._latest_first()[0][1].program.describe()
    assert "concatenate" not in text and not re.search(rf"\[1,150,{WORDS}\]", text)


def test_a_replaced_weight_is_used_and_the_old_one_freed_without_a_collection():
    model, inputs = Averaging(), padded(np.array([1, 2], "int32"), 6)
    right, model.table = model.table, keras.Variable(-TABLE[::-1])
    generate = model.make_generate_function()
    assert not np.array_equal(generate(inputs)[0], reference([1, 2], 6, 0))
    old = weakref.ref(model.table)
    del model.table
    model.table = right
    np.testing.assert_array_equal(generate(inputs)[0], reference([1, 2], 6, 0))
    assert old() is None


def test_a_model_that_ignores_where_a_call_begins_keeps_its_results():
    class Careless(Averaging):
        def call_with_cache(self, token_ids, cache, cache_update_index):
            shifted = (token_ids + ops.arange(token_ids.shape[1])) % WORDS
            return super().call_with_cache(shifted, cache, cache_update_index)

    model, inputs = Careless(), padded(RANDOM.integers(0, WORDS, 100, "int32"), 112)
    with pytest.warns(UserWarning, match="depend on where a call with its cache begins"):
        got = model.make_generate_function()(inputs)
    np.testing.assert_array_equal(got, model.generate_step(inputs))


def test_a_model_that_reads_values_says_that_it_is_slow():
    class Curious(Averaging):
        def generate_step(self, inputs, stop_token_ids=None):
            assert int(ops.sum(inputs["padding_mask"])) == 2
            return super().generate_step(inputs)

    prompt = np.array([1, 2], "int32")
    with pytest.warns(UserWarning, match="`generate` of model 'curious' cannot be compiled"):
        tokens = Curious().make_generate_function()(padded(prompt, 5))
    np.testing.assert_array_equal(tokens[0], reference(prompt, 5, 0))


@pytest.mark.usefixtures("default_ctrl_c")
def test_ctrl_c_stops_it():
    class Endless(Averaging):
        def generate_step(self, inputs, stop_token_ids=None):
            return ops.while_loop(lambda x: x > 0, ops.abs, (inputs["start"],))

    generate = Endless().make_generate_function()
    generate({"start": np.int32(0)})
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        generate({"start": np.int32(1)})
