-- +goose Up

-- Every head that the log has signed. The first one that covers an entry gives
-- that entry's receipt.
CREATE TABLE heads (
    size       INTEGER PRIMARY KEY,
    root       BLOB NOT NULL,
    signed_at  INTEGER NOT NULL,
    protected  BLOB NOT NULL,
    signature  BLOB NOT NULL,
    checkpoint BLOB NOT NULL,
    checksum   INTEGER NOT NULL
) STRICT;

CREATE TABLE entries (
    position  INTEGER PRIMARY KEY,
    id        BLOB NOT NULL,
    checksum  INTEGER NOT NULL,
    statement BLOB NOT NULL
) STRICT;

-- Full tiles only. The id is level << 48 | index. Level 0 holds entry ids, and
-- each level above holds the roots of the tiles below. After those 256
-- hashes come the tile's 16 middle nodes.
CREATE TABLE tiles (
    id       INTEGER PRIMARY KEY,
    root     BLOB NOT NULL,
    checksum INTEGER NOT NULL,
    hashes   BLOB NOT NULL
) STRICT;

-- The newest checkpoint that the witnesses cosigned.
CREATE TABLE witnessed (
    size       INTEGER PRIMARY KEY,
    checkpoint BLOB NOT NULL
) STRICT;

-- Rewritten after a failure, to learn whether writes work again.
CREATE TABLE probe (
    id      INTEGER PRIMARY KEY,
    padding BLOB NOT NULL
) STRICT;

-- The index, which can be rebuilt from the entries. See package log/index.
CREATE TABLE index_records (
    position INTEGER PRIMARY KEY,
    data     BLOB NOT NULL
) STRICT;

CREATE TABLE index_segments (
    position INTEGER PRIMARY KEY,
    data     BLOB NOT NULL
) STRICT;

CREATE TABLE index_buckets (
    position INTEGER PRIMARY KEY,
    data     BLOB NOT NULL
) STRICT;
