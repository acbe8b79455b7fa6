"""Writes docs/reference from the TableGen records of the dialects and the passes.

mlir-tblgen's own pages spend 35 lines on `prim.abs`, and leave out a dialect's description.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LLVM = Path("/usr/lib/llvm-22")
GENERATED = "<!-- Generated from TableGen by `tools/dev lint --fix`. -->"
DIALECTS = ("Aten", "Prim", "Kernel", "Plan")
#: The interfaces and traits that say something to a reader, by their names in C++.
PROPERTIES = {
    "Differentiable": "differentiable",
    "ZeroGradient": "zero gradient",
    "Elementwise": "elementwise",
    "View": "view",
    "Composite": "composite",
    "Call": "call",
}

Record = dict[str, Any]


class Records:
    def __init__(self, file: Path) -> None:
        paths = [
            f"-I{folder}" for folder in (ROOT / "dialects", ROOT / "include", LLVM / "include")
        ]
        dump = subprocess.check_output([LLVM / "bin/llvm-tblgen", "--dump-json", *paths, file])
        self.all: dict[str, Any] = json.loads(dump)

    def __getitem__(self, reference: Record) -> Record:
        return dict(self.all[reference["def"]])

    def of(self, kind: str, dialect: str = "", field: str = "dialect") -> list[Record]:
        """By file, and within a file in the order of their definitions."""
        found = [self.all[name] for name in self.all["!instanceof"].get(kind, [])]
        return sorted(
            (one for one in found if not dialect or self[one[field]]["name"] == dialect), key=place
        )


def place(record: Record) -> tuple[str, int]:
    file, line = record["!locs"][0].rsplit(":", 1)
    return Path(file).stem, int(line)


def prose(record: Record) -> list[str]:
    summary = re.sub(r"^[a-z](?=[a-z]+( |$))", lambda first: first[0].upper(), record["summary"])
    return [summary and f"{summary}.", textwrap.dedent(record["description"] or "").strip()]


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def signature(records: Records, dialect: str, op: Record) -> str:
    def names(field: str, attributes: bool) -> str:
        spelled = []
        for reference, name in op[field]["args"]:
            kind = records[reference]
            kind = records[kind["constraint"]] if "constraint" in kind else kind
            classes = kind["!superclasses"]
            if attributes == ("Attr" in classes or "AttrDef" in classes):
                is_optional = "Optional" in classes or kind.get("isOptional")
                is_list = {"Variadic", "VariadicRegion"} & set(classes)
                spelled.append(name + ("..." if is_list else "?" if is_optional else ""))
        return ", ".join(spelled)

    attributes, regions, results = (
        names("arguments", True),
        names("regions", False),
        names("results", False),
    )
    return "".join(
        [
            f"{dialect}.{op['opName']}({names('arguments', False)})",
            attributes and f" {{{attributes}}}",
            regions and f" regions({regions})",
            results and f" -> {results}",
        ]
    )


def properties(records: Records, op: Record) -> str:
    traits = (records[trait] for trait in op["traits"])
    names = {trait.get("cppInterfaceName") or trait.get("trait") for trait in traits}
    return ", ".join(words for name, words in PROPERTIES.items() if name in names)


def dialect_page(name: str) -> Iterator[str]:
    dialect = name.lower()
    records = Records(ROOT / "dialects" / dialect / f"{name}.td")
    yield f"# The {dialect} dialect"
    yield (
        f"Look up an op here when you read the text of `tcc MODEL --emit={dialect}`. A signature "
        "gives the operands, then the attributes in braces. `?` marks what is optional."
    )
    yield from prose(next(one for one in records.of("Dialect") if one["name"] == dialect))
    for kind, sigil, heading in ("TypeDef", "!", "Types"), ("AttrDef", "#", "Attributes"):
        for number, one in enumerate(records.of(kind, dialect)):
            yield "" if number else f"## {heading}"
            yield f"### {sigil}{dialect}.{one['mnemonic']}"
            yield from prose(one)
    ops = records.of("Op", dialect, "opDialect")
    for family, group in itertools.groupby(ops, lambda op: place(op)[0]):
        members = list(group)
        yield "## Ops" if family == name else f"## {re.sub('(?<=[a-z])(?=[A-Z])', ' ', family)}"
        rows = [
            [f"`{signature(records, dialect, op)}`", op["summary"], properties(records, op)]
            for op in members
            if not op["description"]
        ]
        columns = 3 if any(row[2] for row in rows) else 2
        yield table(["Op", "Meaning", "Kind"][:columns], [row[:columns] for row in rows])
        for op in members:
            if op["description"]:
                kinds = properties(records, op)
                yield f"### {dialect}.{op['opName']}"
                yield f"`{signature(records, dialect, op)}`{kinds and f' ({kinds})'}"
                yield from prose(op)


def passes_page() -> Iterator[str]:
    yield "# Passes"
    yield (
        "Each pass is a flag, as in `tcc-opt model.mlir --tcc-freeze=parameters=emb.*`. "
        "[Adding a pass](../adding-a-pass.md) shows how to run whole pipelines."
    )
    order = re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "lib/CMakeLists.txt").read_text())
    for top in order:
        for file in sorted((ROOT / "include/tcc" / top).rglob("Passes.td")):
            records = Records(file)
            yield f"## lib/{file.parent.relative_to(ROOT / 'include/tcc')}"
            for one in records.of("PassBase"):
                yield f"### --{one['argument']}"
                yield from prose(one)
                options = (records[option] for option in one["options"])
                rows = [[f"`{option['argument']}`", option["description"]] for option in options]
                yield table(["Option", "Meaning"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only say which pages are stale")
    only_check = parser.parse_args().check
    pages = {name.lower(): dialect_page(name) for name in DIALECTS} | {"passes": passes_page()}
    stale = 0
    for name, paragraphs in pages.items():
        path = ROOT / "docs/reference" / f"{name}.md"
        text = "\n\n".join([GENERATED, *filter(None, paragraphs)]) + "\n"
        if not only_check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            print(f"{path.relative_to(ROOT)} is out of date; run tools/dev lint --fix")
            stale += 1
    return 1 if stale else 0


if __name__ == "__main__":
    sys.exit(main())
