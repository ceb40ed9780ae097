CREATE VIEW features.customer_spend AS
SELECT p.customer_id, m.category, max(p.amount) AS largest_amount
FROM raw.payments p
JOIN raw.merchants m ON m.id = p.merchant_id
GROUP BY p.customer_id, m.category;

CREATE VIEW features.fraud_features AS
SELECT s.customer_id, s.category, s.largest_amount, c.country
FROM features.customer_spend s
JOIN raw.customers c ON c.id = s.customer_id;
