select day, year(day) as year, quarter(day) as quarter, date_trunc('month', day)::date as month,
    dayname(day) as weekday, is_holiday
from {{ ref('stg_date') }}
