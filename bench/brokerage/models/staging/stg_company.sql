select company_id, posted_at, trim(name) as name, industry_id, rating, ceo
from {{ source('raw', 'company_record') }}
