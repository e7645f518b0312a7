"""The snippets of the docs that use `tf`."""

import types

import numpy as np

from demitasse import tf
from linear_model import START, X, Y, kernel, linear
from snippets import list_pages, run_snippets


def test_every_page_has_a_test():
    assert list_pages(uses_tf=True) == ["docs/random.md", "docs/strategies.md"]


def test_the_augmentation_flips_an_image_and_its_mask_alike():
    augment = run_snippets("docs/random.md", {"tf": tf})["augment"]
    images = np.arange(64.0, dtype="float32").reshape(16, 2, 2, 1)
    flipped_images, flipped_masks = augment(images, images)
    np.testing.assert_array_equal(flipped_images, flipped_masks)
    assert not np.array_equal(flipped_images, images)


def test_the_strategy_step_takes_one_adam_step_down_the_gradient():
    dataset = types.SimpleNamespace(batch=lambda size: [(X, Y)])
    names = run_snippets(
        "docs/strategies.md", {"tf": tf, "build_model": linear, "dataset": dataset}
    )
    errors = X @ START - Y
    np.testing.assert_allclose(names["loss"], np.mean(errors**2, axis=1).sum() / 100, rtol=1e-5)
    expected = START - 1e-3 * np.sign(X.T @ errors)
    np.testing.assert_allclose(kernel(names["model"]), expected, atol=1e-5)
