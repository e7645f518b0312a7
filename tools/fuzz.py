"""Runs each fuzzer of a build from a few valid inputs: python fuzz.py BUILD SECONDS

What it finds is left in BUILD, and the inputs that it has learnt from stay there for the next run.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

DATA = Path(__file__).resolve().parents[1] / "tests" / "data"


def seeds() -> dict[str, list[bytes]]:
    model = (DATA / "version-1.safetensors").read_bytes()
    header = json.loads(model[8 : 8 + int.from_bytes(model[:8], "little")])
    programs = json.loads(header["__metadata__"]["demitasse.model"])["programs"]
    return {
        "model": [json.dumps({"programs": {"predict": one}}).encode() for one in programs.values()],
        "safetensors": [(DATA / "version-1-data.safetensors").read_bytes()],
        "einsum": [b"\x4aij,jk->ik", b"\x4f...ab,...bc", b"\x02ii->"],
    }


def survives(build: Path, parser: str, seconds: str) -> bool:
    corpus = build / f"corpus-{parser}"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds()[parser]):
        (corpus / f"seed-{number}").write_bytes(seed)
    command = [
        f"tests/fuzz/fuzz_{parser}",
        f"-max_total_time={seconds}",
        "-timeout=10",
        corpus.name,
    ]
    run = subprocess.run(command, cwd=build, capture_output=True, text=True, errors="replace")
    lines = run.stderr.splitlines()
    print(f"{parser}:", *lines[-60 if run.returncode else -1 :], sep="\n", flush=True)
    return run.returncode == 0


def main(build: str, seconds: str, *parsers: str) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(lambda x: survives(Path(build), x, seconds), parsers or seeds()))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
