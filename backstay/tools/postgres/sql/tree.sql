-- The oids of a table, and of its partitions or inheritance children at any depth.
WITH RECURSIVE member (oid) AS (
    SELECT {table}::oid
    UNION SELECT i.inhrelid FROM pg_inherits i JOIN member m ON m.oid = i.inhparent
)
SELECT oid FROM member
