"""The result of `restore` and `load_weights`, which tells what has been restored so far."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

import keras

from keras_demitasse.src.checkpoints import children
from keras_demitasse.src.checkpoints.restoration import Restoration, describe_paths
from keras_demitasse.src.checkpoints.saved_graph import SavedGraph
from keras_demitasse.src.compat.names import SeedGenerator


class LoadStatus:
    """By itself it is for Keras's own files, whose loading raises unless all the weights match."""

    def assert_consumed(self) -> Self:
        return self.assert_existing_objects_matched()

    def assert_existing_objects_matched(self) -> Self:
        return self

    def assert_nontrivial_match(self) -> Self:
        return self.assert_existing_objects_matched()

    def expect_partial(self) -> Self:
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        """Only a session of TensorFlow 1 would have ops to run."""

    initialize_or_restore = run_restore_ops


class EmptyStatus(LoadStatus):
    def assert_existing_objects_matched(self) -> NoReturn:
        raise AssertionError("`save_path` is None, so nothing was restored.")


class CheckpointStatus(LoadStatus):
    def __init__(self, restoration: Restoration, roots: Sequence[Any]) -> None:
        self._restoration, self._roots = restoration, roots
        self._prefix = restoration.graph.prefix

    def assert_consumed(self) -> Self:
        self.assert_existing_objects_matched()
        if paths := list(self._restoration.unused_paths.values()):
            raise AssertionError(
                f"No object was restored from these values of the checkpoint '{self._prefix}': "
                f"{describe_paths(paths)}."
            )
        return self

    def assert_existing_objects_matched(self) -> Self:
        paths = {
            id(value): path
            for root in self._roots
            for path, value in children.iterate_descendants(root, self._get_required_children)
            if children.has_own_state(value) and not self._restoration.get_node(value)
        }
        if paths:
            raise AssertionError(
                f"The checkpoint '{self._prefix}' has no values for "
                f"{describe_paths(list(paths.values()))}."
            )
        return self

    def assert_nontrivial_match(self) -> Self:
        root = self._restoration.graph.root
        nodes = self._restoration.matched_nodes - {root.children.get("save_counter")}
        if not any(node.has_values and (node is not root or node.keys) for node in nodes):
            raise AssertionError(
                f"Nothing matches the checkpoint '{self._prefix}', whose root has the children "
                f"{describe_paths(list(root.get_valued_children()))}."
            )
        return self

    def expect_partial(self) -> Self:
        self._restoration.cancel_report()
        return self

    def _get_required_children(self, owner: Any) -> dict[str, Any]:
        """It omits what one version of Keras does not save, and what Keras never reads."""
        if isinstance(owner, SeedGenerator):
            return {}
        required = children.get_children(owner)
        required.pop("save_counter", None)
        if isinstance(owner, keras.optimizers.LossScaleOptimizer):
            del required["_iterations"], required["_learning_rate"]
        if isinstance(owner, keras.Optimizer) and self._restoration.skips_slots:
            return {k: x for k, x in required.items() if not isinstance(x, children.CONTAINERS)}
        if isinstance(owner, keras.layers.RNN):
            required.pop("states", None)
        if isinstance(owner, keras.Layer):
            return {name: x for name, x in required.items() if not isinstance(x, keras.Metric)}
        return required


def restore_checkpoint(
    graph: SavedGraph,
    roots: Sequence[Any],
    skips_slots: bool = False,
    skips_mismatches: bool = False,
    requires_match: bool = False,
    restores_optimized_variables: bool = False,
) -> CheckpointStatus:
    """Each of `roots` is matched with the root node."""
    restoration = Restoration(graph, skips_slots, skips_mismatches, restores_optimized_variables)
    status = CheckpointStatus(restoration, roots)
    try:
        restoration.restore(*((graph.root, root) for root in roots))
        # A model without weights may create all its layers when it is built.
        if requires_match and (getattr(roots[0], "built", True) or roots[0].weights):
            status.assert_nontrivial_match()
    except BaseException:
        restoration.cancel_report()
        raise
    return status
