"""Markdown tables, and the places in docs/performance.md that hold them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from location import ROOT

PAGE = ROOT / "docs/performance.md"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def publish(sections: dict[str, str], page: Path | None) -> None:
    """Prints the sections. In `page`, each replaces what is between its two comments."""
    print(*sections.values(), sep="\n\n")
    if page is None:
        return
    text = page.read_text()
    for name, section in sections.items():
        begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
        found = re.search(f"{begin}.*?{end}", text, re.DOTALL)
        if not found:
            raise SystemExit(f"error: {page} lacks the lines {begin} and {end}")
        text = text.replace(found[0], f"{begin}\n{section}\n{end}")
    page.write_text(text)
