select customer_id, symbol, acted_at, action = 'ACTV' as is_placed
from {{ source('raw', 'watch_history') }}
