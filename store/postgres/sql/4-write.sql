-- Writes are procedures, which commit before they answer. So no lock is ever held while the
-- server waits for a client. A procedure that commits cannot have settings of its own, so
-- each is given its search path, and then calls begin_write.
--
-- They need READ COMMITTED, in which a statement sees what was committed during the wait for
-- the lock. Only a new transaction can change its level.

CREATE FUNCTION begin_write(known int8, take_turn bool) RETURNS state LANGUAGE plpgsql AS $$
DECLARE
	ignored text; -- an assignment costs less than PERFORM
BEGIN
	ignored := set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('jit', 'off', true)
		|| set_config('enable_seqscan', 'off', true) || set_config('enable_bitmapscan', 'off', true)
		-- Less than deadlock_timeout, so that in a deadlock with pg_restore this side gives way.
		|| set_config('lock_timeout', '500ms', true);
	-- Nobody may see a commit that a crash or a failover could then lose.
	IF current_setting('synchronous_commit') IN ('off', 'local') THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	IF take_turn AND NOT pg_is_in_recovery() THEN
		LOCK TABLE store IN EXCLUSIVE MODE;
	END IF;
	RETURN head(known);
END $$;

-- publish makes a revision the newest, wakes the watchers, and returns its tag.
CREATE FUNCTION publish(h state, newest int8, sender text) RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE
	fresh int8 := random_id();
BEGIN
	IF h.next > h.revision + 1 THEN -- the revision just before a commit can always be read
		INSERT INTO gaps VALUES (h.revision, h.next - 1, h.next - micros(clock_timestamp()));
	END IF;
	INSERT INTO commits VALUES (newest, fresh, h.incarnation, clock_timestamp());
	sender := pg_notify('metacache_' || h.identity, sender);
	RETURN fresh;
END $$;

-- commit_group applies commits, numbered from 0, of which none depends on an earlier one. So
-- each step is one statement for all of them. Commit n gets the revision base + n.
CREATE PROCEDURE commit_group(path text, known int8, sender text,
	guard_txn int8[], guard_key bytea[], guard_end bytea[], guard_condition int8[], guard_revision int8[], guard_lease int8[],
	delete_txn int8[], delete_key bytea[], delete_end bytea[],
	put_txn int8[], put_key bytea[], put_value bytea[], put_lease int8[],
	describe_key bytea[],
	INOUT revisions int8[], -- the newest before and its tag, base, and the newest after and its tag
	INOUT failed_guards int8[], -- by position, from 1
	INOUT failed_puts int8[], -- those whose lease is gone, likewise
	INOUT deleted int8[], -- pairs of a commit and the number of keys that it deleted
	INOUT creations int8[], -- for each put that was made, when its key was created
	INOUT described int8[]) -- pairs of created and modified
