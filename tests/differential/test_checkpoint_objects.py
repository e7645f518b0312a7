"""Objects other than models in checkpoints, the file format, and the manager's decisions."""

import os
import tempfile

import numpy as np
import pytest

DTYPES = (
    "float16 bfloat16 float32 float64 complex64 complex128 bool "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
).split()


def create_objects(tf, value):
    class Counter(tf.train.experimental.PythonState):
        text = str(value)

        def serialize(self):
            return self.text

        def deserialize(self, string_value):
            self.text = string_value.decode()

    module = tf.Module()
    module.by_dtype = {x: tf.Variable(tf.cast(tf.fill([2, 1], value), x)) for x in DTYPES}
    module.nested = [(tf.Variable(value + 1.0), {"a/b.c": tf.Variable([value] * 3)})]
    module.shared = module.nested[0][0]
    module.empty = tf.Variable(tf.zeros([0, 2]))
    module.resizable = tf.Variable([1.0] * (value + 1), shape=[None])
    module.table = tf.lookup.experimental.MutableHashTable("string", "int64", -1)
    module.table.insert(["", "k\0" * 100], np.array([value, value + 1], "int64"))
    module.dense_table = tf.lookup.experimental.DenseHashTable("int64", "float32", 0.0, -1, -2)
    module.dense_table.insert(np.array([7], "int64"), [float(value)])
    tf.random.set_seed(None)  # The order also depends on a global seed that another test has set.
    iterator = iter(tf.data.Dataset.range(20).shuffle(5, seed=1, reshuffle_each_iteration=False))
    numpy_iterator = tf.data.Dataset.range(20).as_numpy_iterator()
    for _ in range(value):
        next(iterator), next(numpy_iterator)
    return tf.train.Checkpoint(
        module,
        generator=tf.random.Generator.from_seed(value * 2**40),
        iterator=iterator,
        numpy_iterator=numpy_iterator,
        counter=Counter(),
    )


def describe_objects(checkpoint):
    module = checkpoint.root
    variables = [*module.by_dtype.values(), module.shared, module.nested[0][1]["a/b.c"]]
    return [
        *(x.numpy().astype("complex128").tolist() for x in (*variables, module.resizable)),
        checkpoint.generator.state.numpy().tolist(),
        sorted(x.item() for x in module.table.export()[1].numpy()),
        int(module.table.lookup("k\0" * 100)),
        float(module.dense_table.lookup(np.array(7, "int64"))),
        [int(next(checkpoint.iterator)) for _ in range(6)],
        int(next(checkpoint.numpy_iterator)),
        checkpoint.counter.text,
    ]


def save_objects(tf, prefix):
    checkpoint = create_objects(tf, 3)
    checkpoint.save(prefix)
    return describe_objects(checkpoint)


def restore_objects(tf, directory):
    checkpoint = create_objects(tf, 0)
    checkpoint.restore(tf.train.latest_checkpoint(directory)).assert_consumed()
    return describe_objects(checkpoint)


def test_tables_iterators_and_all_dtypes_go_both_ways(runner, tmp_path):
    name = 'a "b" é'
    expected = runner.oracle.run(save_objects, str(tmp_path / "from" / name))
    assert restore_objects(runner.tf, tmp_path / "from") == expected
    assert save_objects(runner.tf, tmp_path / "to" / name) == expected
    assert runner.oracle.run(restore_objects, str(tmp_path / "to")) == expected
    # The size of an iterator's state varies between runs of TensorFlow's own code.
    actual_list, expected_list = (
        [
            (key, None if "iterator/" in key else shape)
            for key, shape in runner.tf.train.list_variables(tmp_path / directory)
        ]
        for directory in ("to", "from")
    )
    assert actual_list == expected_list


def read_all_tensors(tf, prefix):
    reader = tf.train.load_checkpoint(prefix)
    dtypes = reader.get_variable_to_dtype_map()
    return {
        name: [list(shape), dtypes[name].name, np.asarray(reader.get_tensor(name)).tolist()]
        for name, shape in tf.train.list_variables(prefix)
        if name != "_CHECKPOINTABLE_OBJECT_GRAPH"
    }


def write_name_based_shards(tf, prefix):
    matrix = np.arange(9000 * 2, dtype="float32").reshape(9000, 2)
    names = [f"scope/{'x' * 200}/weight_{index}" for index in range(1500)]
    shards = [
        (
            ["matrix", "text"],
            ["9000 2 0,70:-", ""],
            [matrix[:70], [[b"a", b""], [b"\xff" * 300, b"b"]]],
        ),
        (["matrix"], ["9000 2 70,8930:0,1"], [matrix[70:, :1]]),
        (["matrix", *names], ["9000 2 70,8930:1,1", *[""] * 1500], [matrix[70:, 1:], *range(1500)]),
    ]
    for index, (keys, slices, tensors) in enumerate(shards):
        tf.raw_ops.SaveV2(
            prefix=f"{prefix}_part/{index}",
            tensor_names=keys,
            shape_and_slices=slices,
            tensors=[tf.constant(x) for x in tensors],
        )
    parts = [f"{prefix}_part/{index}" for index in range(len(shards))]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix)
    return read_all_tensors(tf, prefix)


