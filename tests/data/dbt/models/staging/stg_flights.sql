with source as (
    select * from {{ source('raw', 'flights') }}
),

renamed as (
    select id, time_hour, origin, tailnum, dep_delay, distance, arr_delay
    from source
    where arr_delay is not null
)

select * from renamed
