"""A mask passes through recurrent layers and their wrappers, so padding changes no result."""

import keras
import numpy as np
import pytest
from keras import layers

pytestmark = pytest.mark.filterwarnings("error:.*does not support masking")

SEQUENCE_LAYERS = {
    "lstm": lambda: [layers.LSTM(3, return_sequences=True)],
    "gru": lambda: [layers.GRU(3, return_sequences=True)],
    "cell": lambda: [layers.RNN(layers.SimpleRNNCell(3), return_sequences=True)],
    "bidirectional": lambda: [layers.Bidirectional(layers.GRU(3, return_sequences=True))],
    "time_distributed": lambda: [layers.TimeDistributed(layers.Dense(3, bias_initializer="ones"))],
}
RANDOM = np.random.default_rng(0)


def assert_padding_is_ignored(model, sequences):
    padded = np.concatenate([sequences, np.zeros_like(sequences[:, :2])], axis=1)
    expected = model(sequences)
    np.testing.assert_allclose(model(padded), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(padded, verbose=0), expected, atol=1e-6)


@pytest.mark.parametrize("name", SEQUENCE_LAYERS)
def test_the_next_recurrent_layer_skips_padding(name, tmp_path):
    stack = [layers.Masking(), *SEQUENCE_LAYERS[name](), layers.GRU(2, bias_initializer="ones")]
    keras.Sequential([keras.Input((None, 2)), *stack]).save(tmp_path / "model.keras")
    model = keras.models.load_model(tmp_path / "model.keras")
    assert_padding_is_ignored(model, RANDOM.normal(size=(2, 3, 2)).astype("float32"))


def test_a_mask_passes_through_a_convolutional_lstm():
    frames, mask = keras.Input((None, 4, 1)), keras.Input((None,), dtype="bool")
    hidden = layers.ConvLSTM1D(2, 1, return_sequences=True)(frames, mask=mask)
    model = keras.Model([frames, mask], layers.ConvLSTM1D(2, 1)(hidden))
    x = RANDOM.normal(size=(1, 4, 4, 1)).astype("float32")
    expected = model([x[:, :2], np.ones((1, 2), bool)])
    np.testing.assert_allclose(model([x, np.array([[1, 1, 0, 0]], bool)]), expected, atol=1e-6)


def test_a_time_distributed_embedding_masks_words_and_empty_sentences():
    embedding, word_encoder, sentence_encoder = (
        layers.Embedding(9, 3, mask_zero=True),
        layers.GRU(3, bias_initializer="ones"),
        layers.GRU(2, bias_initializer="ones"),
    )
    wrappers = [layers.TimeDistributed(layer) for layer in (embedding, word_encoder)]
    model = keras.Sequential([keras.Input((3, 4), dtype="int32"), *wrappers, sentence_encoder])
    document = np.array([[[1, 2, 0, 0], [3, 4, 0, 0], [0, 0, 0, 0]]])
    expected = sentence_encoder(word_encoder(embedding(document[0, :2, :2]))[None])
    np.testing.assert_allclose(model.predict(document, verbose=0), expected, atol=1e-6)


def test_the_states_of_a_stateful_bidirectional_layer_have_no_mask():
    inner_layer = layers.GRU(2, return_sequences=True, return_state=True, stateful=True)
    outputs = layers.Bidirectional(inner_layer)(layers.Masking()(np.array([[[1.0], [0.0]]])))
    masks = [getattr(output, "_keras_mask", None) for output in outputs]
    assert masks[0].numpy().tolist() == [[True, False]] and masks[1:] == [None, None]