def test_a_name_based_checkpoint_with_shards_and_slices_is_read(is_full, runner, tmp_path):
    if not is_full:
        pytest.skip("needs --size=full")
    prefix = str(tmp_path / "model.ckpt")
    expected = runner.oracle.run(write_name_based_shards, prefix)
    assert read_all_tensors(runner.tf, prefix) == expected
    assert len(list(tmp_path.glob("*-of-00003"))) == 3
    with pytest.raises(ValueError, match="name-based"):
        runner.tf.train.Checkpoint().restore(prefix)


def test_tensorflow_reads_an_index_of_several_blocks(is_full, runner, tmp_path):
    if not is_full:
        pytest.skip("needs --size=full")
    tf = runner.tf
    prefix = tf.train.Checkpoint(x=[tf.Variable(i) for i in range(1100)]).write(tmp_path / "many")
    expected = {f"x/{i}/.ATTRIBUTES/VARIABLE_VALUE": [[], "int32", i] for i in range(1100)}
    assert runner.oracle.run(read_all_tensors, prefix) == expected


def create_tree(tf, random, variables, offset, depth=0):
    """Equal seeds give equal structures, which `offset` fills with other values."""
    kind = random.choice(["variable", "shared", "list", "tuple", "dict", "module", "checkpoint"])
    if kind == "shared" and variables:
        return variables[random.integers(len(variables))]
    if depth > 2 or kind in ("variable", "shared"):
        variables.append(tf.Variable(float(offset + len(variables))))
        return variables[-1]
    names = [str(x) for x in random.permutation(["a", "b", "c"])[: random.integers(1, 4)]]
    members = {name: create_tree(tf, random, variables, offset, depth + 1) for name in names}
    if kind in ("list", "tuple"):
        return {"list": list, "tuple": tuple}[kind](members.values())
    if kind == "dict":
        return members
    owner = tf.Module() if kind == "module" else tf.train.Checkpoint()
    for name, member in members.items():
        setattr(owner, name, member)
    return owner


def passes(assertion):
    try:
        assertion()
    except AssertionError:
        return False
    return True


def restore_into_another_tree(tf, seed):
    choices, variables = np.random.default_rng([seed, 9]), []
    saved, restored = tf.train.Checkpoint(), tf.train.Checkpoint()
    late_members = {}
    for index, name in enumerate("xyz"):
        random = np.random.default_rng([seed, index])
        setattr(saved, name, create_tree(tf, random, [], 100 * index + 1))
        action = choices.choice(["same", "same", "same", "late", "late", "absent", "renamed"])
        tree = create_tree(tf, np.random.default_rng([seed, index]), saved_variables := [], -100)
        variables += saved_variables
        if action == "late":
            late_members[name] = tree
        elif action != "absent":
            setattr(restored, name if action == "same" else f"other_{name}", tree)
    assertions = ("assert_consumed", "assert_existing_objects_matched", "assert_nontrivial_match")
    with tempfile.TemporaryDirectory() as directory:
        prefix = saved.write(os.path.join(directory, "tree"))
        status = restored.read(prefix).expect_partial()
        results = [[key for key, _ in tf.train.list_variables(prefix)]]
        for name, tree in (*late_members.items(), ("unrelated", [])):
            results.append([passes(getattr(status, x)) for x in assertions])
            results.append([float(variable.numpy()) for variable in variables])
            setattr(restored, name, tree)
    return results


def test_generated_object_graphs_are_restored_alike(is_full, seed, runner):
    seeds = [(seed * 1000 + index,) for index in range(150 if is_full else 5)]
    runner.check_batch(restore_into_another_tree, seeds)


def manage_checkpoints(tf, seed):
    random, step, results = np.random.default_rng(seed), tf.Variable(0), []
    checkpoint = tf.train.Checkpoint(step=step)

    def get_name(path):
        return path and os.path.basename(path)

    with tempfile.TemporaryDirectory() as directory:
        for index in range(12):
            action = random.choice(
                ["manager", "save", "save", "numbered", "plain", "write", "restore"]
            )
            if index == 0 or action == "manager":
                manager = tf.train.CheckpointManager(
                    checkpoint,
                    directory,
                    [1, 2, None][random.integers(3)],
                    checkpoint_name=str(random.choice(["ckpt", "ckpt", "other"])),
                    step_counter=step,
                    checkpoint_interval=[None, None, 3][random.integers(3)],
                    init_fn=lambda: step.assign(50),
                )
            step.assign_add(int(random.integers(3)))
            result = {
                "manager": lambda: None,
                "save": manager.save,
                "numbered": lambda manager=manager: manager.save(int(random.integers(3)), False),
                "plain": lambda: checkpoint.save(os.path.join(directory, "ckpt")),
                "write": lambda: checkpoint.write(os.path.join(directory, "ckpt-1000")),
                "restore": manager.restore_or_initialize,
            }[action]()
            state = tf.train.get_checkpoint_state(directory)
            paths = [result, manager.latest_checkpoint, tf.train.latest_checkpoint(directory)]
            paths += [*manager.checkpoints, *(state.all_model_checkpoint_paths if state else ())]
            results.append(
                [*map(get_name, paths), *sorted(os.listdir(directory)), int(step.numpy())]
            )
    return results


def test_generated_manager_calls_leave_the_same_files(is_full, seed, runner):
    seeds = [(seed * 1000 + index,) for index in range(40 if is_full else 2)]
    runner.check_batch(manage_checkpoints, seeds)
