select trade_id, changed_at,
    case status when 'SBMT' then 'submitted' when 'CMPT' then 'completed' else 'cancelled' end as status
from {{ source('raw', 'trade_history') }}
