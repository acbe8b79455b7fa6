"""Writes a file so that a failure leaves the old one."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

ACCESS_LIST = "system.posix_acl_access"


def copy_permissions(old: Path, new: int) -> None:
    """As far as this user and the file system allow. It never opens the file to more people."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode) & 0o777
    with contextlib.suppress(OSError):
        os.removexattr(new, ACCESS_LIST)  # The folder may have given it one.
    with contextlib.suppress(OSError):
        os.setxattr(new, ACCESS_LIST, os.getxattr(old, ACCESS_LIST))
    for owner, group in ((status.st_uid, -1), (-1, status.st_gid)):
        with contextlib.suppress(OSError):
            os.fchown(new, owner, group)
    with contextlib.suppress(OSError):
        os.fchmod(new, mode if os.fstat(new).st_gid == status.st_gid else mode & ~stat.S_IRWXG)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole on leaving, with the old one's permissions. A symbolic link is
    followed, and a device is written in place."""
    exists = path.exists()
    if exists and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    partial = target.with_name(f".tcc-{os.urandom(8).hex()}.pt2")
    try:
        partial.touch(0o600 if exists else 0o666, exist_ok=False)
        with partial.open("wb") as file:
            if exists:
                copy_permissions(target, file.fileno())
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
