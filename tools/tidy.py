"""Runs clang-tidy, on all cores, over the project's C++ files in a build's compilation database."""

import argparse
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE_FOLDERS = ("src", "python", "tests", "bench", "examples")


def sources_of(unit: str) -> list[Path]:
    """The files that a unity build has gathered in `unit`, or else that file itself."""
    gathered = re.findall(r'^#include "(.+\.cpp)"', Path(unit).read_text(), re.MULTILINE)
    return [Path(source).resolve() for source in gathered or [unit]]


def unused_declarations(source: Path) -> list[str]:
    """clang-tidy looks for these only in a unit's main file."""
    text = source.read_text()
    return [
        f"{source}: using declaration '{name}' is unused\n"
        for name in re.findall(r"^ *using [\w:]+::(\w+);", text, re.MULTILINE)
        if len(re.findall(rf"(?<!::)\b{name}\b", text)) == 0
    ]


def get_library_flags(compiler: str) -> list[str]:
    """Selects the compiler's C++ library, where Clang would take the system's older one."""
    command = [compiler, "-xc++", "-E", "-v", os.devnull]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    directories = re.findall(r"^ (/\S*/c\+\+\S*)$", log, re.MULTILINE)
    return ["-nostdinc++", *(f"-isystem{directory}" for directory in directories)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("paths", nargs="*", default=SOURCE_FOLDERS, help="files or folders")
    args = parser.parse_args()

    # A kernel is built once for each instruction set. Checking the last build of each is enough.
    commands = {
        command["file"]: command
        for command in json.loads((args.build / "compile_commands.json").read_text())
        for source in sources_of(command["file"])
        if any(source.is_relative_to(ROOT / path) for path in args.paths)
    }
    if not commands:
        sys.exit(f"The build compiles no file under {args.paths}.")
    database = args.build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

    compiler = next(iter(commands.values()))["command"].split()[0]
    # Warnings are the compiler's business, and clang does not know all of GCC's.
    flags = [f"--extra-arg={flag}" for flag in ("-w", *get_library_flags(compiler))]

    def passes(unit: str) -> bool:
        tidy = ["clang-tidy", "--quiet", "-p", str(database), *flags, unit]
        run = subprocess.run([*tidy, f"--config-file={ROOT}/.clang-tidy"], capture_output=True)
        findings = [line for source in sources_of(unit) for line in unused_declarations(source)]
        if run.returncode:
            findings.append((run.stdout or run.stderr).decode())
        print("".join(findings), end="", flush=True)
        return not findings

    largest_first = sorted(commands, key=lambda unit: -len(sources_of(unit)))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, largest_first)).count(False)
    print(f"clang-tidy: {len(commands)} units, {failures} with findings")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
