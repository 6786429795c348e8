select md5(s.symbol || ' ' || s.posted_at) as security_key,
    s.symbol, s.company_id, c.company_key, s.exchange, s.shares_outstanding, s.dividend,
    s.posted_at as valid_from,
    lead(s.posted_at, 1, timestamp '9999-12-31') over (partition by s.symbol order by s.posted_at) as valid_to
from {{ ref('stg_security') }} s
join {{ ref('dim_company') }} c
    on c.company_id = s.company_id and s.posted_at >= c.valid_from and s.posted_at < c.valid_to
