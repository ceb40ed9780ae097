"""The least that a Python drift check can do: one catalog query, and a diff against a file."""

import json
import sys
from pathlib import Path

import psycopg

CATALOG = """
SELECT c.relname, a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull,
       pg_get_expr(d.adbin, d.adrelid)
FROM pg_class c
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
WHERE c.relkind = 'r' AND c.relnamespace = 'public'::regnamespace
UNION ALL
SELECT conrelid::regclass::name, conname, pg_get_constraintdef(oid), convalidated, NULL
FROM pg_constraint
WHERE connamespace = 'public'::regnamespace
"""

if __name__ == "__main__":
    url, baseline = sys.argv[1], Path(sys.argv[2])
    with psycopg.connect(url) as connection:
        live = connection.execute(CATALOG).fetchall()
    if not baseline.exists():
        baseline.write_text(json.dumps(live))
    sys.exit(bool(set(live) ^ set(map(tuple, json.loads(baseline.read_bytes())))))
