"""The benchmark's table and chart."""

from xml.etree import ElementTree

import report

ROW = {
    "workload": "a<b",
    "mode": "train",
    "policy": "mixed_bfloat16",
    "batch_size": 32,
    "step_ms": 50.0,
    "speedup": 2.0,
    "first_step_speedup": 5.0,
    "memory_saving": 1.5,
    "rival_ms": {
        "tensorflow float32": [90, 100, 400],
        "tensorflow mixed_bfloat16": [150],
        "jax float32": ["failed"],
    },
}


def test_the_table_gives_each_peer_its_faster_policy():
    assert (
        report.table([ROW]).splitlines()[2]
        == "| a<b | train | mixed_bfloat16 | 32 | 50 | 100 | failed | 2.00x | 5.00x | 1.50x |"
    )


def test_bars_are_as_long_as_their_speed_ups():
    svg = ElementTree.fromstring(report.chart([ROW, ROW | {"speedup": 0.5}], "R&D machine"))
    first, second = (float(bar.get("width")) for bar in svg.findall("{*}rect")[-2:])
    assert first == 4 * second
