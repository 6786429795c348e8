select symbol, count(*) as watches, count(*) filter (removed_at is null) as active_watches
from {{ ref('fact_watches') }}
group by symbol
