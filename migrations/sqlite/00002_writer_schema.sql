-- +goose Up

-- A server names the schema that it knows in each head and probe. PostgreSQL
-- needs that to stop an older server; here the writer's lock does it.
ALTER TABLE heads ADD COLUMN writer_schema INTEGER NOT NULL DEFAULT 1;
ALTER TABLE probe ADD COLUMN writer_schema INTEGER NOT NULL DEFAULT 1;

-- The heads of schema 1 do not name the one before. This list shows if one is lost.
CREATE TABLE unchained_heads (size INTEGER PRIMARY KEY) STRICT;
INSERT INTO unchained_heads SELECT size FROM heads;
