"""A precision report as HTML, with histograms in SVG. It has no scripts and loads nothing."""

from html import escape

import demitasse._report_text as text
from demitasse._findings import FORMATS, Findings, LayerPrecision, Spread

_WIDTH, _HEIGHT = 200, 30
_FLOAT16 = FORMATS["float16"]
# Every rule is under one class, so that a notebook's own look is left alone.
_STYLE = """
.demitasse { font: 13px/1.45 system-ui, sans-serif; color: #1f2328; background: #fff;
  padding: 12px }
.demitasse h2 { font-size: 20px; margin: 0 0 6px }
.demitasse p { margin: 6px 0; max-width: 100ch; overflow-wrap: anywhere }
.demitasse .verdict { padding: 8px 12px; border-left: 4px solid #2c7a4b; background: #edf7f0 }
.demitasse .verdict.bad { border-color: #c4321f; background: #fdf0ed }
.demitasse .key { color: #59636e }
.demitasse .key svg { vertical-align: -2px; margin: 0 4px 0 10px }
.demitasse table { border-collapse: collapse; font-variant-numeric: tabular-nums }
.demitasse thead { position: sticky; top: 0; background: #fff }
.demitasse th, .demitasse td { padding: 3px 7px; text-align: right; white-space: nowrap;
  vertical-align: middle; border-bottom: 1px solid #e1e4e8 }
.demitasse th { vertical-align: bottom }
.demitasse .left { text-align: left }
.demitasse .name { white-space: normal; overflow-wrap: anywhere; min-width: 14ch; max-width: 36ch }
.demitasse small { display: block; color: #59636e; font-weight: normal }
.demitasse .keep { background: #fff8e1 }
.demitasse .keep .name, .demitasse td.bad { font-weight: 600 }
.demitasse td.bad { color: #c4321f }
.demitasse td svg, .demitasse th svg { display: block }
.demitasse text { font: 9px system-ui, sans-serif; fill: #59636e; text-anchor: middle }
.demitasse .normal { fill: #d9e8f7 }
.demitasse .subnormal { fill: #eef4fb }
.demitasse .wide { fill: #b9a7dc }
.demitasse .fits { fill: #27598c }
.demitasse .lost { fill: #c4321f }
"""
_KEY = {
    "fits": "fits the layer's type",
    "lost": "overflows or underflows in it",
    "normal": "float16's normal range",
    "subnormal": "its subnormals",
    "wide": "bfloat16's range",
}


