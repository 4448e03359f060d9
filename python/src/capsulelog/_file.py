"""Reading and extending a chain's file. The caller holds the lock."""

import codecs
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from ._chain import MAX_LINE_SIZE, Chain

# Go's white space. Python's own also has four control characters.
_WHITE_SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


class ChainError(Exception):
    """The file is no valid chain, holds another domain, or has lost entries that it held."""


@dataclass
class _Bookmark:
    """A chain, and the place in its file at which its last entry ends."""

    chain: Chain = field(default_factory=Chain)
    offset: int = 0
    line_number: int = 1  # of the byte at the offset
    last_line: bytes = b""
    status: os.stat_result | None = None

    def fits(self, file: BinaryIO, status: os.stat_result) -> bool:
        """Tell, in constant time, whether the file has at most been appended to."""
        if self.status is None or not os.path.samestat(status, self.status):
            return False
        if status.st_size <= self.status.st_size:
            return (status.st_size, status.st_mtime_ns) == (self.status.st_size, self.status.st_mtime_ns)
        # Its salt makes the line unique. If it had no end, what was appended must begin by ending it.
        expected = self.last_line.removesuffix(b"\n") + b"\n"
        file.seek(self.offset - len(self.last_line))
        return file.read(len(expected)) == expected


class Reader:
    """Follows a file, and reads each entry once unless the file is rewritten."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bookmark: _Bookmark | None = None
        self._last_seen = (0, b"")  # a seq, and the root after it

    def catch_up(self) -> Chain:
        """Return the chain that the file holds now."""
        # It is put back only when whole, so an interrupt or a fork leaves no half-updated one in use.
        bookmark = self._bookmark
        self._bookmark = None
        try:
            with self._path.open("rb") as file:
                status = os.fstat(file.fileno())
                if bookmark is None or not bookmark.fits(file, status):
                    bookmark = _Bookmark(offset=self._start_of_text(file))
                self._read_on(file, bookmark)
                bookmark.status = status
        except FileNotFoundError:
            bookmark = _Bookmark()

        chain = bookmark.chain
        seen_seq, _ = self._last_seen
        if chain.seq < seen_seq:
            raise self._lost_entries()
        self._last_seen = (chain.seq, chain.root)
        self._bookmark = bookmark
        return chain

    def _start_of_text(self, file: BinaryIO) -> int:
        file.seek(0)
        start = file.read(len(codecs.BOM_UTF8))
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ChainError(f"{self._path}: the file is UTF-16; save it as UTF-8 to append to it")
        return len(start) if start == codecs.BOM_UTF8 else 0

    def _read_on(self, file: BinaryIO, bookmark: _Bookmark) -> None:
        chain = bookmark.chain
        seen_seq, seen_root = self._last_seen
        offset = file.seek(bookmark.offset)
        next_number = bookmark.line_number
        while line := file.readline(MAX_LINE_SIZE):
            number = next_number
            offset += len(line)
            is_ended = line.endswith(b"\n")
            if is_ended:
                next_number += 1
            elif len(line) == MAX_LINE_SIZE:
                raise ChainError(f"{self._path}: line {number}: longer than the limit of {MAX_LINE_SIZE} bytes")
            if not line.decode(errors="replace").strip(_WHITE_SPACE):
                continue

            try:
                chain.add(line)
            except ValueError as error:
                message = f"{self._path}: line {number}: {error}"
                if not is_ended:
                    message += f"; if a crash tore this last line, truncate the file to {offset - len(line)} bytes"
                raise ChainError(message) from None
            if chain.seq == seen_seq and chain.root != seen_root:
                raise self._lost_entries()
            bookmark.offset = offset
            bookmark.line_number = next_number
            bookmark.last_line = line

    def _lost_entries(self) -> ChainError:
        # Going on would let the seqs that the caller holds name other writes, or forget a quarantine.
        seen_seq, _ = self._last_seen
        return ChainError(f"{self._path}: replaced or truncated: it no longer holds the chain up to seq {seen_seq}")


def append_line(path: Path, line: bytes) -> None:
    """Append a line durably, or leave the file's content as it was."""
    with open(path, "a+b", buffering=0, opener=_open_private) as file:
        size = file.seek(0, os.SEEK_END)
        if size > 0:
            file.seek(size - 1)
            if file.read(1) != b"\n":
                line = b"\n" + line
        try:
            written = 0
            while written < len(line):
                written += file.write(line[written:])
            _sync(file.fileno())
            if size == 0:
                _sync_folder(path.parent)
        except BaseException:
            file.truncate(size)  # half a line would end the chain for good
            raise


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        # There, fsync stops at the drive's cache. Not every file system can do more.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_folder(path: Path) -> None:
    if sys.platform != "win32":  # which cannot open a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
