DROP VIEW features.fraud_features, features.customer_spend;
ALTER TABLE raw.payments ALTER amount TYPE varchar;
