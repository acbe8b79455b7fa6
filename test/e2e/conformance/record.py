"""The verdicts that tcc has reached, which no later build may fall behind."""

import csv
import re
from collections import Counter
from pathlib import Path

import torch

from .judge import OUTCOMES, PARTLY, RIGHT, passes
from .store import DTYPES

PATH = Path(__file__).with_name("record.tsv")
#: Each release draws samples of its own.
RELEASE = "PyTorch " + torch.__version__.partition("+")[0]


def spell(tally):
    counted = [f"{tally[outcome]} {outcome}" for outcome in OUTCOMES if tally[outcome]]
    return ", ".join(counted) or "no samples"


def parse(text):
    return Counter({outcome: int(n) for n, outcome in re.findall(r"(\d+) ([^,]+)", text)})


class Record:
    def __init__(self, path=PATH):
        self.path = path
        with path.open(newline="") as file:
            (self.release, *dtypes), *rows = csv.reader(file, csv.excel_tab)
        #: By entry and type, how many samples have each verdict.
        self.tallies = {
            (entry, dtype): parse(cell)
            for entry, *cells in rows
            for dtype, cell in zip(dtypes, cells, strict=True)
        }

    def entries(self):
        return sorted({entry for entry, _ in self.tallies})

    def rows(self):
        return [[e, *(spell(self.tallies[e, dtype]) for dtype in DTYPES)] for e in self.entries()]

    def loss(self, entry, dtype, tally):
        """How `tally` falls behind the record, or None."""
        before = self.tallies.get((entry, dtype), Counter())
        if (
            (passes(before) and not passes(tally))
            or tally[RIGHT] < before[RIGHT]
            or tally[RIGHT] + tally[PARTLY] < before[RIGHT] + before[PARTLY]
        ):
            return f"{entry} {dtype} had {spell(before)}, and now has {spell(tally)}"
        return None

    def update(self, tallies):
        """For another release, `tallies` must be those of the whole sweep."""
        self.tallies = (self.tallies if self.release == RELEASE else {}) | tallies
        self.release = RELEASE
        rows = [[self.release, *DTYPES], *self.rows()]
        with self.path.open("w", newline="") as file:
            csv.writer(file, csv.excel_tab, lineterminator="\n").writerows(rows)
