-- +goose Up

-- A server names the schema that it knows in each head and probe. PostgreSQL
-- needs that to stop an older server; here the writer's lock does it.
ALTER TABLE heads ADD COLUMN writer_schema INTEGER NOT NULL DEFAULT 1;
ALTER TABLE probe ADD COLUMN writer_schema INTEGER NOT NULL DEFAULT 1;
