"""What a run has found so far, and the JSON file that lets another run go on from there."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from roofline import Ceilings, Floor

VERSION = 2
#: In the folder of the results.
RESULTS, EVIDENCE = "results.json", "evidence.zip"
#: In the folder of a job.
RECORD = "record.json"


@dataclass
class Outcome:
    """Of one contender."""

    #: The largest relative error of any result.
    error: float | None = None
    wrong: list[str] = field(default_factory=list)
    #: Why it could not run.
    failure: str = ""
    #: Milliseconds per call in each sample. Only a GPU gives these.
    samples: list[float] = field(default_factory=list)


@dataclass
class Record:
    """Of one job."""

    #: "passed", "failed" or "skipped". A baseline that raises or is wrong does not fail it.
    status: str
    message: str = ""
    workload: str = ""
    mode: str = ""
    floor: Floor | None = None
    contenders: dict[str, Outcome] = field(default_factory=dict)
    #: The first job that times anything measures these for all.
    ceilings: Ceilings | None = None
    seconds: float = 0

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        floor = fields["floor"] and Floor(**fields["floor"])
        contenders = {name: Outcome(**outcome) for name, outcome in fields["contenders"].items()}
        ceilings = fields["ceilings"] and Ceilings(**fields["ceilings"])
        return replace(cls(**fields), floor=floor, contenders=contenders, ceilings=ceilings)


@dataclass
class Results:
    #: The card, the versions and the options. Results with different ones do not mix.
    setting: dict[str, str]
    ceilings: Ceilings | None = None
    records: dict[str, Record] = field(default_factory=dict)
    version: int = VERSION

    def add(self, name: str, record: Record) -> None:
        self.records[name] = record
        self.ceilings = self.ceilings or record.ceilings

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_text())
            if fields["version"] == VERSION:
                records = {name: Record.parse(record) for name, record in fields["records"].items()}
                ceilings = fields["ceilings"] and Ceilings(**fields["ceilings"])
                return cls(fields["setting"], ceilings, records)
        except OSError as error:
            raise SystemExit(f"error: cannot read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise SystemExit(f"error: {path} holds no results of this version; name another folder")

    @classmethod
    def resume(cls, path: Path, setting: dict[str, str]) -> Self:
        if not path.exists():
            return cls(setting)
        results = cls.load(path)
        for key, now in setting.items():
            if (then := results.setting.get(key)) != now:
                raise SystemExit(
                    f"error: {path} was made with {key} '{then}', not '{now}'; "
                    "remove it, or name another folder with --results"
                )
        return results


def save(value: Record | Results, path: Path) -> None:
    """The file is whole even if the process is killed."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(asdict(value), indent=1))
    partial.replace(path)
