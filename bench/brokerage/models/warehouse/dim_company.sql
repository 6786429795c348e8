select md5(c.company_id || ' ' || c.posted_at) as company_key,
    c.company_id, c.name, i.industry, i.sector, c.rating, c.rating not like 'A%' as is_low_grade, c.ceo,
    c.posted_at as valid_from,
    lead(c.posted_at, 1, timestamp '9999-12-31') over (partition by c.company_id order by c.posted_at) as valid_to
from {{ ref('stg_company') }} c
join {{ ref('stg_industry') }} i using (industry_id)
