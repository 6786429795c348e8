select
    id as visit_id,
    customer as customer_id,
    visited_at,
    visited_at::date as visit_date,
    channel,
    page as page_id,
    seconds
from {{ source('raw', 'visits') }}
