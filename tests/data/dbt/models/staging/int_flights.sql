select f.*, w.temp
from {{ ref('stg_flights') }} f
left join {{ ref('stg_weather') }} w using (origin, time_hour)
