ALTER TABLE raw.customers RENAME country TO country_code;
