select m.day, m.symbol, s.security_key, s.company_key, m.close_price, m.day_high, m.day_low, m.volume,
    m.year_high, m.year_high_day, m.year_low, m.year_low_day,
    m.close_price / nullif(f.yearly_eps, 0) as price_to_earnings,
    100 * s.dividend / m.close_price as yield
from {{ ref('market_year') }} m
join {{ ref('dim_security') }} s on s.symbol = m.symbol and m.day >= s.valid_from and m.day < s.valid_to
asof left join {{ ref('financial') }} f on f.company_id = s.company_id and m.day >= f.posted_at
