CREATE SCHEMA raw AUTHORIZATION etl;
CREATE SCHEMA features AUTHORIZATION etl;
SET ROLE etl;
GRANT USAGE ON SCHEMA raw, features TO monitor;
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO monitor;

CREATE TABLE raw.customers (
    id bigint PRIMARY KEY,
    country char(2) NOT NULL,
    joined_on date NOT NULL
);
CREATE TABLE raw.merchants (
    id bigint PRIMARY KEY,
    category text NOT NULL
);
CREATE TABLE raw.payments (
    id bigint PRIMARY KEY,
    customer_id bigint NOT NULL REFERENCES raw.customers,
    merchant_id bigint NOT NULL REFERENCES raw.merchants,
    amount double precision,
    paid_at timestamptz NOT NULL
);
CREATE TABLE raw.support_tickets (
    id bigint PRIMARY KEY,
    customer_id bigint NOT NULL REFERENCES raw.customers,
    opened_at timestamptz NOT NULL
);

SELECT setseed(0.5);
INSERT INTO raw.customers
SELECT n, (ARRAY['DE', 'FR', 'GB', 'NO', 'US'])[1 + floor(random() * 5)],
       current_date - floor(random() * 1500)::int
FROM generate_series(1, 5000) AS n;
INSERT INTO raw.merchants
SELECT n, (ARRAY['grocery', 'travel', 'electronics', 'fuel'])[1 + floor(random() * 4)]
FROM generate_series(1, 300) AS n;
INSERT INTO raw.payments
SELECT n, 1 + floor(random() * 5000), 1 + floor(random() * 300),
       CASE WHEN random() > 0.002 THEN round(exp(1 + random() * 6)::numeric, 2) END,
       now() - random() * interval '90 days'
FROM generate_series(1, 120000) AS n;
INSERT INTO raw.support_tickets
SELECT n, 1 + floor(random() * 5000), now() - random() * interval '90 days'
FROM generate_series(1, 8000) AS n;

CREATE VIEW features.customer_activity AS
SELECT p.customer_id, max(p.paid_at) AS last_paid_at, count(*) AS payments
FROM raw.payments p
GROUP BY p.customer_id;

CREATE VIEW features.churn_features AS
SELECT a.customer_id, a.last_paid_at, a.payments, count(t.id) AS tickets
FROM features.customer_activity a
LEFT JOIN raw.support_tickets t ON t.customer_id = a.customer_id
GROUP BY a.customer_id, a.last_paid_at, a.payments;
