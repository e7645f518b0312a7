"""Each op of the table has the names, the order and the defaults of TensorFlow's parameters."""

import functools
import inspect


def describe_parameters(tf, path):
    """The kind of each parameter and its default, which is one string for any function."""
    function = functools.reduce(getattr, path.split("."), tf)
    descriptions = {}
    for name, parameter in inspect.signature(function).parameters.items():
        default = parameter.default
        default = "required" if default is parameter.empty else default
        descriptions[name] = parameter.kind.name, "function" if callable(default) else default
    return descriptions


def find_signature_faults(actual, expected):
    if any(kind == "VAR_KEYWORD" for kind, _ in expected.values()):
        actual = {name: x for name, x in actual.items() if x[0] != "KEYWORD_ONLY"}
    positional = [name for name, (kind, _) in actual.items() if kind != "KEYWORD_ONLY"]
    if positional != [name for name in expected if name != "name"][: len(positional)]:
        yield f"the parameters are {positional}, not {list(expected)}"
    for name, (kind, default) in expected.items():
        if name in actual and actual[name][1] != default:
            yield f"the default of {name} is {actual[name][1]!r}, not {default!r}"
        if name not in actual and default == "required" and kind != "VAR_KEYWORD":
            yield f"{name} is missing"


def test_ops_have_the_parameters_of_tensorflow(runner):
    from keras_demitasse.tf.table import OPS

    paths = [path for names in OPS for path in names.split()]
    outcomes = runner.run(lambda tf: [describe_parameters(tf, path) for path in paths])
    faults = [
        f"tf.{path}: {fault}"
        for path, *signatures in zip(paths, *outcomes, strict=True)
        for fault in find_signature_faults(*signatures)
    ]
    assert not faults
