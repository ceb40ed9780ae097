-- The night's payments land in staging, and are joined to their merchants' fees.
CREATE SCHEMA IF NOT EXISTS staging AUTHORIZATION etl;
GRANT USAGE ON SCHEMA staging TO monitor;
SET ROLE etl;
CREATE TABLE IF NOT EXISTS staging.fees AS SELECT id AS merchant_id, 0.02 AS rate FROM raw.merchants;
DROP TABLE IF EXISTS staging.landed, staging.priced;
CREATE TABLE staging.landed AS
SELECT (SELECT max(id) FROM raw.payments) + n AS id,
       (1 + floor(random() * 5000))::bigint AS customer_id,
       (1 + floor(random() * 300))::bigint AS merchant_id,
       round(exp(1 + random() * 6)::numeric, 2)::float8 AS amount,
       now() - random() * interval '8 hours' AS paid_at
FROM generate_series(1, 1300 + floor(random() * 100)::int) AS n;
CREATE TABLE staging.priced AS
SELECT l.id, l.customer_id, l.merchant_id, l.amount, l.paid_at, l.amount * f.rate AS fee
FROM staging.landed l JOIN staging.fees f USING (merchant_id);
