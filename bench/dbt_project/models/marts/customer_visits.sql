with gaps as (
    select
        *,
        visited_at - lag(visited_at) over (partition by customer_id order by visited_at, visit_id) as gap
    from {{ ref('stg_visits') }}
)
select
    customer_id,
    count(*) as visits,
    count(*) filter (gap > interval 30 day) as returns,
    median(seconds) as median_seconds,
    count(distinct page_id) as pages
from gaps
group by all
