-- +goose Up

-- Every head that the log has signed. The first one that covers an entry gives
-- that entry's receipt.
CREATE TABLE heads (
    size       bigint PRIMARY KEY,
    root       bytea NOT NULL,
    signed_at  bigint NOT NULL,
    protected  bytea NOT NULL,
    signature  bytea NOT NULL,
    checkpoint bytea NOT NULL,
    checksum   bigint NOT NULL
);

CREATE TABLE entries (
    position  bigint PRIMARY KEY,
    id        bytea NOT NULL,
    checksum  bigint NOT NULL,
    statement bytea NOT NULL
);

-- Full tiles only. The id is level << 48 | index. Level 0 holds entry ids, and
-- each level above holds the roots of the tiles below. After those 256
-- hashes come the tile's 16 middle nodes.
CREATE TABLE tiles (
    id       bigint PRIMARY KEY,
    root     bytea NOT NULL,
    checksum bigint NOT NULL,
    hashes   bytea NOT NULL
);

-- The newest checkpoint that the witnesses cosigned.
CREATE TABLE witnessed (
    size       bigint PRIMARY KEY,
    checkpoint bytea NOT NULL
);

-- Rewritten after a failure, to learn whether writes work again.
CREATE TABLE probe (
    id      bigint PRIMARY KEY,
    padding bytea NOT NULL
);

-- The index, which can be rebuilt from the entries. See package log/index.
CREATE TABLE index_records (
    position bigint PRIMARY KEY,
    data     bytea NOT NULL
);

CREATE TABLE index_segments (
    position bigint PRIMARY KEY,
    data     bytea NOT NULL
);

CREATE TABLE index_buckets (
    position bigint PRIMARY KEY,
    data     bytea NOT NULL
);

-- These hold hashes, which do not compress.
ALTER TABLE tiles ALTER hashes SET STORAGE EXTERNAL;
ALTER TABLE index_segments ALTER data SET STORAGE EXTERNAL;
ALTER TABLE index_buckets ALTER data SET STORAGE MAIN;
ALTER TABLE index_buckets SET (toast_tuple_target = 8160);
