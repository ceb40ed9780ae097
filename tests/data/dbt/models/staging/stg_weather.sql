select origin, time_hour, temp from {{ source('raw', 'weather') }}
