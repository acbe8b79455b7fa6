"""The archive beside the results: each job's log and profile, and all that a failed one left."""

import re
import zipfile
import zlib
from pathlib import Path, PurePath

LOG, LEFT_OUT = "log.txt", "left-out.txt"
#: It stays below 16 MiB, with room for the lists of what was left out.
ARCHIVE_BYTES = 15 * 2**20
#: Before compression. No job may crowd out the others, or spend long on being archived.
JOB_BYTES, JOB_FILES, TEXT_BYTES = 12 * 2**20, 300, 2**18
ZIP_HEADER_BYTES = 128


def folder_name(job: str) -> str:
    return re.sub(r"\W+", "-", job).strip("-")


def clipped(text: bytes) -> bytes:
    if len(text) <= TEXT_BYTES:
        return text
    return text[: TEXT_BYTES // 2] + b"\n[...]\n" + text[-TEXT_BYTES // 2 :]


def is_summary(name: str) -> bool:
    """Of a name within a job's folder: whether it is the log, a profile or a report."""
    return name in (LOG, LEFT_OUT) or ("/" not in name and name.endswith(".json"))


def gather(folder: Path, everything: bool) -> dict[str, bytes]:
    """By name within `folder`. The smallest files go first, since they tell most for their size."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in paths}
    del sizes[LOG]
    files, room, left_out = {LOG: clipped((folder / LOG).read_bytes())}, JOB_BYTES, []
    for name in sorted(sizes, key=lambda name: (not is_summary(name), sizes[name])):
        if not everything and not is_summary(name):
            break
        if sizes[name] > room or len(files) == JOB_FILES:
            left_out.append(name)
        else:
            files[name] = (folder / name).read_bytes()
            room -= sizes[name]
    return files | ({LEFT_OUT: clipped("\n".join(left_out).encode())} if left_out else {})


def add_to_archive(path: Path, job: str, files: dict[str, bytes]) -> None:
    """Replaces what it had of `job`. The archive is whole even if the process is killed."""
    own = folder_name(job)
    members = {f"{own}/{name}": data for name, data in files.items()}
    sizes = {name: len(zlib.compress(data)) for name, data in members.items()}
    if path.exists():
        with zipfile.ZipFile(path) as earlier:
            for info in earlier.infolist():
                if PurePath(info.filename).parts[0] != own:
                    members[info.filename] = earlier.read(info)
                    sizes[info.filename] = info.compress_size

    room = ARCHIVE_BYTES
    for name in sorted(sizes, key=lambda n: (not is_summary(n.partition("/")[2]), sizes[n])):
        room -= sizes[name] + ZIP_HEADER_BYTES + 2 * len(name)
        if room < 0:
            owner, _, inside = name.partition("/")
            del members[name]
            listed = members.get(f"{owner}/{LEFT_OUT}", b"")
            members[f"{owner}/{LEFT_OUT}"] = listed + f"\n{inside}".encode()

    partial = path.with_name(f"{path.name}.partial")
    with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in sorted(members):
            archive.writestr(name, members[name])
    partial.replace(path)
