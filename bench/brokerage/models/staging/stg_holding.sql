select trade_id, held_at, before_quantity, after_quantity
from {{ source('raw', 'holding_history') }}
