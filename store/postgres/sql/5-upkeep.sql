-- keep_lease grants a lease, or renews it if new_ttl is 0. It answers with the time to live,
-- which is 0 if the lease is gone.
CREATE PROCEDURE keep_lease(path text, known int8, wanted int8, new_ttl int8, INOUT answer int8[])
LANGUAGE plpgsql AS $$
BEGIN
	path := set_config('search_path', path, true);
	PERFORM begin_write(known, false);
	IF new_ttl > 0 THEN
		INSERT INTO leases VALUES (wanted, new_ttl) ON CONFLICT DO NOTHING;
	ELSE
		UPDATE leases SET deadline = NULL WHERE id = wanted RETURNING ttl INTO new_ttl;
	END IF;
	answer := ARRAY[coalesce(new_ttl, 0)];
	COMMIT;
END $$;

-- end_leases revokes a lease, or if that is 0, ends some that have expired. The keys of each
-- go in one revision. It answers with the number of leases, and the store's revision.
CREATE PROCEDURE end_leases(path text, known int8, wanted int8, INOUT answer int8[])
LANGUAGE plpgsql AS $$
DECLARE
	h record;
	newest int8;
	ended int8[];
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		COMMIT;
		SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	END IF;
	path := set_config('search_path', path, true);
	h := begin_write(known, true);
	IF wanted <> 0 THEN
		ended := ARRAY(SELECT id FROM leases WHERE id = wanted);
	ELSE
		-- The row lock settles a race with a renewal: one of the two finds the other's result.
		ended := ARRAY(SELECT id FROM leases WHERE deadline <= (SELECT elapsed_micros FROM clock) LIMIT 64 FOR UPDATE SKIP LOCKED);
	END IF;
	DELETE FROM leases WHERE id = ANY (ended);
	WITH gone AS (
		DELETE FROM keys WHERE lease = ANY (ended) AND lease <> 0 RETURNING *
	), logged AS (
		INSERT INTO changes
		SELECT h.next + array_position(ended, g.lease) - 1, 0, 0, g.created, g.modified, g.lease, g.key, '', g.value FROM gone g
		RETURNING revision
	)
	SELECT max(revision) INTO newest FROM logged;
	IF newest IS NOT NULL THEN
		PERFORM publish(h, newest, '');
	END IF;
	answer := ARRAY[cardinality(ended), coalesce(newest, h.revision)];
	COMMIT;
END $$;

-- tick advances the clock by the time for which the caller has seen it stand at "seen". So
-- the clock is never fast, whoever calls, and it stops while the server is down or frozen.
-- The server's own clock would jump, and would run on through an outage.
--
-- It answers with the store's revision, the clock, and 1 or 0 for each of: there are leases;
-- this call advanced the clock; a lease has expired; some history is due for compaction.
CREATE PROCEDURE tick(path text, known int8, seen int8, elapsed int8, history int8, INOUT answer int8[])
LANGUAGE plpgsql AS $$
DECLARE
	h record;
	reading int8;
	leased bool;
	advanced bool := false;
	expired bool := false;
	overdue bool;
BEGIN
	path := set_config('search_path', path, true);
	h := begin_write(known, false);
	SELECT t.elapsed_micros, EXISTS (SELECT FROM leases), k.swept < k.revision OR (
		SELECT abs(micros(clock_timestamp()) - micros(c.made)) > history * 1.1
		FROM commits c WHERE c.revision > k.revision ORDER BY c.revision LIMIT 1)
	INTO reading, leased, overdue FROM clock t, compaction k;
	IF leased OR overdue THEN
		IF current_setting('transaction_read_only')::bool OR NOT has_table_privilege('clock', 'UPDATE') THEN
			leased := false; -- to try would only fill the server's log
			overdue := false;
		END IF;
	END IF;
	IF leased AND reading = seen AND elapsed > 0 THEN
		UPDATE clock SET elapsed_micros = seen + elapsed WHERE elapsed_micros = seen;
		advanced := FOUND;
	END IF;
	IF advanced THEN
		reading := seen + elapsed;
		UPDATE leases SET deadline = reading + ttl
		WHERE id = ANY (ARRAY(SELECT id FROM leases WHERE deadline IS NULL FOR UPDATE SKIP LOCKED));
		expired := EXISTS (SELECT FROM leases WHERE deadline <= reading);
	END IF;
	answer := ARRAY[h.revision, reading, leased::int, advanced::int, expired::int, (overdue IS TRUE)::int];
	COMMIT;
END $$;

-- discard ends the history before a revision. It leaves the changes for compact to delete.
CREATE FUNCTION discard(oldest int8) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	previous int8;
BEGIN
	SELECT revision INTO previous FROM compaction FOR UPDATE;
	IF oldest > previous AND oldest <= (SELECT max(revision) FROM commits) THEN
		UPDATE compaction SET revision = oldest;
		DELETE FROM commits WHERE revision >= previous AND revision < oldest;
	END IF;
END $$;

-- compact discards one step of the history that is older than "history" microseconds, unless
-- another client is at it. It answers with 1 if it did. A commit that is dated that far in the
-- future counts as old too, or a clock that was set back would stop compaction.
--
-- A step deletes at most 10,000 changes and about 8 MiB, even if that is part of a revision.
-- One that could outlast a timeout would be rolled back each time, and the table would grow.
CREATE PROCEDURE compact(path text, known int8, history int8, INOUT answer int8[])
LANGUAGE plpgsql AS $$
DECLARE
	oldest int8;
	done int8;
BEGIN
	path := set_config('search_path', path, true);
	PERFORM begin_write(known, false);
	SELECT revision, swept INTO oldest, done FROM compaction FOR UPDATE SKIP LOCKED;
	IF done = oldest THEN
		SELECT max(c.revision) INTO oldest
		FROM (SELECT * FROM commits WHERE revision > done ORDER BY revision LIMIT 10000) c
		WHERE abs(micros(clock_timestamp()) - micros(c.made)) > history;
		PERFORM discard(oldest);
	END IF;
	IF oldest IS NOT NULL THEN
		DELETE FROM changes WHERE ctid = ANY (ARRAY(
			SELECT place FROM (
				SELECT place, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS earlier FROM (
					SELECT ctid AS place, length(value) + coalesce(length(old_value), 0) AS bytes
					FROM changes WHERE revision > done AND revision <= oldest ORDER BY revision LIMIT 10000
				) c
			) c WHERE earlier < 8 << 20));
		UPDATE compaction SET swept = least(oldest, (SELECT min(c.revision) - 1 FROM changes c WHERE c.revision > done));
	END IF;
	answer := ARRAY[(oldest IS NOT NULL)::int];
	COMMIT;
END $$;
