"""The public class."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ._chain import Chain, Entry, encode_base64
from ._file import ChainError, Reader, append_line
from ._lock import locked

_PROVENANCE = "org.glyphzero.suradar.provenance"


class Memory:
    """An agent's memory chain, in a file that threads, other processes and logctl may share.

    Each method appends one entry durably. It raises TypeError or ValueError for a bad argument,
    ChainError for a bad file and OSError for a failed write, and then appends nothing.
    """

    def __init__(self, path: str | os.PathLike[str], domain: str | None = None) -> None:
        """Name the file, which is not touched yet. A new chain needs a domain; an old one must match it, if given."""
        if domain is not None:
            _require_text("domain", domain)
        self._domain = domain
        self._path = Path(path).absolute()  # the process may change its folder later
        self._reader = Reader(self._path)

    def write(self, source_class: str, content: str | bytes, quarantined: bool = False) -> int:
        """Record something that the agent was told, and return its seq. Only the content's SHA-256 is kept."""
        _require_text("source_class", source_class)
        if not isinstance(quarantined, bool):
            raise TypeError("quarantined must be True or False")
        members: Entry = {"kind": "write", "source_class": source_class, "content_digest": _digest(content)}
        if quarantined:
            members["quarantined"] = True
        with self._appended(members) as chain:
            return chain.seq

    def quarantine(self, seq: int) -> int:
        """Quarantine an earlier write, and return the new entry's seq."""
        _require_seq(seq)
        with self._appended({"kind": "quarantine", "write": seq}) as chain:
            return chain.seq

    def release(self, seq: int) -> int:
        """Release an earlier write from quarantine, and return the new entry's seq."""
        _require_seq(seq)
        with self._appended({"kind": "release", "write": seq}) as chain:
            return chain.seq

    def decide(self, influenced_by: Iterable[int], authz_ref: str | None = None) -> dict[str, dict[str, str | bool]]:
        """Record a decision and the writes behind it, and return payload_members for one capsule_emit.seal().

        quarantine_attested is true only if none of those writes is quarantined at this entry.
        """
        if isinstance(influenced_by, str | bytes | bytearray) or not isinstance(influenced_by, Iterable):
            raise TypeError("influenced_by must be a collection of seqs")
        writes = list(influenced_by)  # before the lock, which a generator may need too
        for seq in writes:
            _require_seq(seq)
        provenance: dict[str, str | bool] = {}
        if authz_ref is not None:
            provenance["authz_ref"] = _bare_reference(authz_ref)

        with self._appended({"kind": "decision", "influenced_by": writes}) as chain:
            provenance["memory_chain_root"] = encode_base64(chain.root)
            provenance["quarantine_attested"] = not any(map(chain.is_quarantined, writes))
        return {_PROVENANCE: provenance}

    @contextmanager
    def _appended(self, members: Entry) -> Iterator[Chain]:
        """Append an entry, and hold the lock while the caller looks at the chain that ends with it."""
        with locked(f"{self._path}.lock"):
            chain = self._reader.catch_up()
            if chain.seq > 0 and self._domain not in (None, chain.domain):
                raise ChainError(f"{self._path}: the file holds another domain than {self._domain!r}")
            line = chain.next_line(members, self._domain)
            append_line(self._path, line)
            yield self._reader.catch_up()


def _require_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if not value:
        raise ValueError(f"{name} must not be empty")


def _require_seq(seq: object) -> None:
    if isinstance(seq, bool) or not isinstance(seq, int):
        raise TypeError(f"a seq must be an int, not {type(seq).__name__}")
    if not 1 <= seq < 2**53:
        raise ValueError("a seq must be that of an earlier write")


def _digest(content: str | bytes) -> str:
    if isinstance(content, str):
        try:
            content = content.encode()
        except UnicodeEncodeError:
            raise ValueError("content holds a lone surrogate; pass it as bytes") from None
    elif not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(f"content must be str or bytes, not {type(content).__name__}")
    return hashlib.sha256(content).hexdigest()


def _bare_reference(authz_ref: str) -> str:
    """Drop the newline that a reference has when it is read from a file."""
    _require_text("authz_ref", authz_ref)
    reference = authz_ref.strip()
    if not reference or not reference.isprintable():
        raise ValueError("authz_ref must be one line of printable text")
    return reference
