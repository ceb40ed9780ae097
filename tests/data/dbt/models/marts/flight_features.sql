{{ config(materialized='table') }}

select id, tailnum, dep_delay, distance, temp, arr_delay > 15 as is_late
from {{ ref('fct_flights') }}
