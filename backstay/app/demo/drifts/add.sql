ALTER TABLE raw.support_tickets ADD channel text;
