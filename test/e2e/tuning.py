"""Reads and writes the files of `tcc tune`."""

import json
from fnmatch import fnmatchcase

from training import report_of


def write_tuning(path, choices):
    """It names no device, and so holds on any."""
    blank = {"device": "", "arch": 0, "libraries": "", "program": "", "finished": True}
    chosen = {key: {"use": use} for key, use in choices.items()}
    path.write_text(json.dumps({"tcc_tuning": 1, **blank, "choices": chosen}))
    return [f"--tuning={path}"]


def choosing(model, mode, wishes, flags=()):
    """The flag for a file with these choices. `wishes` has a candidate for each glob of keys."""
    path = model.path.with_name("chosen.json")
    listed = report_of(model, [*flags, *write_tuning(path, {})], mode)["tunables"]
    choices = {}
    for glob, use in wishes.items():
        keys = [tunable["key"] for tunable in listed if fnmatchcase(tunable["key"], glob)]
        assert keys, f"{glob} is not among {[tunable['key'] for tunable in listed]}"
        choices |= dict.fromkeys(keys, use)
    return write_tuning(path, choices)


def choice_in(path, glob):
    choices = json.loads(path.read_text())["choices"]
    [key] = [key for key in choices if fnmatchcase(key, glob)]
    return choices[key]
