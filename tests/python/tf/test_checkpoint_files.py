"""The files of a checkpoint: their order, their deletion, corruption and interrupted saves."""

import itertools
import os
import shutil
import time
from pathlib import Path

import keras
import numpy as np
import pytest

from demitasse import tf

KEY = "step/.ATTRIBUTES/VARIABLE_VALUE"


def create_manager(directory, max_to_keep=2, **options):
    checkpoint = tf.train.Checkpoint(step=tf.Variable(0))
    return tf.train.CheckpointManager(checkpoint, directory, max_to_keep, **options)


def save_steps(manager, count):
    for _ in range(count):
        manager.checkpoint.step.assign_add(1)
        manager.save()


def list_prefixes(directory):
    return sorted(path.stem for path in directory.glob("*.index"))


def test_the_order_survives_a_copy_that_reverses_the_mtimes(tmp_path):
    save_steps(create_manager(tmp_path / "source", 3), 11)
    directory = shutil.move(tmp_path / "source", tmp_path / "destination")
    for age, prefix in enumerate(["ckpt-9", "ckpt-10", "ckpt-11"]):
        os.utime(directory / f"{prefix}.index", (0, 1000 - age))
    np.savez(directory / "history-99.npz", loss=[0.5])
    manager = create_manager(directory, 3)
    assert manager.restore_or_initialize() == tf.train.latest_checkpoint(directory)
    assert int(manager.checkpoint.step) == 11
    save_steps(manager, 1)
    assert list_prefixes(directory) == ["ckpt-10", "ckpt-11", "ckpt-12"]


def test_only_what_a_manager_recorded_is_deleted(tmp_path):
    checkpoint = tf.train.Checkpoint(step=tf.Variable(0))
    checkpoint.write(tmp_path / "ckpt-1000"), checkpoint.save(tmp_path / "plain")
    (tmp_path / "ckpt-1.notes").touch()
    save_steps(create_manager(tmp_path), 4)
    assert list_prefixes(tmp_path) == ["ckpt-1000", "ckpt-3", "ckpt-4", "plain-1"]
    assert (tmp_path / "ckpt-1.notes").exists()


def test_a_checkpoint_that_is_saved_again_under_another_spelling_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_steps(create_manager("run", 1), 1)
    (tmp_path / "run" / "checkpoint").write_text(
        f'model_checkpoint_path: "{tmp_path}/run/ckpt-1"\n'
        f'all_model_checkpoint_paths: "{tmp_path}/run/ckpt-1"\n'
        "all_model_checkpoint_timestamps: 5.0\nlast_preserved_timestamp: 1.0\n"
    )
    save_steps(create_manager("run", 1), 1)
    assert tf.train.load_variable("run", KEY) == 1


def test_one_checkpoint_is_preserved_every_n_hours(tmp_path, monkeypatch):
    clock = [1e9]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    manager = create_manager(tmp_path, 1, keep_checkpoint_every_n_hours=1)
    for _ in range(6):
        clock[0] += 1900
        manager.save()
    assert list_prefixes(tmp_path) == ["ckpt-2", "ckpt-4", "ckpt-6"]
    assert manager.checkpoints == [str(tmp_path / "ckpt-6")]


def test_the_interval_init_fn_and_write_callbacks_take_effect(tmp_path):
    step, paths = tf.Variable(0), []
    manager = create_manager(
        tmp_path, None, step_counter=step, checkpoint_interval=3, init_fn=lambda: step.assign(10)
    )
    assert manager.restore_or_initialize() is None
    options = tf.train.CheckpointOptions(experimental_write_callbacks=[lambda x: paths.append(x)])
    for _ in range(7):
        manager.save(step, options=options)
        step.assign_add(1)
    assert paths == manager.checkpoints == [str(tmp_path / f"ckpt-{x}") for x in (10, 13, 16)]


def test_a_state_file_may_have_escapes_and_absolute_paths(tmp_path):
    (tmp_path / "checkpoint").write_text(
        'model_checkpoint_path: "caf\\303\\251 \\"1\\""\nall_model_checkpoint_paths: "/other/a-1"\n'
    )
    state = tf.train.get_checkpoint_state(tmp_path)
    assert state.model_checkpoint_path == str(tmp_path / 'café "1"')
    assert list(state.all_model_checkpoint_paths) == ["/other/a-1"]
    with pytest.warns(UserWarning, match="does not exist"):
        assert tf.train.latest_checkpoint(tmp_path) is None
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckp')
    with pytest.raises(ValueError, match="corrupt"):
        create_manager(tmp_path)


