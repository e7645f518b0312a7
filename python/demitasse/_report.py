"""What `precision_report` returns."""

import os
from pathlib import Path

from demitasse._findings import Findings
from demitasse._report_html import fragment, page
from demitasse._report_text import table


class PrecisionReport(Findings):
    """Prints as a table, shows in a notebook, and saves as a page."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML page, which needs no other file and no network."""
        Path(path).write_text(page(self), encoding="utf-8")

    def __repr__(self) -> str:
        return table(self)

    def _repr_html_(self) -> str:
        return fragment(self)
