"""Restoring a checkpoint: objects are matched with nodes now, and again when they gain members."""

import collections
import dataclasses
import itertools
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import keras

import demitasse._engine as engine
from keras_demitasse.src.callers import user_level
from keras_demitasse.src.checkpoints import children, deferral, matching, optimizer_state
from keras_demitasse.src.checkpoints.assignment import prepare_assignment
from keras_demitasse.src.checkpoints.matching import UNNEEDED, Match, Setter
from keras_demitasse.src.checkpoints.saved_graph import Node, SavedGraph

_MAX_REPORTED_PATHS = 10
_OBSERVABLE_OBJECTS = (deferral.AutoTrackable, keras.Layer, keras.Metric, keras.Optimizer)


class _WeakIdentityDict:
    """Variables are not hashable."""

    def __init__(self) -> None:
        self._items: dict[int, tuple[Any, Any]] = {}

    def get(self, key: Any, default: Any = None) -> Any:
        return self._items.get(id(key), (None, default))[1]

    def set(self, key: Any, value: Any) -> None:
        items, identity = self._items, id(key)
        items[identity] = weakref.ref(key, lambda _: items.pop(identity, None)), value


_sequence_numbers = itertools.count(1)
# For each variable, the sequence number of the newest restoration that has set it.
_latest_restorations = _WeakIdentityDict()


@dataclasses.dataclass
class _Walk:
    """What one pass over the objects has found. It takes effect only if all the values fit."""

    objects: collections.deque[Match] = dataclasses.field(default_factory=collections.deque)
    # They come last, because their slots are found through the model's variables.
    optimizers: collections.deque[Match] = dataclasses.field(default_factory=collections.deque)
    matches: list[Match] = dataclasses.field(default_factory=list)
    assignments: list[tuple[Any, Callable[[], None]]] = dataclasses.field(default_factory=list)
    visits: list["_Visit"] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _Visit:
    """An object, with the containers among its attributes."""

    owner: Any
    node: Node
    missing_names: set[tuple[str, ...]] = dataclasses.field(default_factory=set)
    # The parent and the container, for each container that lacks a member.
    incomplete_containers: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)
    seen: set[tuple[Node, int]] = dataclasses.field(default_factory=set)


