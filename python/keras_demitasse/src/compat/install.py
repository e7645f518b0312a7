"""Applies the patches, once Keras is loaded."""

import importlib

# Where two files patch one method, the later one's wrapper is the outer.
CONCERNS = (
    *("normalization", "wide_layers", "wide_attention", "half_weights", "automatic_casts"),
    *("scores", "rounded_ids", "once_per_job", "changes", "per_thread", "builds", "saves"),
    *("export_formats", "masked_steps", "equalization", "torch_files", "lookups", "old_files"),
    *("polar", "moved_names", "deletions", "traced_updates", "language_models", "early_scale"),
    *("old_graphs", "round_trips", "scaled_gradients", "synchronized_statistics", "x64"),
)


def patch_keras() -> None:
    for concern in CONCERNS:
        importlib.import_module(f"{__package__}.patches.{concern}").install()
