select m.day, d.quarter, c.sector, sum(m.volume) as volume, avg(m.price_to_earnings) as price_to_earnings,
    count(*) filter (m.year_high_day = m.day) as new_highs,
    count(*) filter (m.year_low_day = m.day) as new_lows
from {{ ref('fact_market_history') }} m
join {{ ref('dim_company') }} c using (company_key)
join {{ ref('dim_date') }} d using (day)
group by all
