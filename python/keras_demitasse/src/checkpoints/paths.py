"""Checkpoints are stored in the local file system."""

import os
import re
from typing import Any

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)(.*)", re.DOTALL)


def to_local_path(path: Any) -> str:
    """As in TensorFlow, a `file://` URI is not percent-decoded."""
    path = os.fsdecode(path)
    if (match := _URI.fullmatch(path)) is None:
        return path
    scheme, host, local_path = match.groups()
    if scheme != "file" or host not in ("", "localhost"):
        raise ValueError(
            f"A checkpoint path must be a local path or a `file:///` URI, got '{path}'. Mount the "
            "storage, or use a local directory and copy the files."
        )
    return local_path
