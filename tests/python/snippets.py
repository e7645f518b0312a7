"""The Python snippets of each page of the docs, in order, are one script."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
SNIPPET = re.compile(r"^ *```(?:python|py)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def list_pages(uses_tf):
    pages = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    scripts = {page: "".join(SNIPPET.findall(page.read_text())) for page in pages}
    return [
        str(page.relative_to(ROOT))
        for page, script in scripts.items()
        if script and bool(re.search(r"\btf\.", script)) == uses_tf
    ]


def run_snippets(page, names):
    text = (ROOT / page).read_text()
    for snippet in SNIPPET.finditer(text):
        earlier_lines = "\n" * text.count("\n", 0, snippet.start(1))
        exec(compile(earlier_lines + textwrap.dedent(snippet[1]), ROOT / page, "exec"), names)
    return names
