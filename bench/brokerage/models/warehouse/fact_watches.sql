with watch as (
    select customer_id, symbol,
        min(acted_at) filter (is_placed) as placed_at,
        max(acted_at) filter (not is_placed) as removed_at
    from {{ ref('stg_watch') }}
    group by customer_id, symbol
)
select w.customer_id, w.symbol, c.customer_key, s.security_key, w.placed_at, w.removed_at
from watch w
join {{ ref('dim_customer') }} c
    on c.customer_id = w.customer_id and w.placed_at >= c.valid_from and w.placed_at < c.valid_to
join {{ ref('dim_security') }} s on s.symbol = w.symbol and w.placed_at >= s.valid_from and w.placed_at < s.valid_to