class Restoration:
    def __init__(
        self,
        graph: SavedGraph,
        skips_slots: bool,
        skips_mismatches: bool,
        restores_optimized_variables: bool,
    ) -> None:
        self.graph, self.skips_slots = graph, skips_slots
        self.restores_optimized_variables = restores_optimized_variables
        self.deferred_optimizer_nodes: set[Node] = set()
        self._visited_objects = weakref.WeakValueDictionary[int, Any]()
        self._skips_mismatches = skips_mismatches
        self._sequence_number = next(_sequence_numbers)
        self._nodes = _WeakIdentityDict()
        self.matched_nodes: set[Node] = set()
        self.unused_paths = dict(graph.required_paths)
        self._report = weakref.finalize(self, _warn_of_unused, graph.prefix, self.unused_paths)

    def get_node(self, variable: Any) -> Node | None:
        return self._nodes.get(variable)

    def is_matched(self, node: Node) -> bool:
        return node in self.matched_nodes

    def find_reachable_ids(self) -> set[int]:
        """The `id` of each descendant of the restored objects, even of one that the file lacks."""
        descendants = children.iterate_descendants(list(self._visited_objects.values()))
        return {id(value) for _, value in descendants}

    def cancel_report(self) -> None:
        self._report.detach()

    def restore(self, *matches: Match) -> None:
        walk = _Walk()
        try:
            for node, owner in matches:
                self._match_value(walk, node, owner)
                self._enqueue(walk, node, owner)
            while walk.objects or walk.optimizers:
                node, owner = (walk.objects or walk.optimizers).popleft()
                walk.visits.append(_Visit(owner, node))
                if isinstance(owner, _OBSERVABLE_OBJECTS):
                    self._visited_objects[id(owner)] = owner
                self._match_children(walk, walk.visits[-1], node, owner, ())
            with engine.EagerScope():
                for target, assign in walk.assignments:
                    if _latest_restorations.get(target, 0) < self._sequence_number:
                        assign()
                        _latest_restorations.set(target, self._sequence_number)
        except BaseException:
            for node, value in walk.matches:
                self.matched_nodes.discard(node)
                if self.get_node(value) is node:
                    self._nodes.set(value, None)
            raise
        for node, value in walk.matches:
            if self.get_node(value):
                self.unused_paths.pop(node, None)
        for visit in walk.visits:
            self._defer_missing(visit)
        for visit in walk.visits:
            if walk.assignments and isinstance(visit.owner, keras.layers.Normalization):
                _finalize_normalization(visit.owner)

    def _enqueue(self, walk: _Walk, node: Node, owner: Any) -> None:
        if node.children or node.slots:
            queue = walk.optimizers if isinstance(owner, keras.Optimizer) else walk.objects
            queue.append((node, owner))

    def _iterate_matches(self, node: Node, owner: Any) -> Iterator[Match]:
        if self.graph.is_npz:
            return matching.match_npz_layout(owner, node)
        if isinstance(owner, keras.Optimizer):
            return optimizer_state.match_optimizer(self, owner, node)
        return matching.match_by_name(self.graph, owner, node)

    def _match_children(
        self, walk: _Walk, visit: _Visit, node: Node, owner: Any, names: tuple[str, ...]
    ) -> bool:
        """Returns whether `owner` lacks a child that has values."""
        found_nodes, child_names = set(), {child: name for name, child in node.children.items()}
        for child, value in self._iterate_matches(node, owner):
            found_nodes.add(child)
            if value is UNNEEDED:
                self.unused_paths.pop(child, None)
            elif isinstance(value, children.CONTAINERS):
                if child.has_values and (child, id(value)) not in visit.seen:
                    visit.seen.add((child, id(value)))
                    child_path = (*names, child_names.get(child, ""))
                    if self._match_children(walk, visit, child, value, child_path):
                        visit.incomplete_containers.append((owner, value))
            # Keras 2 has one node for a `LossScaleOptimizer` and its inner optimizer.
            elif child is node and isinstance(owner, keras.optimizers.LossScaleOptimizer):
                self._enqueue(walk, child, value)
            elif not self.is_matched(child):
                self._match_value(walk, child, value)
                self._enqueue(walk, child, value)
        missing_names = {
            (*names, name)
            for name, child in node.get_valued_children().items()
            if child not in found_nodes and not self.is_matched(child)
        }
        visit.missing_names |= missing_names
        return bool(missing_names)

    def _match_value(self, walk: _Walk, node: Node, value: Any) -> None:
        if self.is_matched(node):
            return
        self.matched_nodes.add(node)
        walk.matches.append((node, value))
        if node.registered_saver:
            raise NotImplementedError(
                f"'{self.graph.paths[node]}' in '{self.graph.prefix}' was written by the "
                f"registered saver '{node.registered_saver}', which is not supported."
            )
        if not node.keys or self.get_node(value):
            return
        if isinstance(value, Setter) or children.has_own_state(value):
            try:
                walk.assignments.append((value, prepare_assignment(self.graph, node, value)))
                self._nodes.set(value, node)
                if isinstance(value, Setter) and value.variable is not None:
                    self._nodes.set(value.variable, node)
            except ValueError as error:
                if not self._skips_mismatches:
                    raise
                warnings.warn(f"Skipping a value. {error}", stacklevel=user_level())
                self.unused_paths.pop(node, None)

    def _defer_missing(self, visit: _Visit) -> None:
        owner, names = visit.owner, visit.missing_names
        if isinstance(owner, keras.Optimizer):
            names = set() if owner.built else {("slots",)}
        for callback in list(deferral.get_callbacks(owner).values()):
            # An older restoration would be overwritten, and would keep its files open meanwhile.
            if isinstance(callback, _DeferredMatch) and (
                callback.node is visit.node
                or (
                    callback.names <= names
                    and callback.restoration._sequence_number < self._sequence_number  # noqa: SLF001
                )
            ):
                callback.cancel()
        if not names or not isinstance(owner, _OBSERVABLE_OBJECTS):
            return
        deferred_match = _DeferredMatch(self, visit.node, owner, names)
        for parent, container in visit.incomplete_containers:
            if (observable := deferral.make_observable(parent, container)) is not None:
                deferred_match.observe(observable)


class _DeferredMatch:
    def __init__(
        self, restoration: Restoration, node: Node, owner: Any, names: set[tuple[str, ...]]
    ) -> None:
        self.restoration, self.node, self.names = restoration, node, names
        self._observed: list[weakref.ref[Any]] = []
        self.observe(owner)

    def __call__(self) -> None:
        owner = self._observed[0]() if self._observed else None
        # Indices are final only when a layer is built.
        if owner is not None and (
            not self.restoration.graph.is_npz or getattr(owner, "built", True)
        ):
            self.restoration.restore((self.node, owner))

    def observe(self, value: Any) -> None:
        self._observed.append(weakref.ref(value))
        deferral.add_callback(value, id(self), self)

    def cancel(self) -> None:
        while self._observed:
            deferral.remove_callback(self._observed.pop()(), id(self))


def _finalize_normalization(layer: Any) -> None:
    """It keeps constants that are computed from its variables."""
    if layer.built and all(variable.stored_value is not None for variable in layer.weights):
        with engine.EagerScope():
            layer.finalize_state()


def describe_paths(paths: list[str]) -> str:
    hidden_count = len(paths) - _MAX_REPORTED_PATHS
    return str(paths[:_MAX_REPORTED_PATHS]) + (
        f" and {hidden_count} more" if hidden_count > 0 else ""
    )


def _warn_of_unused(prefix: str, unused_paths: dict[Node, str]) -> None:
    if unused_paths:
        warnings.warn(
            f"No object was restored from these values of the checkpoint '{prefix}': "
            f"{describe_paths(list(unused_paths.values()))}. If that is intended, call "
            "`expect_partial()` on the result of `restore` or `load_weights`.",
            stacklevel=user_level(),
        )
