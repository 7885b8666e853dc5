-- The functions here are STABLE, so each call sees one snapshot. Each returns versions of
-- keys until they fill "room" bytes, and then a row with no key. That row's value is an
-- array: the revision reached, its tag, and why the call stopped: 0 at the end, 1 for lack of
-- room, and 2 because it has searched enough.
--
-- A session keeps its plans, even those that it made while the tables were empty. The
-- settings leave the planner only the plans that suit large tables.

-- read_page returns the keys in "points", or if that is empty, those from "low" up to "high".
-- Revision 0 is the newest.
CREATE FUNCTION read_page(known int8, wanted int8, tag int8,
	points bytea[], low bytea, high bytea, keys_only bool, room int8)
RETURNS SETOF keys LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET lock_timeout = '500ms'
AS $$
DECLARE
	h state := head(known);
	past bool := wanted <> 0 AND wanted <> h.revision;
	v keys;
BEGIN
	IF past OR tag NOT IN (0, h.tag) THEN
		tag := tag_at(wanted, tag, 0);
	ELSE
		wanted := h.revision;
		tag := h.tag;
	END IF;

	IF cardinality(points) > 0 THEN
		FOR v IN
			SELECT p.key, CASE WHEN keys_only THEN '' ELSE x.value END, x.created, x.modified, x.lease
			FROM unnest(points) WITH ORDINALITY p (key, n), LATERAL (
				SELECT k.value, k.created, k.modified, k.lease FROM keys k WHERE k.key = p.key AND k.modified <= wanted
				UNION ALL
				SELECT c.old_value, c.old_created, c.old_modified, c.old_lease FROM (
					SELECT * FROM changes c
					WHERE past AND (c.key, c.revision) > (p.key, wanted) AND c.key <= p.key AND c.old_modified IS NOT NULL
					ORDER BY c.key, c.revision LIMIT 1
				) c WHERE c.old_modified <= wanted
				LIMIT 1
			) x
			ORDER BY p.n
		LOOP
			RETURN NEXT v;
			room := room - length(v.key) - length(v.value) - 64;
			EXIT WHEN room <= 0;
		END LOOP;
	ELSIF low < high THEN
		FOR v IN
			SELECT x.key, CASE WHEN keys_only THEN '' ELSE x.value END, x.created, x.modified, x.lease FROM (
				(SELECT * FROM keys k WHERE k.key >= low AND k.key < high AND k.modified <= wanted ORDER BY k.key)
				UNION ALL
				(SELECT c.key, c.old_value, c.old_created, c.old_modified, c.old_lease FROM changes c
				WHERE past AND c.key >= low AND c.key < high AND c.revision > wanted AND c.old_modified <= wanted ORDER BY c.key)
			) x
			ORDER BY x.key
		LOOP
			RETURN NEXT v;
			room := room - length(v.key) - length(v.value) - 64;
			EXIT WHEN room <= 0;
		END LOOP;
	END IF;
	RETURN NEXT (NULL, array_send(ARRAY[wanted, tag, (room <= 0)::int]), 0, 0, 0)::keys;
END $$;

-- read_changes returns the changes to the keys from "low" up to "high" that follow a revision.
-- If the call before stopped within that revision, "last_key" is where.
CREATE FUNCTION read_changes(known int8, reached int8, tag int8, last_key bytea, low bytea, high bytea, room int8)
RETURNS SETOF keys LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET lock_timeout = '500ms'
AS $$
DECLARE
	h state := head(known);
	within int := (last_key <> '')::int;
	newest int8 := h.revision;
	v keys;
BEGIN
	IF within = 1 OR reached <> h.revision OR tag <> h.tag THEN
		tag := tag_at(reached, tag, within);
		-- Changes to other keys take no room, but a search through all of them could time out.
		IF h.revision > reached + 2000 THEN
			SELECT c.revision, c.tag INTO h.revision, h.tag FROM commits c WHERE c.revision >= reached + 2000 ORDER BY c.revision LIMIT 1;
		END IF;
		FOR v IN
			SELECT c.key, c.value, c.created, c.revision, c.lease FROM changes c
			WHERE (c.revision, c.key) > (reached + 1 - within, last_key) AND c.revision <= h.revision
				AND c.key >= low AND c.key < high
			ORDER BY c.revision, c.key
		LOOP
			RETURN NEXT v;
			room := room - length(v.key) - length(v.value) - 64;
			IF room <= 0 THEN
				RETURN NEXT (NULL, array_send(ARRAY[v.modified, tag_at(v.modified, 0, 0), 1]), 0, 0, 0)::keys;
				RETURN;
			END IF;
		END LOOP;
	END IF;
	RETURN NEXT (NULL, array_send(ARRAY[h.revision, h.tag, 2 * (h.revision < newest)::int]), 0, 0, 0)::keys;
END $$;

-- subscribe has the session listen for commits, unless a pooler stands in between: the client
-- was then told another process ID, and this session will soon be somebody else's.
CREATE FUNCTION subscribe(pid int8) RETURNS int8[] LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	IF pid <> pg_backend_pid() THEN
		RETURN ARRAY[0];
	END IF;
	-- A listener that stops reading holds back a queue that the whole server shares.
	SET tcp_user_timeout = '1min';
	EXECUTE format('LISTEN %I', 'metacache_' || (SELECT identity FROM store));
	RETURN ARRAY[1];
END $$;
