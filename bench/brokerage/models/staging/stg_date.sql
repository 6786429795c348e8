select day, is_holiday from {{ source('raw', 'calendar') }}
