select account_id, booked_at::date as day, sum(amount) as flow,
    sum(sum(amount)) over (partition by account_id order by booked_at::date) as balance
from {{ ref('fact_cash_transactions') }}
group by account_id, booked_at::date
