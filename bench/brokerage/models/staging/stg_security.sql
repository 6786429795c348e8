select symbol, posted_at, company_id, exchange, shares_outstanding, dividend
from {{ source('raw', 'security_record') }}
