select trade_id,
    arg_max(status, changed_at) as status,
    max(changed_at) filter (status <> 'submitted') as closed_at
from {{ ref('stg_trade_status') }}
group by trade_id
