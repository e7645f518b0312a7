"""A precision report in words and figures."""

import math

from demitasse._findings import Findings, LayerPrecision, Spread

_HEADINGS = ["Layer", "Type"]
_HEADINGS += ["Activations", "Over", "Under", "Error", "Gradients", "Over", "Under", "Error"]
_ABSENT = "-"
# A longer list is no help in a sentence; the table marks them all.
_MOST_NAMES = 8


def summary(report: Findings) -> str:
    if report.loss is None:
        return "The forward pass alone, under the model's policy and in float32."
    scale = f" Gradients are shown times the loss scale, {report.loss_scale:g}."
    losses = f"The loss is {report.loss:.6g}, and {report.float32_loss:.6g} in float32."
    return losses + scale * (report.loss_scale != 1)


def verdict(report: Findings) -> list[str]:
    lines = (
        [] if report.fault is None else [f"Run op by op, the batch is not finite. {report.fault}"]
    )
    within = f"the outputs and each layer's weight gradients within {share(report.tolerance)}"
    if len(report.float32_layers) > _MOST_NAMES:
        lines.append(
            f'Keep in float32: the {len(report.float32_layers)} marked layers. dtype="float32" '
            f"there brings {within} of float32. So many suggest that rounding errors add up "
            "through the model, rather than that one layer is at fault."
        )
    elif report.float32_layers:
        names = ", ".join(f"'{name}'" for name in report.float32_layers)
        lines.append(f'Keep in float32: {names}. dtype="float32" there brings {within} of float32.')
    lines = lines or [f"No layer needs float32: the policy keeps {within} of float32."]
    return lines + _describe_overflowing_ops(report)


def _describe_overflowing_ops(report: Findings) -> list[str]:
    ops = [f"{x.overflowing_op} in '{x.name}'" for x in report.layers if x.overflowing_op]
    if not ops:
        return []
    names = ", ".join(ops[:_MOST_NAMES]) + f" and {len(ops) - _MOST_NAMES} more" * (
        len(ops) > _MOST_NAMES
    )
    return [
        f"These results overflow inside a layer, so its row shows them as activations: {names}."
    ]


def share(value: float | None) -> str:
    if value is None:
        return _ABSENT
    if not math.isfinite(value):
        return "inf"
    if 0 < value < 1e-4:
        return "<0.01%"
    return f"{100 * value:.2g}%" if value < 0.1 else f"{value:.0%}" if value < 10 else ">999%"


def figures(spread: Spread | None, error: float | None) -> list[str]:
    """The range, the shares that overflow and underflow, and the error."""
    if spread is None:
        return [_ABSENT, _ABSENT, _ABSENT, share(error)]
    span = f"{spread.smallest:.1e} to {spread.largest:.1e}" if spread.largest else "none"
    return [span, share(spread.overflow), share(spread.underflow), share(error)]


def _cells(layer: LayerPrecision, marked: bool) -> list[str]:
    return [
        _printable(layer.name) + " *" * marked,
        layer.dtype,
        *figures(layer.activations, layer.activation_error),
        *figures(layer.gradients, layer.gradient_error),
    ]


def _printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(report: Findings) -> str:
    rows = [_HEADINGS, *(_cells(row, row.name in report.float32_layers) for row in report.layers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if column < 2 else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    lines.insert(1, "-" * len(lines[0]))
    heading = f"Precision of model '{report.model}'. {summary(report)}"
    return "\n".join(map(_printable, [heading, "", *lines, "", *verdict(report)]))
