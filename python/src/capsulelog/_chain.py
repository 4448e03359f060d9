"""The rules of a chain. They must accept exactly what the Go package verify/memory accepts.

No error quotes an entry, since errors end up in logs.
"""

import base64
import hashlib
import json
import re
import secrets
from typing import Any

MAX_LINE_SIZE = 1 << 20

Entry = dict[str, Any]

_SALT_SIZE = 16
_HEX_DIGEST = re.compile("[0-9a-f]{64}")
_MEMBER_TYPES = {
    "seq": int,
    "salt": str,
    "domain": str,
    "kind": str,
    "source_class": str,
    "content_digest": str,
    "quarantined": bool,
    "write": int,
    "action_id": str,
    "influenced_by": list,
}
_MEMBERS_OF_ANY_KIND = {"seq", "salt", "domain", "kind"}
_MEMBERS_OF_KIND = {
    "write": _MEMBERS_OF_ANY_KIND | {"source_class", "content_digest", "quarantined"},
    "quarantine": _MEMBERS_OF_ANY_KIND | {"write"},
    "release": _MEMBERS_OF_ANY_KIND | {"write"},
    "decision": _MEMBERS_OF_ANY_KIND | {"action_id", "influenced_by"},
}
_NOT_A_WRITE, _TRUSTED, _QUARANTINED = range(3)


class Chain:
    """A replayed chain. It keeps its latest root, and one byte for each entry."""

    def __init__(self) -> None:
        self.domain = ""
        self.root = b""
        self._states = bytearray()

    @property
    def seq(self) -> int:
        return len(self._states)

    def is_quarantined(self, write: int) -> bool:
        return self._states[write - 1] == _QUARANTINED

    def next_line(self, members: Entry, domain: str | None) -> bytes:
        """Number, salt and check a new entry, without adding it."""
        salt = secrets.token_bytes(_SALT_SIZE)
        entry = {**members, "seq": self.seq + 1, "salt": encode_base64(salt)}
        if self.seq == 0:
            if domain is None:
                raise ValueError("a new chain needs a domain")
            entry["domain"] = domain
        line = _canonical(entry)
        if len(line) >= MAX_LINE_SIZE:
            raise ValueError(f"the entry is larger than the limit of {MAX_LINE_SIZE} bytes")
        # The line is checked as a reader will see it.
        self._check(_parse(line))
        return line + b"\n"

    def add(self, line: bytes) -> None:
        """Add the entry in a line, or raise ValueError."""
        entry = _parse(line)
        self._check(entry)
        digest = hashlib.sha256(_canonical(entry)).digest()
        if self.seq == 0:
            self.domain = entry["domain"]
            self.root = hashlib.sha256(self.domain.encode()).digest()
        self.root = hashlib.sha256(self.root + digest).digest()

        state = _NOT_A_WRITE
        match entry["kind"]:
            case "write":
                state = _QUARANTINED if entry.get("quarantined") else _TRUSTED
            case "quarantine":
                self._states[entry["write"] - 1] = _QUARANTINED
            case "release":
                self._states[entry["write"] - 1] = _TRUSTED
        self._states.append(state)

    def _check(self, entry: Entry) -> None:
        seq = self.seq + 1
        if entry.get("seq") != seq:
            raise ValueError(f"seq must be {seq}")
        if not _is_salt(entry.get("salt", "")):
            raise ValueError(f"salt must be the base64url of at least {_SALT_SIZE} bytes")
        if bool(entry.get("domain")) != (seq == 1):
            raise ValueError("the first entry, and no other, must name the domain")
        if entry.get("action_id") == "":
            raise ValueError("action_id must not be empty")
        kind = entry.get("kind")
        if kind not in _MEMBERS_OF_KIND:
            raise ValueError("kind must be write, quarantine, release or decision")
        for name in entry.keys() - _MEMBERS_OF_KIND[kind]:
            # Go takes these three values for an absent member.
            if entry[name] not in ("", 0, False):
                raise ValueError(f"a {kind} has no {name}")

        if kind == "write":
            if not entry.get("source_class"):
                raise ValueError("a write needs a source_class")
            if not _HEX_DIGEST.fullmatch(entry.get("content_digest", "")):
                raise ValueError("a write needs a content_digest of 64 hex digits")
        elif kind == "decision":
            if not all(map(self._is_write, entry.get("influenced_by", []))):
                raise ValueError("influenced_by must name only earlier writes")
        elif not self._is_write(entry.get("write")):
            raise ValueError(f"a {kind} must name an earlier write")

    def _is_write(self, seq: object) -> bool:
        return type(seq) is int and 1 <= seq <= self.seq and self._states[seq - 1] != _NOT_A_WRITE


def encode_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _is_salt(text: str) -> bool:
    try:
        salt = base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return False
    # The decoder forgives padding, spare bits and stray characters.
    return len(salt) >= _SALT_SIZE and encode_base64(salt) == text


def _object_without_repeats(members: list[tuple[str, Any]]) -> Entry:
    entry = dict(members)
    if len(entry) != len(members):
        raise ValueError("a member is repeated")
    return entry


def _unsigned(text: str) -> int | None:
    """Turn a signed number into one that no member can hold. Otherwise -0 would pass as 0."""
    return None if text.startswith("-") else int(text)


_DECODER = json.JSONDecoder(object_pairs_hook=_object_without_repeats, parse_int=_unsigned)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def _parse(line: bytes) -> Entry:
    try:
        entry = _DECODER.decode(line.decode())
    except ValueError, RecursionError:
        raise ValueError("not strict JSON") from None
    if not isinstance(entry, dict):
        raise ValueError("not a JSON object")
    for name, value in entry.items():
        if type(value) is not _MEMBER_TYPES.get(name):
            raise ValueError("a member is unknown or has the wrong type")
    return entry


def _canonical(entry: Entry) -> bytes:
    """Return an entry's JCS. Sorted, compact JSON is just that, as entries have ASCII names and no floats."""
    try:
        return _ENCODER.encode(entry).encode()
    except UnicodeEncodeError:
        raise ValueError("text holds a lone surrogate") from None
