"""The examples in the installed TensorFlow's docstrings, for every name that Demitasse has."""

import inspect
import re
import types

import pytest

from comparison import find_mismatches
from differences import find_difference
from docstrings import FORBIDDEN, execute_statements, extract_statements, read_docstring
from outcomes import Raised
from runner import VERDICT_COUNTS

# The quick size takes every so many docstrings.
QUICK_STRIDE = 10
# From such a statement on, values depend on the random numbers themselves.
DRAWS = re.compile(r"(?<!np\.)random|dropout|sampl|_initializer|keras\.(layers|Sequential)")
# By row of docs/differences.md: the docstrings and statements that show it.
DELIBERATE_STATEMENTS = {
    "Graphs": {
        "ensure_shape": r"image = bad_decode_image",
        "function": r"l$|isinstance\(.*\.graph",
        "numpy_function": r"my_numpy_func\(1\.0\)",  # The result has `Tout`, as in a graph.
        "saved_model.save": r"restored\.add",
        "shape": r"tf\.shape\(a\)",
        "unstack": r"bad\(",
        "Tensor.get_shape": r"cf = my_matmul\.get_concrete_function",
        "Tensor.ref": r"tensor_(set|dict) = \{x[,:]",
        "Tensor.set_shape": r"t\.set_shape\(\[None, 224|t2 = concrete_parse|print\(t2\.shape",
    },
    "Promotion": {"add": r"tf\.add\(x, y\)", "subtract": r"tf\.subtract\(x, y\)"},
    # TensorFlow fails on the variables of Keras 3.
    "TensorFlow's faults": {
        "autodiff.ForwardAccumulator": r".*(dense\.(kernel|bias)|kernel_fprop)"
    },
}


def list_paths(module, prefix=""):
    """The names that Demitasse implements, and the attributes of its classes."""
    for name, value in list(vars(module).items()):
        if name.startswith("_") or name == "compat" or FORBIDDEN.search(name):
            continue
        if isinstance(value, types.ModuleType):
            if value.__name__.startswith("tensorflow."):
                yield from list_paths(value, f"{prefix}{name}.")
        elif callable(value) and not is_passed_through(value):
            yield prefix + name
            if inspect.isclass(value):
                yield from (f"{prefix}{name}.{member}" for member in list_members(name, value))


def list_members(name, cls):
    from demitasse import tf

    example = {"Tensor": tf.constant(0), "TensorShape": tf.TensorShape([])}.get(name, cls)
    members = set(dir(example)) - set(dir(object)) | {"__init__"}
    return sorted(x for x in members if not FORBIDDEN.search(x) and not re.match("_[^_]", x))


def is_passed_through(value):
    return str(getattr(inspect.unwrap(value), "__module__", "")).startswith("tensorflow.")


@pytest.fixture(scope="module")
def examples(runner, tf):
    """The statements of each distinct docstring, by its first path."""
    paths = sorted(list_paths(tf), key=lambda path: (path.count("."), path))
    docstrings = list(runner.oracle.run_batch(read_docstring, [(path,) for path in paths]))
    paths_by_statements = {}
    for path, docstring in zip(paths, docstrings, strict=True):
        paths_by_statements.setdefault(tuple(extract_statements(docstring)), path)
    return {path: list(x) for x, path in paths_by_statements.items() if x}


def classify_mismatch(path, statement, mismatch):
    for difference, patterns in DELIBERATE_STATEMENTS.items():
        if path in patterns and re.match(patterns[path], statement, re.DOTALL):
            return difference
    if getattr(mismatch.actual, "class_name", None) == "NotImplementedError":
        return "Unsupported options"
    return find_difference(None, mismatch)


def find_differences(path, statements, actual_outcomes, expected_outcomes):
    is_random = has_diverged = False
    for statement, *outcomes in zip(statements, actual_outcomes, expected_outcomes, strict=True):
        if has_diverged and any(getattr(x, "class_name", None) == "NameError" for x in outcomes):
            continue  # It uses the result of a statement that raised on one side.
        is_random = is_random or bool(DRAWS.search(statement))
        mismatches = (x for x in find_mismatches(*outcomes) if x.kind != "value" or not is_random)
        if (mismatch := next(mismatches, None)) is None:
            VERDICT_COUNTS["both raise" if isinstance(outcomes[0], Raised) else "equal"] += 1
            continue
        has_diverged = has_diverged or mismatch.kind == "raises"
        difference = classify_mismatch(path, statement, mismatch)
        VERDICT_COUNTS[f"deliberate ({difference})" if difference else "DIFFERENT"] += 1
        if not difference:
            yield f"{statement}\n{mismatch}"


def test_examples_give_the_results_of_tensorflow(examples, runner, is_full):
    assert len(examples) > 200
    failures = []
    for path, statements in list(examples.items())[:: 1 if is_full else QUICK_STRIDE]:
        outcomes = runner.run(execute_statements, statements)
        if any(isinstance(x, Raised) for x in outcomes):
            failures.append(f"tf.{path}: {outcomes}")
        else:
            failures += [f"tf.{path}: {x}" for x in find_differences(path, statements, *outcomes)]
    assert not failures, f"{len(failures)} statements differ:\n\n" + "\n\n".join(failures)


@pytest.mark.parametrize(
    "line",
    [
        "tf.keras.utils.get_file(name, origin)",
        "tf.io.read_file('scheme://name')",
        "tf.distribute.MirroredStrategy()",
        "tf.tpu.experimental.initialize_tpu_system()",
        "SomeClusterResolver()",
    ],
)
def test_examples_that_could_use_the_network_are_dropped_whole(line):
    docstring = f">>> x = 1\n>>> {line}\n\n```python\ny = 2\n{line}\n```\n```python\nz = 3\n```"
    assert extract_statements(docstring) == ["z = 3"]
