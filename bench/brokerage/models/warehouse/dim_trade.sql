select t.trade_id, t.placed_at, o.closed_at, o.status, y.trade_type, y.is_sell, t.is_cash,
    t.account_id, a.account_key, a.customer_id, a.customer_key, a.broker_id,
    t.symbol, s.security_key, s.company_key,
    t.quantity, t.bid_price, t.trade_price, t.fee, t.commission, t.executor
from {{ ref('stg_trade') }} t
join {{ ref('trade_outcome') }} o using (trade_id)
join {{ ref('stg_trade_type') }} y using (trade_type_id)
join {{ ref('dim_account') }} a
    on a.account_id = t.account_id and t.placed_at >= a.valid_from and t.placed_at < a.valid_to
join {{ ref('dim_security') }} s
    on s.symbol = t.symbol and t.placed_at >= s.valid_from and t.placed_at < s.valid_to
