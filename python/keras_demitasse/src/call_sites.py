"""Identifies the op of a TensorFlow graph that a Python call would have created.

TensorFlow unrolls a Python loop, so each iteration creates new ops. AutoGraph turns a loop over a
tensor or a dataset into a graph loop, whose iterations execute the same ops. Demitasse runs both
kinds in Python, and recognizes a graph loop when a tensor or a dataset is read in its header.
"""

import ast
import functools
import linecache
import sys
from collections.abc import Hashable, Iterator
from types import CodeType, FrameType
from typing import NamedTuple

# Their frames differ between a trace and an eager call.
_IGNORED_MODULES = ("keras.", "keras_demitasse.")


class _Loop(NamedTuple):
    lines: range
    # The lines that decide whether there is another iteration.
    control_lines: frozenset[int]
    # The target of a loop over `range`, which reads its tensor only once.
    index_name: str | None


class SiteTracker:
    """Numbers the calls below `root_frame`, for one execution of a function or a loop body."""

    def __init__(self, root_frame: FrameType) -> None:
        self._root_frame_id = id(root_frame)
        # By call stack: the iterations of the enclosing graph loops, and the calls seen in them.
        self._call_counts: dict[Hashable, tuple[Hashable, int]] = {}
        # By frame, then by graph loop: the site that entered the loop, and the iteration count.
        self._loops: dict[tuple[int, CodeType], dict[_Loop, tuple[Hashable, int]]] = {}

    def identify_site(self, label: Hashable) -> Hashable:
        """A key that is equal for two calls if they execute the same op of the graph."""
        stack: list[Hashable] = [label]
        iterations: list[Hashable] = []
        for frame in self._list_frames():
            stack += frame.f_code, frame.f_lineno
            for loop, (entry, count) in self._loops.get((id(frame), frame.f_code), {}).items():
                if frame.f_lineno in loop.lines:
                    stack.append(entry)
                    iterations += count, _get_index(frame, loop)
        site, iteration = tuple(stack), tuple(iterations)
        previous_iteration, count = self._call_counts.get(site, (iteration, 0))
        count = count if iteration == previous_iteration else 0
        self._call_counts[site] = iteration, count + 1
        return site, count

    def note_iteration(self, is_first: bool) -> None:
        """Starts an iteration of each loop that the current line of its frame controls."""
        for frame in self._list_frames():
            for loop in _find_loops(frame.f_code.co_filename, frame.f_code):
                if frame.f_lineno in loop.control_lines:
                    loops = self._loops.setdefault((id(frame), frame.f_code), {})
                    entry, count = loops.pop(loop, (None, 0))
                    loops[loop] = self.identify_site(loop) if is_first else entry, count + 1

    def _list_frames(self) -> Iterator[FrameType]:
        frame = sys._getframe().f_back
        while frame is not None and id(frame) != self._root_frame_id:
            if not frame.f_globals.get("__name__", "").startswith(_IGNORED_MODULES):
                yield frame
            frame = frame.f_back


def _get_index(frame: FrameType, loop: _Loop) -> int | None:
    index = frame.f_locals.get(loop.index_name) if loop.index_name else None
    return index if type(index) is int else None


@functools.lru_cache(maxsize=1024)
def _find_loops(filename: str, code: CodeType) -> list[_Loop]:
    lines = {line for _, _, line in code.co_lines()}
    loops = _parse_loops("".join(linecache.getlines(filename)))
    return [loop for loop in loops if loop.control_lines & lines]


@functools.lru_cache(maxsize=64)
def _parse_loops(source: str) -> list[_Loop]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # The file was edited after its import.
        return []
    return [_describe_loop(node) for node in nodes if isinstance(node, (ast.For, ast.While))]


def _describe_loop(loop: ast.For | ast.While) -> _Loop:
    controls = [loop.iter] if isinstance(loop, ast.For) else [loop.test, *_find_exit_tests(loop)]
    lines = {loop.lineno, *(line for control in controls for line in _get_lines(control))}
    index_name = None
    if isinstance(loop, ast.For) and "range" in _find_names(loop.iter):
        index_name = _find_names(loop.target)[0]
    return _Loop(_get_lines(loop), frozenset(lines), index_name)


def _find_exit_tests(loop: ast.While) -> list[ast.expr]:
    return [
        statement.test
        for statement in loop.body
        if isinstance(statement, ast.If)
        and any(isinstance(x, (ast.Break, ast.Return)) for x in statement.body + statement.orelse)
    ][:1]


def _find_names(expression: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(expression) if isinstance(node, ast.Name)]


def _get_lines(node: ast.expr | ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
