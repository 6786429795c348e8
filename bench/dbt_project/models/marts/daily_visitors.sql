select
    visit_date,
    channel,
    count(distinct customer_id) as visitors,
    count(distinct page_id) as pages,
    median(seconds) as median_seconds
from {{ ref('stg_visits') }}
group by all
