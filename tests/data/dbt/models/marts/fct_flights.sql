{{ config(materialized='incremental', unique_key='id') }}

select * from {{ ref('int_flights') }}
{% if is_incremental() %}
where time_hour > (select max(time_hour) from {{ this }})
{% endif %}
