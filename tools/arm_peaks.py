"""Estimates, with llvm-mca, what share of a core's peak the inner loop of each Arm tile reaches.

    python tools/arm_peaks.py BUILD [--mca llvm-mca-22]

BUILD holds a cross build. The model assumes that all operands are in the first-level cache. It
fails if a main tile is under 90%, or if any tile's loop touches the stack.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

LEAST_SHARE = 0.9
ITERATIONS = 300


@dataclass(frozen=True)
class Kernel:
    name: str
    build: str
    # A pattern for the instruction that multiplies.
    product: str
    # How many of those each core issues in a cycle, if it runs this kernel.
    peaks: dict[str, int]


KERNELS = [
    Kernel("float32", "neon", r"fmla\s+v\d+\.4s", {"neoverse-n1": 2, "neoverse-v2": 4}),
    Kernel("float64", "neon", r"fmla\s+v\d+\.2d", {"neoverse-n1": 2, "neoverse-v2": 4}),
    Kernel("int8 as int16", "neon", r"smlal2?\s", {"neoverse-n1": 1}),
    Kernel("int8 dot", "neon_dot", r"sdot\s", {"neoverse-n1": 2}),
    Kernel("int8 matrix", "neon_bf16", r"smmla\s", {"neoverse-v2": 4}),
    Kernel("bfloat16 matrix", "neon_bf16", r"bfmmla\s", {"neoverse-v2": 4}),
]


def tile_loops(build: Path, kernel: Kernel, objdump: str) -> Iterator[tuple[bool, list[str]]]:
    """Each innermost loop of the kernel's tiles, and whether its tile is the main one."""
    objects = (
        build / f"CMakeFiles/demitasse_{kernel.build}.dir/src/backends/cpu/kernels/isa/tiles.cpp.o"
    )
    command = [objdump, "-dC", "--no-show-raw-insn", str(objects)]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    for function in listing.split("\n\n"):
        shape = re.match(r"\w+ <.*multiply_tiles<.*Word\)\d+, (\d+), (\d+)>", function)
        if not shape:
            continue
        lines = {int(at, 16): text for at, text in re.findall(r"^ +(\w+):\t(.*)", function, re.M)}
        for end, text in lines.items():
            branch = re.match(r"(b\.\w+\t|cbn?z\t\w+, )(\w+) <", text)
            if not branch or (start := int(branch[2], 16)) >= end:
                continue
            body = [lines[at] for at in range(start, end, 4)]
            is_straight = not any(re.match(r"(b|b\.\w+|[ct]bn?z)\t", line) for line in body)
            if is_straight and any(re.match(kernel.product, line) for line in body):
                yield shape.groups() == ("6", "4"), ["loop:", *body, f"{branch[1]}loop"]


def cycles_of(loop: list[str], core: str, mca: str) -> float:
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(
        command, input="\n".join(loop), check=True, capture_output=True, text=True
    ).stdout
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def share_of_peak(kernel: Kernel, loop: list[str], core: str, mca: str) -> float:
    products = sum(bool(re.match(kernel.product, line)) for line in loop)
    return products / kernel.peaks[core] / cycles_of(loop, core, mca)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--objdump", required=True)
    parser.add_argument("--mca", default="llvm-mca-22")
    arguments = parser.parse_args()
    faults = []
    print("| Kernel | Core | Share of the peak, in each loop |\n|---|---|---|")
    for kernel in KERNELS:
        loops = list(tile_loops(arguments.build, kernel, arguments.objdump))
        if any("[sp" in line for _, loop in loops for line in loop):
            faults.append(f"{kernel.name}: a loop spills")
        main_loops = [loop for is_main, loop in loops if is_main]
        # Beside wider loops, the one that loads single words takes only the last few.
        wide = [loop for loop in main_loops if not re.search(r"ldr\t[sd]", " ".join(loop))]
        for core in kernel.peaks:
            shares = [
                share_of_peak(kernel, loop, core, arguments.mca) for loop in wide or main_loops
            ]
            print(f"| {kernel.name} | {core} | {', '.join(f'{x:.0%}' for x in shares)} |")
            if min(shares) < LEAST_SHARE:
                faults.append(f"{kernel.name}: {min(shares):.1%} of the peak on {core}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