LANGUAGE plpgsql AS $$
DECLARE
	h record;
	base int8;
	last_txn int8; -- that changed something
	refused int8[] := '{}';
	old record;
	deadline timestamptz := now() + nullif(current_setting('statement_timeout'), '0')::interval;
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		COMMIT;
		SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	END IF;
	path := set_config('search_path', path, true);
	h := begin_write(known, true);
	base := h.next;

	IF cardinality(guard_txn) > 0 THEN
		SELECT array_agg(g.n), refused || array_agg(g.txn) INTO failed_guards, refused
		FROM unnest(guard_txn, guard_key, guard_end, guard_condition, guard_revision, guard_lease)
			WITH ORDINALITY g (txn, key, high, condition, revision, lease, n)
		LEFT JOIN LATERAL (SELECT k.created, k.modified, k.lease FROM keys k WHERE k.key = g.key LIMIT 1) k ON true
		WHERE CASE g.condition
			WHEN 1 THEN k.created IS NULL
			WHEN 2 THEN k.created IS NOT NULL
			WHEN 3 THEN k.created = g.revision
			WHEN 4 THEN k.modified = g.revision
			WHEN 5 THEN k.created = g.revision AND k.lease = g.lease
			WHEN 6 THEN NOT EXISTS (SELECT FROM keys r WHERE r.key >= g.key AND r.key < g.high AND r.modified > g.revision)
		END IS NOT TRUE;
	END IF;

	IF 0 <> ANY (put_lease) THEN
		SELECT array_agg(p.n), refused || array_agg(p.txn) INTO failed_puts, refused
		FROM unnest(put_txn, put_lease) WITH ORDINALITY p (txn, lease, n)
		WHERE p.lease <> 0 AND (SELECT l.id FROM leases l WHERE l.id = p.lease) IS NULL;
	END IF;

	IF cardinality(delete_txn) > 0 THEN
		WITH gone AS (
			DELETE FROM keys k USING unnest(delete_txn, delete_key, delete_end) d (txn, low, high)
			WHERE k.key >= d.low AND k.key < d.high AND d.txn <> ALL (refused)
			RETURNING d.txn, k.*
		), logged AS (
			INSERT INTO changes SELECT base + g.txn, 0, 0, g.created, g.modified, g.lease, g.key, '', g.value FROM gone g
		)
		SELECT array_agg(ARRAY[t.txn, t.n]), max(t.txn) INTO deleted, last_txn
		FROM (SELECT g.txn, count(*) AS n FROM gone g GROUP BY g.txn) t;
	END IF;

	-- The statement for many puts takes longer to start than one put takes.
	IF cardinality(put_txn) = 1 AND put_txn[1] <> ALL (refused) THEN
		SELECT * INTO old FROM keys WHERE key = put_key[1];
		IF FOUND THEN
			UPDATE keys SET value = put_value[1], modified = base + put_txn[1], lease = put_lease[1] WHERE key = put_key[1];
		ELSE
			INSERT INTO keys VALUES (put_key[1], put_value[1], base + put_txn[1], base + put_txn[1], put_lease[1]);
		END IF;
		creations := ARRAY[coalesce(old.created, base + put_txn[1])];
		INSERT INTO changes
		VALUES (base + put_txn[1], creations[1], put_lease[1], old.created, old.modified, old.lease, put_key[1], put_value[1], old.value);
		last_txn := greatest(last_txn, put_txn[1]);
	ELSIF cardinality(put_txn) > 1 THEN
		-- Each key is looked up once. Under the lock, its row stays where that found it.
		WITH puts AS (
			SELECT base + p.txn AS revision, coalesce(k.created, base + p.txn) AS created, p.lease,
				k.created AS old_created, k.modified AS old_modified, k.lease AS old_lease, p.key, p.value, k.value AS old_value, k.place
			FROM unnest(put_txn, put_key, put_value, put_lease) p (txn, key, value, lease)
			LEFT JOIN LATERAL (SELECT k.*, k.ctid AS place FROM keys k WHERE k.key = p.key LIMIT 1) k ON true
			WHERE p.txn <> ALL (refused)
		), logged AS (
			INSERT INTO changes SELECT revision, created, lease, old_created, old_modified, old_lease, key, value, old_value FROM puts
		), updated AS (
			UPDATE keys k SET value = p.value, modified = p.revision, lease = p.lease FROM puts p WHERE k.ctid = p.place
		), inserted AS (
			INSERT INTO keys SELECT key, value, created, revision, lease FROM puts WHERE place IS NULL
		)
		SELECT array_agg(p.created), greatest(last_txn, max(p.revision) - base) INTO creations, last_txn FROM puts p;
	END IF;

	IF cardinality(describe_key) > 0 THEN
		SELECT array_agg(ARRAY[coalesce(k.created, 0), coalesce(k.modified, 0)] ORDER BY d.n) INTO described
		FROM unnest(describe_key) WITH ORDINALITY d (key, n)
		LEFT JOIN LATERAL (SELECT k.created, k.modified FROM keys k WHERE k.key = d.key LIMIT 1) k ON true;
	END IF;

	IF last_txn IS NULL THEN
		revisions := ARRAY[h.revision, h.tag, base, h.revision, h.tag];
	ELSE
		revisions := ARRAY[h.revision, h.tag, base, base + last_txn, publish(h, base + last_txn, sender)];
	END IF;
	COMMIT;
	-- A timeout that ends the wait for a standby only warns, and a failover could lose the commit.
	IF clock_timestamp() >= deadline THEN
		RAISE 'the statement timeout passed before the commit was confirmed' USING ERRCODE = 'query_canceled';
	END IF;
END $$;

-- raise_revision makes the store's revision at least "wanted", and answers with it.
CREATE PROCEDURE raise_revision(path text, known int8, wanted int8, INOUT answer int8[])
LANGUAGE plpgsql AS $$
DECLARE
	h record;
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		COMMIT;
		SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	END IF;
	path := set_config('search_path', path, true);
	h := begin_write(known, true);
	answer := ARRAY[h.revision];
	IF h.revision < wanted THEN
		h.next := greatest(h.next, wanted);
		PERFORM publish(h, h.next, '');
		answer := ARRAY[h.next];
	END IF;
	COMMIT;
END $$;
