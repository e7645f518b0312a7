"""Weights from Hugging Face, on real data. Debian's dataset-fashion-mnist and fortunes hold it."""

import keras
import keras_hub
import numpy as np
import pytest
from PIL import Image
from skimage import data as photographs

import finetune_bert
import image_data
import transfer_learning
from transfer_learning import IMAGENET_DEVIATION, IMAGENET_MEAN

RESNET = "hf://timm/resnet18.a1_in1k"
TABBY_TIGER_AND_EGYPTIAN_CAT, ESPRESSO = (281, 282, 285), 967


def top_five(policy):
    keras.config.set_dtype_policy(policy)
    model = keras_hub.models.ImageClassifier.from_preset(RESNET, preprocessor=None)
    pictures = [getattr(photographs, name)() for name in ("cat", "coffee", "astronaut", "rocket")]
    x = np.stack([Image.fromarray(picture).resize((224, 224)) for picture in pictures]) / 255
    logits = model.predict_on_batch(((x - IMAGENET_MEAN) / IMAGENET_DEVIATION).astype("float32"))
    return np.argsort(-logits.astype("float32"))[:, :5]


def test_photographs_get_the_top_five_of_a_peer(under):
    theirs = under("jax", top_five, "float32")
    assert theirs[0, 0] in TABBY_TIGER_AND_EGYPTIAN_CAT and theirs[1, 0] == ESPRESSO
    np.testing.assert_array_equal(top_five("float32"), theirs)
    for policy in ("mixed_bfloat16", "mixed_float16"):
        np.testing.assert_array_equal(top_five(policy)[:, 0], theirs[:, 0])


@pytest.mark.slow
def test_transfer_learning_reaches_the_accuracy_of_a_peer(under, tmp_path):
    x, y = image_data.debian_fashion_mnist("t10k")
    for number in range(2000):
        folder = tmp_path / "images" / str(y[number])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[number, ..., 0]).save(folder / f"{number}.png")
    theirs = under("torch", transfer_learning.train, tmp_path / "images", RESNET, "float32", 64)
    ours = transfer_learning.train(tmp_path / "images", RESNET, "mixed_bfloat16", 64)
    print(f"ours {ours}, theirs {theirs}")
    assert ours == pytest.approx(theirs, abs=0.02) and ours[1] > ours[0]


@pytest.mark.slow
def test_bert_reaches_the_accuracy_of_a_peer(under):
    theirs = under("jax", finetune_bert.train, finetune_bert.SMALLEST_BERT, "float32")
    ours = finetune_bert.train()
    print(f"ours {ours}, theirs {theirs}")
    assert ours == pytest.approx(theirs, abs=0.02) and ours > 0.7
