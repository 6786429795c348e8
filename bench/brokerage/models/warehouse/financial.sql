select company_id, posted_at, revenue, earnings, eps,
    sum(eps) over (partition by company_id order by posted_at rows 3 preceding) as yearly_eps
from {{ ref('stg_financial') }}
