ALTER TABLE raw.merchants ALTER category DROP NOT NULL;
