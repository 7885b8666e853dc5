-- A store of format 1. At revision 10 it has a and b. 11 changes a, and puts c on a lease. 12 deletes b.
TRUNCATE keys, changes, commits, gaps, compaction, clock, leases;
UPDATE store SET format = 1, identity = 255;
INSERT INTO keys (key, value, created, modified, lease) VALUES ('a', '2', 9, 11, 0), ('c', '', 11, 11, 7);
INSERT INTO changes (revision, key, value, created, lease, old_value, old_created, old_modified, old_lease) VALUES
	(11, 'a', '2', 9, 0, '1', 9, 9, 0),
	(11, 'c', '', 11, 7, NULL, NULL, NULL, NULL),
	(12, 'b', '', 0, 0, '1', 10, 10, 0);
INSERT INTO commits (revision, tag, incarnation, made) VALUES (10, 101, 1, now()), (12, 103, 1, now());
INSERT INTO gaps (low, high, lead) VALUES (3, 8, 0);
INSERT INTO compaction (revision, swept) VALUES (10, 10);
INSERT INTO clock (elapsed_micros) VALUES (5000000);
INSERT INTO leases (id, ttl, deadline) VALUES (7, 3600000000, 3604000000);
