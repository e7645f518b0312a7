#!/usr/bin/env python3
"""Render what `compare.py --output` saved as a Markdown table, and as an SVG chart.

python report.py RESULTS.json [MORE.json ...] [--chart speed.svg]
"""

import argparse
import json
import statistics
from html import escape
from pathlib import Path
from typing import Any

Row = dict[str, Any]

PEER_NAMES = {
    "tensorflow": "TensorFlow",
    "jax": "JAX",
    "torch": "Keras on torch",
    "pytorch": "PyTorch",
}
RATIO_NAMES = {
    "speedup": "Speed-up",
    "first_step_speedup": "First step sooner",
    "memory_saving": "Less memory",
}
POLICY_COLOURS = {"mixed_bfloat16": "#7b4a2d", "float32": "#2f6f9f", "mixed_float16": "#d99a3d"}
LABEL_WIDTH, PLOT_WIDTH, MARGIN, BAR_HEIGHT, GROUP_GAP, HEADER_HEIGHT = 210, 440, 60, 16, 12, 66


def peer_ms(row: Row, peer: str) -> float | None:
    """The peer's median step under the faster of the policies that it raced with."""
    timings = [
        [ms for ms in runs if ms != "failed"]
        for rival, runs in row["rival_ms"].items()
        if rival.split()[0] == peer
    ]
    return min((statistics.median(runs) for runs in timings if runs), default=None)


def peers_of(row: Row) -> list[str]:
    return [rival.split()[0] for rival in row["rival_ms"]]


def milliseconds(ms: float | None) -> str:
    if ms is None:
        return "failed"
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"


def table(rows: list[Row]) -> str:
    peers = list(dict.fromkeys(peer for row in rows for peer in peers_of(row)))
    header = ["Workload", "Mode", "Policy", "Batch", "Demitasse (ms)"]
    header += [f"{PEER_NAMES.get(peer, peer)} (ms)" for peer in peers]
    ratios = [key for key in RATIO_NAMES if all(key in row for row in rows)]
    header += [RATIO_NAMES[key] for key in ratios]
    lines = [header, ["---"] * 3 + ["---:"] * (len(header) - 3)]
    for row in rows:
        cells = [str(row[key]) for key in ("workload", "mode", "policy", "batch_size")]
        cells.append(milliseconds(row["step_ms"]))
        cells += [milliseconds(peer_ms(row, p)) if p in peers_of(row) else "not run" for p in peers]
        cells += [f"{row[key]:.2f}x" for key in ratios]
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def summary(rows: list[Row], machine: str) -> str:
    versions = {name: version for row in rows for name, version in row["versions"].items()}
    software = ", ".join(f"{PEER_NAMES.get(name, name)} {v}" for name, v in versions.items())
    mean = statistics.geometric_mean(row["speedup"] for row in rows)
    return (
        f"Ratios are against the best peer in the same round; the geometric mean of the speed-ups "
        f"is {mean:.2f}.\nMeasured on {machine}, with {software}."
    )


def text(x: float, y: float, content: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="#222" {extra}>{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def chart(rows: list[Row], machine: str) -> str:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(f"{row['workload']} ({row['mode']}, {row['batch_size']})", []).append(row)
    unit = PLOT_WIDTH / max(1.0, *(row["speedup"] for row in rows))
    shapes = [text(12, 24, "Speed-up over the fastest peer", 'font-size="16" font-weight="bold"')]
    for index, policy in enumerate(dict.fromkeys(row["policy"] for row in rows)):
        x = LABEL_WIDTH + 140 * index
        shapes += [box(x, 38, 12, 12, POLICY_COLOURS[policy]), text(x + 17, 48, policy)]

    y = HEADER_HEIGHT
    for label, members in groups.items():
        middle = y + len(members) * BAR_HEIGHT / 2 + 3
        shapes.append(text(LABEL_WIDTH - 8, middle, label, 'text-anchor="end"'))
        for row in members:
            length = row["speedup"] * unit
            shapes.append(
                box(LABEL_WIDTH, y, length, BAR_HEIGHT - 2, POLICY_COLOURS[row["policy"]])
            )
            shapes.append(
                text(LABEL_WIDTH + max(length, unit) + 5, y + 11, f"{row['speedup']:.2f}x")
            )
            y += BAR_HEIGHT
        y += GROUP_GAP

    level = LABEL_WIDTH + unit
    shapes.append(
        f'<path d="M{level:.0f} {HEADER_HEIGHT - 6}V{y}" stroke="#222" stroke-dasharray="3"/>'
    )
    shapes.append(text(level, y + 14, "fastest peer", 'text-anchor="middle"'))
    shapes.append(text(12, y + 36, machine, 'font-size="11"'))
    width, height = LABEL_WIDTH + PLOT_WIDTH + MARGIN, y + 48
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, box(0, 0, width, height, "#fff"), *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--chart", type=Path, help="where to write the SVG")
    args = parser.parse_args()
    results = [json.loads(path.read_text()) for path in args.results]
    rows = [row for result in results for row in result["rows"]]
    machine = "; ".join(dict.fromkeys(result["machine"] for result in results))
    print(f"{table(rows)}\n\n{summary(rows, machine)}")
    if args.chart:
        args.chart.write_text(chart(rows, machine))


if __name__ == "__main__":
    main()
