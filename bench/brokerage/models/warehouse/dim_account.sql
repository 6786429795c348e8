select md5(a.account_id || ' ' || a.acted_at) as account_key,
    a.account_id, a.customer_id, c.customer_key, a.broker_id, a.tax_status, a.description,
    a.action <> 'CLOSEACCT' as is_open,
    a.acted_at as valid_from,
    lead(a.acted_at, 1, timestamp '9999-12-31') over (partition by a.account_id order by a.acted_at) as valid_to
from {{ ref('stg_account') }} a
join {{ ref('dim_customer') }} c
    on c.customer_id = a.customer_id and a.acted_at >= c.valid_from and a.acted_at < c.valid_to
