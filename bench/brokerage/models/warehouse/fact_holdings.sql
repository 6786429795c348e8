select h.trade_id, h.held_at, t.account_id, t.account_key, t.customer_id, t.customer_key, t.symbol,
    t.security_key, t.trade_price as price, h.after_quantity - h.before_quantity as change,
    h.after_quantity as holding
from {{ ref('stg_holding') }} h
join {{ ref('dim_trade') }} t using (trade_id)
