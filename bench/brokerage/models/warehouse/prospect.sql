select p.*,
    exists (
        select 1 from {{ ref('dim_customer') }} c
        where c.is_current and c.is_active and upper(c.last_name) = p.last_name
            and upper(c.first_name) = p.first_name and c.postal_code = p.postal_code
    ) as is_customer,
    case when p.net_worth > 1000000 or p.income > 200000 then 'high value'
        when p.credit_rating < 600 then 'money alert' end as nameplate
from {{ ref('stg_prospect') }} p
