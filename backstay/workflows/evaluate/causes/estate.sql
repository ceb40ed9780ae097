-- From the table flights, which holds one scenario's weeks. Rows arrive in four loads a day.
CREATE SCHEMA raw;
CREATE SCHEMA staging;
CREATE SCHEMA marts;

CREATE TABLE raw.legs AS
SELECT id, loaded_at, distance AS miles, carrier AS operator,
       'v' || 4 + id % 3 AS client
FROM flights;
CREATE TABLE raw.departures AS
SELECT 'L' || id AS leg_ref, id AS leg_id, loaded_at, dep_delay AS delay_min, hour AS sched_hour,
       carrier AS airline, origin AS airport, dest, 'gate-' || id % 4 AS feed
FROM flights;
CREATE TABLE raw.airtimes AS
SELECT 'L' || id AS leg_ref, loaded_at, air_time AS minutes_aloft, carrier AS operator,
       origin AS station, 'v' || 4 + id % 3 AS client
FROM flights;
ALTER TABLE raw.legs ADD PRIMARY KEY (id);
CREATE TABLE raw.weather AS
SELECT DISTINCT ON (origin, loaded_at::date, hour) origin AS airport, loaded_at, hour,
       temp AS temp_f, wind_speed AS wind_mph, visib AS visib_mi
FROM flights ORDER BY origin, loaded_at::date, hour, id;
DROP TABLE flights;

CREATE VIEW staging.departures AS
SELECT leg_id, leg_ref, loaded_at, delay_min AS delay, sched_hour, airline, airport, dest
FROM raw.departures;
CREATE VIEW staging.airtimes AS
SELECT leg_ref, loaded_at, abs(minutes_aloft) AS aloft FROM raw.airtimes;
CREATE VIEW staging.legs AS SELECT id, loaded_at, miles FROM raw.legs;
CREATE VIEW staging.trips AS
SELECT l.id, l.loaded_at, miles, aloft, delay, sched_hour, airline, d.airport, dest,
       temp_f, wind_mph, visib_mi
FROM staging.legs l
LEFT JOIN staging.departures d ON d.leg_id = l.id
LEFT JOIN staging.airtimes a USING (leg_ref)
LEFT JOIN raw.weather w
  ON w.airport = d.airport AND w.loaded_at = d.loaded_at AND w.hour = d.sched_hour;
CREATE VIEW marts.features AS
SELECT id, loaded_at, delay AS dep_delay, miles AS distance, aloft AS air_time, sched_hour AS hour,
       temp_f AS temp, wind_mph AS wind_speed, visib_mi AS visib, airline AS carrier,
       airport AS origin, dest
FROM staging.trips;

CREATE TABLE public.flyway_schema_history (
    installed_rank serial, version text, description text, installed_by text, installed_on timestamp
);
