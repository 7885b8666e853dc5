CREATE FUNCTION random_id() RETURNS int8 LANGUAGE sql
	RETURN uuid_hash_extended(gen_random_uuid(), 0) | 1;

CREATE FUNCTION micros(t timestamptz) RETURNS int8 LANGUAGE sql
	RETURN (date_part('epoch', t) * 1000000)::int8;

-- next is the revision that the next commit gets.
CREATE TYPE state AS (identity int8, incarnation int8, revision int8, tag int8, next int8);

-- head describes the store, and begins every request.
--
-- The incarnation changes with each restart, failover or restore: a new server has another
-- start time, rows that were loaded from a dump have another xmin, and a copy of the database
-- has other files. A client passes the one that it knows, so that it finds out before a
-- request of its own takes effect.
--
-- Revisions count up by one, but each incarnation begins at the time of day, in microseconds,
-- which rises faster. So the revisions that a restore has lost are not given out again, and
-- neither are the fencing tokens that were made of them. A revision that was once raised past
-- the time of day keeps that lead.
CREATE FUNCTION head(known int8) RETURNS state LANGUAGE plpgsql STABLE AS $$
DECLARE
	h state;
	version int;
	last_incarnation int8;
BEGIN
	SELECT s.format, s.identity,
		s.identity # hashtextextended(s.xmin::text || pg_relation_filepath(s.tableoid), micros(pg_postmaster_start_time())),
		c.revision, c.tag, c.incarnation
	INTO STRICT version, h.identity, h.incarnation, h.revision, h.tag, last_incarnation
	FROM store s, (SELECT n.revision, n.tag, n.incarnation FROM commits n ORDER BY n.revision DESC LIMIT 1) c
	-- pg_restore makes a table's indexes once it has loaded the rows. Until it has made
	-- these, the statement fails, and nobody takes half of a backup for the whole.
	WHERE ARRAY['keys_pkey', 'changes_pkey', 'commits_pkey', 'gaps_pkey', 'compaction_pkey', 'leases_pkey']::regclass[] IS NOT NULL;

	IF version <> 1 OR h.incarnation <> known OR pg_is_in_recovery() THEN
		RAISE 'this is not the store that the client knows' USING ERRCODE = 'MC001';
	END IF;
	h.next := h.revision + 1;
	IF h.incarnation <> last_incarnation THEN
		h.next := micros(clock_timestamp()) + greatest(0, (SELECT max(lead) FROM gaps));
		IF h.next <= h.revision THEN -- the clock was set back, and cannot say how much is lost
			h.next := h.revision + 1000000000;
		END IF;
	END IF;
	RETURN h;
END $$;

CREATE FUNCTION identify() RETURNS int8[] LANGUAGE sql STABLE SET search_path FROM CURRENT SET lock_timeout = '500ms'
	AS 'SELECT ARRAY[identity, incarnation] FROM head(NULL)';

-- tag_at returns the tag of the transaction that a revision belongs to. It fails unless the
-- store can be read at that revision, and has the expected tag there. Zero expects any.
-- "margin" is 1 if the revision's own changes are needed too: those of a compaction's are gone.
CREATE FUNCTION tag_at(wanted int8, expected int8, margin int) RETURNS int8
LANGUAGE plpgsql STABLE AS $$
DECLARE
	actual int8;
	oldest int8;
BEGIN
	SELECT k.revision + margin, (SELECT c.tag FROM commits c WHERE c.revision >= wanted ORDER BY c.revision LIMIT 1)
	INTO oldest, actual FROM compaction k;
	IF actual = expected AND wanted >= oldest THEN
		RETURN actual;
	ELSIF wanted > (SELECT low FROM gaps WHERE high > wanted ORDER BY high LIMIT 1) THEN
		RAISE 'it has lost revision %', wanted USING ERRCODE = 'MC003';
	ELSIF wanted < oldest THEN
		RAISE 'revision % is older than %', wanted, oldest USING ERRCODE = 'MC002';
	ELSIF expected <> 0 THEN
		RAISE 'it has lost revision %', wanted USING ERRCODE = 'MC003';
	ELSIF actual IS NULL THEN
		RAISE 'revision %', wanted USING ERRCODE = 'MC004';
	END IF;
	RETURN actual;
END $$;

INSERT INTO store VALUES (1, random_id(), current_schema());
INSERT INTO commits VALUES (micros(clock_timestamp()), random_id(), 0, clock_timestamp());
INSERT INTO compaction SELECT revision, revision FROM commits;
INSERT INTO clock VALUES (0);
UPDATE commits SET incarnation = (head(NULL)).incarnation;
