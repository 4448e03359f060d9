-- +goose Up

-- Wait for a commit in progress, under the lock that every writer takes.
SELECT pg_advisory_xact_lock(hashtext('capsulelog/' || current_schema()));

-- A server names the schema that it knows in each head and probe. There is no
-- default, so a server of schema 1 that is still running can neither admit
-- anything by its old rules nor call itself recovered.
ALTER TABLE heads ADD COLUMN writer_schema bigint NOT NULL DEFAULT 1;
ALTER TABLE heads ALTER COLUMN writer_schema DROP DEFAULT;
ALTER TABLE probe ADD COLUMN writer_schema bigint NOT NULL DEFAULT 1;
ALTER TABLE probe ALTER COLUMN writer_schema DROP DEFAULT;

-- The heads of schema 1 do not name the one before. This list shows if one is lost.
CREATE TABLE unchained_heads (size bigint PRIMARY KEY);
INSERT INTO unchained_heads SELECT size FROM heads;
