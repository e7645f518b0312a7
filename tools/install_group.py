"""Installs one of pyproject.toml's dependency groups into the Python that runs this script.

The group "build" also brings what building and running the package need.
"""

import subprocess
import sys
import tomllib
from pathlib import Path


def main(group: str) -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    requirements = project["dependency-groups"][group]
    if group == "build":
        requirements += project["build-system"]["requires"] + project["project"]["dependencies"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *requirements], check=True)


if __name__ == "__main__":
    main(sys.argv[1])