def test_a_uri_is_written_where_it_points_or_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_steps(create_manager(f"file://{tmp_path}/run", 1), 2)
    assert list_prefixes(tmp_path / "run") == ["ckpt-2"]
    assert tf.train.load_variable(tf.train.latest_checkpoint(f"file://{tmp_path}/run"), KEY) == 2
    checkpoint, model = tf.train.Checkpoint(), keras.Sequential([keras.Input((1,))])
    for function in (
        *(create_manager, tf.train.latest_checkpoint, model.save_weights, model.load_weights),
        *(checkpoint.save, checkpoint.write, checkpoint.restore),
    ):
        with pytest.raises(ValueError, match="must be a local path"):
            function("unknown://bucket/run")
    assert os.listdir() == ["run"]


def test_every_corrupt_or_truncated_byte_is_detected(tmp_path):
    prefix = tf.train.Checkpoint(step=tf.Variable(7)).write(tmp_path / "ckpt")
    for path in list(tmp_path.iterdir()):
        contents = path.read_bytes()
        # The footer of the index has padding, which nothing reads.
        padding = range(len(contents) - 44, len(contents) - 8) if path.suffix == ".index" else ()
        for index in (x for x in range(0, len(contents), 3) if x not in padding):
            flipped = contents[:index] + bytes([contents[index] ^ 0x10]) + contents[index + 1 :]
            for corrupt_contents in (flipped, contents[:index]):
                path.write_bytes(corrupt_contents)
                with pytest.raises(ValueError, match=f"{path.name}' is corrupt or truncated"):
                    tf.train.Checkpoint(step=tf.Variable(0)).read(prefix)
        path.unlink()
        with pytest.raises(FileNotFoundError, match=path.name):
            tf.train.Checkpoint().read(prefix)
        path.write_bytes(contents)


@pytest.mark.parametrize(
    ("name", "options"), [("cp.ckpt", {}), ("model.weights.json", {"max_shard_size": 3e-8})]
)
def test_a_save_that_stops_at_any_rename_leaves_one_whole_save(
    tmp_path, monkeypatch, name, options
):
    model = keras.Sequential([keras.Input((2,)), *(keras.layers.Dense(2) for _ in range(3))])
    directory, snapshots, replace = tmp_path / "run", [], Path.replace

    def save_constant_weights(path, value):
        model.set_weights([np.full(weight.shape, value) for weight in model.weights])
        model.save_weights(path, **options)

    def load_values(path):
        model.load_weights(path)
        return {float(x) for weight in model.get_weights() for x in weight.flat}

    def copy_then_replace(source, destination):
        snapshots.append(shutil.copytree(directory, tmp_path / str(len(snapshots))))
        return replace(source, destination)

    save_constant_weights(directory / name, 1)
    expected_names = sorted(os.listdir(directory))
    with monkeypatch.context() as patches:
        patches.setattr(Path, "replace", copy_then_replace)
        save_constant_weights(directory / name, 2)
    assert sorted(os.listdir(directory)) == expected_names
    values = [load_values(path / name) for path in (*snapshots, directory)]
    assert [value for value, _ in itertools.groupby(values)] == [{1}, {2}]
    for path in snapshots:
        save_constant_weights(path / name, 3)
        assert load_values(path / name) == {3}


def test_shards_of_two_saves_are_never_loaded_together(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), keras.layers.Dense(2)])
    for name in ("first", "second"):
        model.save_weights(tmp_path / name / "model.weights.json", max_shard_size=3e-8)
    shutil.copy(tmp_path / "second" / "model_00001.weights.h5", tmp_path / "first")
    with pytest.raises(ValueError, match="is from another save"):
        model.load_weights(tmp_path / "first" / "model.weights.json")


@pytest.mark.parametrize(("name", "options"), [("weights", {"save_format": "h5"}), ("x.keras", {})])
def test_hdf5_weights_are_written_under_the_exact_name(tmp_path, name, options):
    saved, model = (keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]) for _ in range(2))
    saved.save_weights(tmp_path / name, **options)
    model.load_weights(tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    np.testing.assert_array_equal(model.get_weights()[0], saved.get_weights()[0])


@pytest.mark.parametrize("prefix", ["run/", "run/checkpoint", "run/a [1].ckpt", "bare"])
def test_unusual_prefixes_are_found_again(tmp_path, monkeypatch, prefix):
    monkeypatch.chdir(tmp_path)
    saved, model = (keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]) for _ in range(2))
    saved.save_weights(prefix), saved.save_weights(prefix)
    model.load_weights(tf.train.latest_checkpoint(os.path.dirname(prefix) or "."))
    np.testing.assert_array_equal(model.get_weights()[0], saved.get_weights()[0])
