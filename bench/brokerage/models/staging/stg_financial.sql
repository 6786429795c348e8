select company_id, posted_at, revenue, earnings, eps
from {{ source('raw', 'financial_record') }}
