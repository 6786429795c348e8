select md5(c.customer_id || ' ' || c.acted_at) as customer_key,
    c.customer_id, c.first_name, c.last_name, c.email, c.postal_code, c.country, c.tier, t.tax_rate,
    c.action <> 'INACT' as is_active,
    c.acted_at as valid_from,
    coalesce(lag(c.acted_at) over latest_first, timestamp '9999-12-31') as valid_to,
    row_number() over latest_first = 1 as is_current
from {{ ref('stg_customer') }} c
left join {{ ref('stg_tax_rate') }} t using (tax_id)
window latest_first as (partition by c.customer_id order by c.acted_at desc)