class _Axis:
    """The exponents that all histograms share: float16's range, and whatever lies outside it."""

    def __init__(self, report: Findings) -> None:
        spreads = [s for row in report.layers for s in (row.activations, row.gradients) if s]
        exponents = [exponent for spread in spreads for exponent in spread.exponents]
        self._start = min([_FLOAT16.least_exponent, *exponents]) - 4
        self._stop = max([_FLOAT16.end_exponent, *exponents]) + 5

    def _x(self, exponent: float) -> float:
        return _WIDTH * min(max((exponent - self._start) / (self._stop - self._start), 0), 1)

    def _bar(self, kind: str, start: int, stop: int, top: float, height: float, tip: str) -> str:
        x, width = self._x(start), self._x(stop) - self._x(start)
        box = f'x="{x:.1f}" y="{top:.1f}" width="{width:.1f}" height="{height:.1f}"'
        return f'<rect class="{kind}" {box}><title>{tip}</title></rect>'

    def _ranges(self, height: int) -> str:
        least, normal, end, _ = _FLOAT16
        wide = FORMATS["bfloat16"]
        return (
            self._bar("subnormal", least, normal, 0, height, _KEY["subnormal"])
            + self._bar("normal", normal, end, 0, height, _KEY["normal"])
            + self._bar("wide", wide.least_exponent, wide.end_exponent, height, 2, _KEY["wide"])
        )

    def ruler(self) -> str:
        step = 8 * -(-(self._stop - self._start) // 64)
        ticks = "".join(
            f'<text x="{self._x(e):.1f}" y="14">2<tspan dy="-4">{e}</tspan></text>'
            for e in range(self._start, self._stop)
            if e % step == 0 and 10 < self._x(e) < _WIDTH - 10
        )
        return f'<svg width="{_WIDTH}" height="16">{ticks}</svg>'

    def histogram(self, spread: Spread | None, dtype: str) -> str:
        if spread is None:
            return ""
        limits = FORMATS.get(dtype, FORMATS["float32"])
        tallest = max(spread.exponents.values(), default=1)
        bars = []
        for exponent, count in spread.exponents.items():
            # What is over half the smallest subnormal rounds up to it.
            fits = limits.least_exponent - 1 <= exponent < limits.end_exponent
            height = max((_HEIGHT - 2) * count / tallest, 1.5)
            tip = f"{count} from 2^{exponent}"
            kind = "fits" if fits else "lost"
            bars.append(self._bar(kind, exponent, exponent + 1, _HEIGHT - height, height, tip))
        size = f'width="{_WIDTH}" height="{_HEIGHT + 2}"'
        picture = self._ranges(_HEIGHT) + "".join(bars)
        return f'<svg {size} role="img" aria-label="Histogram of exponents">{picture}</svg>'


def _half_row(
    axis: _Axis, spread: Spread | None, error: float | None, dtype: str, tolerance: float
) -> str:
    alarms = [
        False,
        spread is not None and spread.overflow > 0,
        spread is not None and spread.underflow > tolerance,
        error is not None and error > tolerance,
    ]
    cells = "".join(
        f'<td class="{"bad" * alarm}">{escape(figure)}</td>'
        for figure, alarm in zip(text.figures(spread, error), alarms, strict=True)
    )
    return f"<td>{axis.histogram(spread, dtype)}</td>{cells}"


def _row(report: Findings, axis: _Axis, layer: LayerPrecision) -> str:
    keep = layer.name in report.float32_layers
    note = escape(layer.dtype) + " &rarr; keep in float32" * keep
    return (
        f'<tr class="{"keep" * keep}">'
        f'<td class="left name">{escape(layer.name)}<small>{note}</small></td>'
        + _half_row(axis, layer.activations, layer.activation_error, layer.dtype, report.tolerance)
        + _half_row(axis, layer.gradients, layer.gradient_error, layer.dtype, report.tolerance)
        + "</tr>"
    )


def _head(axis: _Axis) -> str:
    halves = "".join(
        f'<th class="left">{title}{axis.ruler()}</th><th>Range</th><th>Over</th><th>Under</th>'
        f"<th>Error<small>{of}</small></th>"
        for title, of in (("Activations", "outputs"), ("Gradients", "weights"))
    )
    return f'<thead><tr><th class="left">Layer</th>{halves}</tr></thead>'


def fragment(report: Findings) -> str:
    axis = _Axis(report)
    mood = "verdict bad" if report.fault or report.float32_layers else "verdict"
    key = "".join(
        f'<svg width="12" height="12"><rect class="{kind}" width="12" height="12"/></svg>{meaning}'
        for kind, meaning in _KEY.items()
    )
    return "\n".join(
        [
            f'<div class="demitasse"><style>{_STYLE}</style>',
            f"<h2>Precision of {escape(report.model)}</h2>",
            f"<p>{escape(text.summary(report))}</p>",
            *(f'<p class="{mood}">{escape(line)}</p>' for line in text.verdict(report)),
            f'<p class="key" style="max-width: none">Magnitudes in float32:{key}</p>',
            f"<table>{_head(axis)}<tbody>",
            *(_row(report, axis, layer) for layer in report.layers),
            "</tbody></table></div>",
        ]
    )


def page(report: Findings) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>Precision of {escape(report.model)}</title></head>\n"
        f"<body>{fragment(report)}</body></html>\n"
    )
