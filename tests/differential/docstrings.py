"""Extracts the examples from a docstring, and executes them one statement at a time."""

import ast
import contextlib
import doctest
import functools
import io
import itertools
import linecache
import re
import sys
import tempfile
import textwrap
from unittest import mock

import numpy as np

from outcomes import Raised, take_snapshot

# An example that matches is never executed.
FORBIDDEN = re.compile(
    r"distribute|strategy|\btpu|resolver|dtensor|cluster|server|remote|socket"
    r"|://|url|download|get_file|load_data|datasets|tfds|\bhub\b|applications|subprocess",
    re.IGNORECASE,
)
# These change settings for the rest of the process, or use paths that are not temporary.
_NOT_ISOLATED = re.compile(
    r"\b(en|dis)able_\w+\(|config\.\w*\.?set_|\.Session\(|['\"][/~](?!tmp/)\w"
)
_FENCED_BLOCK = re.compile(r"^ *``` ?(?:python|py)?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_file_numbers = itertools.count()


def read_docstring(tf, path: str) -> str:
    try:
        return functools.reduce(getattr, path.split("."), tf).__doc__ or ""
    except AttributeError:  # Earlier versions of TensorFlow had the name.
        return ""


def extract_statements(docstring: str) -> list[str]:
    """The top-level statements of the examples that are valid Python and safe to execute."""
    statements = []
    for example in _list_examples(docstring):
        if any(FORBIDDEN.search(x) or _NOT_ISOLATED.search(x) for x in example):
            continue
        if any("(...)" in x for x in example):  # It is pseudocode.
            continue
        for source in example:
            with contextlib.suppress(SyntaxError):
                statements += map(ast.unparse, ast.parse(source).body)
    return [x for x in statements if not re.match(r"(import|from) (tensorflow|keras)", x)]


def _list_examples(docstring: str) -> list[list[str]]:
    """All interactive lines form one example, since they build on each other."""
    with_prompts = []
    with contextlib.suppress(ValueError):  # The indentation is inconsistent.
        with_prompts = [x.source for x in doctest.DocTestParser().get_examples(docstring)]
    blocks = [textwrap.dedent(x) for x in _FENCED_BLOCK.findall(docstring) if ">>>" not in x]
    return [with_prompts, *([block] for block in blocks)]


def execute_statements(tf, statements: list[str]) -> list:
    """For each statement: its value, what it printed and the names that it bound, or `Raised`."""
    np.random.seed(0)
    tf.random.set_seed(0)
    namespace = {"__name__": "example", "tf": tf, "np": np}
    namespace |= {name: __import__(name) for name in ("collections", "math", "os", "tempfile")}
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        mock.patch("tempfile.tempdir", directory),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        try:
            return [_execute_statement(tf, x.replace("/tmp/", ""), namespace) for x in statements]
        finally:
            tf.config.run_functions_eagerly(False)


def _execute_statement(tf, source: str, namespace: dict):
    # AutoGraph reads the source of a function from the line cache.
    filename = f"<example {next(_file_numbers)}>"
    linecache.cache[filename] = len(source), None, f"{source}\n".splitlines(True), filename
    printed = []

    def record_values(*values, **options):
        if sys._getframe(1).f_code.co_name == "<module>":
            printed.extend(x for x in values if not isinstance(x, str))

    namespace["print"] = record_values
    [statement] = ast.parse(source).body
    mode = "eval" if isinstance(statement, ast.Expr) else "exec"
    try:
        value = eval(compile(source, filename, mode), namespace)
    except Exception as error:
        return Raised(type(error).__name__, str(error)[:300])
    names = [x for x in ast.walk(statement) if isinstance(x, ast.Name)]
    bound = {x.id: namespace.get(x.id) for x in names if isinstance(x.ctx, ast.Store)}
    return _take_partial_snapshot(tf, {"value": value, "printed": printed, "bound": bound})


def _take_partial_snapshot(tf, value):
    """Objects that hold no data, such as functions, become "object"."""
    if isinstance(value, dict):
        return {
            key if isinstance(key, (str, int)) else index: _take_partial_snapshot(tf, item)
            for index, (key, item) in enumerate(value.items())
        }
    if isinstance(value, str) and value.startswith(tempfile.gettempdir()):
        return "temporary path"
    if isinstance(value, (list, tuple)) and not isinstance(value, tf.TensorShape):
        return [_take_partial_snapshot(tf, item) for item in value]
    if hasattr(value, "to_list") and tf.is_tensor(value):
        return value.to_list()
    try:
        return take_snapshot(tf, value)
    except (NotImplementedError, AttributeError, TypeError, ValueError, RuntimeError):
        return "object"
