"""The files that tf_keras writes give its results, also after they are saved again."""

import os
import pickle
import subprocess
import sys

import keras
import keras_2_models
import numpy as np
import pytest
from keras.src.saving.serialization_lib import SafeModeScope

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

CUSTOM_OBJECTS = keras_2_models.create_custom_objects(keras)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keras_2")
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    subprocess.run(
        [sys.executable, keras_2_models.__file__, directory], env=environment, check=True
    )
    return directory


def load_model(path):
    return keras.models.load_model(path, CUSTOM_OBJECTS, safe_mode=False)


def assert_same_predictions(model, expected, label):
    outputs = keras.tree.flatten(model(expected["inputs"], training=False))
    assert len(outputs) == len(expected["outputs"])
    for actual, output in zip(outputs, expected["outputs"], strict=True):
        assert actual.shape == output.shape, label
        np.testing.assert_allclose(actual, output, rtol=1e-4, atol=1e-5, err_msg=label)
    added_loss = float(sum(model.losses))
    np.testing.assert_allclose(added_loss, expected["added_loss"], rtol=1e-4, err_msg=label)
    assert len(model.trainable_weights) == expected["trainable_count"], label


@pytest.mark.parametrize("name", keras_2_models.MODELS)
def test_a_model_predicts_what_tf_keras_did(root, name, tmp_path):
    directory = root / name
    expected = pickle.loads((directory / "expected.pickle").read_bytes())
    for file_name in ("model.h5", "model.keras"):
        model = load_model(directory / file_name)
        model.save(tmp_path / file_name)
        assert_same_predictions(model, expected, file_name)
        assert_same_predictions(load_model(tmp_path / file_name), expected, f"new {file_name}")
    for file_name in ("legacy_weights.h5", "model.weights.h5"):
        with SafeModeScope(False):
            model = keras.models.model_from_json(
                (directory / "model.json").read_text(), CUSTOM_OBJECTS
            )
        model.load_weights(directory / file_name)
        assert_same_predictions(model, expected, file_name)


def assert_same_training(model, expected, label):
    logs = model.train_on_batch(expected["inputs"], expected["labels"], return_dict=True)
    model.train_on_batch(expected["inputs"], expected["labels"])
    for actual, weight in zip(model.get_weights(), expected["weights"], strict=True):
        np.testing.assert_allclose(actual, weight, rtol=1e-4, atol=1e-5, err_msg=label)
    # Keras 3 logs an output's loss only if there are several.
    names = [name for name in expected["logs"] if name in logs or not name.endswith("_loss")]
    actual, values = ([float(x[name]) for name in names] for x in (logs, expected["logs"]))
    np.testing.assert_allclose(actual, values, rtol=1e-4, err_msg=f"{label}: {names}")


@pytest.mark.parametrize("name", keras_2_models.COMPILATIONS)
def test_training_continues_as_in_tf_keras(root, name, tmp_path):
    directory = root / name
    expected = pickle.loads((directory / "expected.pickle").read_bytes())
    # A `.keras` file has no state for a legacy optimizer.
    for file_name in ("model.h5", "model.keras")[: 1 if name.startswith("legacy") else 2]:
        model = load_model(directory / file_name)
        new_paths = [tmp_path / "new.h5", tmp_path / "new.keras"]
        for path in new_paths:
            model.save(path)
        assert_same_training(model, expected, file_name)
        for path in new_paths:
            assert_same_training(load_model(path), expected, f"{path.name} from {file_name}")
