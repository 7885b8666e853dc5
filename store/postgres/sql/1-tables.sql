-- The files in this directory run in order, in one transaction, with the store's schema
-- first on the search path. Together they are format 1.

-- One row, which is never updated. A writer locks this table until it commits, so commits
-- become visible in the order of their revisions. It has no key, so that a backup that is
-- loaded over these tables adds a second row, and is noticed.
CREATE TABLE store (
	format int NOT NULL,
	identity int8 NOT NULL,
	schema_name text NOT NULL
);

-- The current version of each key. Lease 0 is none.
CREATE TABLE keys (
	key bytea PRIMARY KEY,
	value bytea NOT NULL,
	created int8 NOT NULL,
	modified int8 NOT NULL,
	lease int8 NOT NULL
) WITH (fillfactor = 85);
CREATE INDEX keys_by_lease ON keys (lease) WHERE lease <> 0;

-- Each change: the new version, for watches, and the one that it replaced, for reads in
-- the past. A deletion has created = 0, and a creation has no old version.
CREATE TABLE changes (
	revision int8,
	created int8 NOT NULL,
	lease int8 NOT NULL,
	old_created int8,
	old_modified int8,
	old_lease int8,
	key bytea,
	value bytea NOT NULL,
	old_value bytea,
	PRIMARY KEY (revision, key)
);
CREATE INDEX changes_by_key ON changes (key, revision) WHERE old_modified IS NOT NULL;

-- Values are written while the lock is held, which is no time to compress them.
ALTER TABLE keys ALTER value SET STORAGE EXTERNAL;
ALTER TABLE changes ALTER value SET STORAGE EXTERNAL, ALTER old_value SET STORAGE EXTERNAL;

-- A row for each database transaction that made changes, with the last revision that it
-- gave out. The newest row is the store's revision. The tag is random, so a client that
-- finds a tag again knows that the history up to that revision is the one that it saw.
CREATE TABLE commits (
	revision int8 PRIMARY KEY,
	tag int8 NOT NULL,
	incarnation int8 NOT NULL,
	made timestamptz NOT NULL
);

-- A row for each time that the revision jumped: this history has no revision between "low"
-- and "high". Whoever knows one has seen a history that is lost. The rows are kept for good.
-- "lead" is how far the revision then was ahead of the time of day: see head.
CREATE TABLE gaps (low int8 NOT NULL, high int8 PRIMARY KEY, lead int8 NOT NULL);

-- One row: the oldest revision that can be read, and how far its changes have been deleted.
CREATE TABLE compaction (revision int8 PRIMARY KEY, swept int8 NOT NULL);

-- One row: the time by which leases expire, in microseconds. Clients advance it: see tick.
CREATE TABLE clock (elapsed_micros int8 NOT NULL);

-- If the database publishes all of its tables, one that has no key cannot otherwise be updated.
ALTER TABLE clock REPLICA IDENTITY FULL;
ALTER TABLE store REPLICA IDENTITY FULL;

-- A grant or a renewal clears the deadline, and the next tick of the clock sets it.
CREATE TABLE leases (
	id int8 PRIMARY KEY,
	ttl int8 NOT NULL,
	deadline int8
) WITH (fillfactor = 50);
