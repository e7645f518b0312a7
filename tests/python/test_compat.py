"""Keras's insides are still those that the files of `compat` were written for."""

import ast
import json
import re
import sys
import types
from pathlib import Path

import pytest

import keras_sources
from keras_demitasse.src.compat import install, patches, patching

RECORD = json.loads(keras_sources.RECORD.read_text())
PLACES = {keras_sources.label(*place): place for place in keras_sources.places()}
# Private names that are the backend's own, or Python's.
OURS = {"_at_fork_reinit", "_cell", "_getframe", "_parked_averages", "_per_thread", "_unrounded"}
# A method of named tuples.
OURS |= {"_replace"}
# Keras 2 had these, and Keras 3 has not.
OURS |= {"_CONSTANT_VALUE", "_decayed_lr", "_name"}


@pytest.mark.parametrize("label", sorted(PLACES))
def test_keras_has_not_changed_what_is_patched_or_relied_on(label):
    code = keras_sources.code_of(*PLACES[label])
    assert keras_sources.digest(code) == RECORD.get(label), f"{keras_sources.__doc__}\n{code}"


def test_the_record_has_no_stale_entry_and_only_python_own_methods_are_absent():
    assert set(RECORD) == set(PLACES)
    absent = {PLACES[label][1] for label, digest in RECORD.items() if digest == "absent"}
    assert absent <= {*dir(dict), *dir(list), *dir(set)}


def test_a_digest_follows_code_and_ignores_prose(tmp_path):
    def digest(name, text):
        module = types.ModuleType("example")
        module.__file__ = tmp_path / "example.py"
        module.__file__.write_text(text)
        return keras_sources.digest(keras_sources.code_of(module, name))

    text = 'def f(x):\n    """Old."""\n    # Old.\n    return x._size + 1\n\ndef g(): return 2\n'
    for name in ("f", "_size"):
        assert digest(name, text) == digest(name, text.replace("Old", "New").replace("2", "3"))
        assert digest(name, text) != digest(name, text.replace("+", "-"))
    assert digest("_size", text.replace("_size", "_sizes")) == "absent"


@pytest.mark.parametrize("module", keras_sources.MODULES, ids=lambda module: module.__name__)
def test_a_file_gives_its_reason_and_declares_the_private_names_it_uses(module):
    assert module.__doc__
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    fragments = {x for node in nodes if isinstance(node, ast.JoinedStr) for x in node.values}
    used = {str(x.value) for x in nodes if isinstance(x, ast.Constant) and x not in fragments}
    used |= {
        x.attr for x in nodes if isinstance(x, ast.Attribute) and ast.unparse(x.value) != "self"
    }
    private = {name for name in used if re.fullmatch(r"_[a-zA-Z]\w*", name)}
    assert private - OURS <= {name for _, name in PLACES.values()}


def test_every_file_of_patches_is_applied():
    files = {path.stem for path in Path(patches.__file__).parent.glob("[a-z]*.py")}
    assert files == set(install.CONCERNS)
    assert all(f"{patches.__name__}.{name}" in sys.modules for name in files)
    assert all(name in vars(owner) for owner, name in patching.PATCHED)
