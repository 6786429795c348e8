select c.transaction_id, c.booked_at, c.account_id, a.account_key, a.customer_key, c.amount, c.description
from {{ ref('stg_cash') }} c
join {{ ref('dim_account') }} a
    on a.account_id = c.account_id and c.booked_at >= a.valid_from and c.booked_at < a.valid_to
