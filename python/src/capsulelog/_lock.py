"""The lock that logctl takes through gofrs/flock: flock(2), or a lock on the first byte on Windows."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_open_descriptors: set[int] = set()

if sys.platform == "win32":
    import msvcrt
    import time

    def _lock(descriptor: int) -> None:
        # The blocking mode tries once a second, and gives up after ten.
        while True:
            try:
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            except PermissionError:
                time.sleep(0.005)
            else:
                return

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _close_inherited() -> None:
        """Keep a child from holding its parent's lock after the parent is killed."""
        while _open_descriptors:
            os.close(_open_descriptors.pop())

    os.register_at_fork(after_in_child=_close_inherited)


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Wait for the lock on a file. Each caller opens it anew, so threads exclude each other too."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        _open_descriptors.add(descriptor)
        _lock(descriptor)
        try:
            yield
        finally:
            _unlock(descriptor)
    finally:
        _open_descriptors.discard(descriptor)
        os.close(descriptor)
