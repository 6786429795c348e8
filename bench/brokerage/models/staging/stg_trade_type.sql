select id as trade_type_id, name as trade_type, is_sell from {{ source('raw', 'trade_type') }}
