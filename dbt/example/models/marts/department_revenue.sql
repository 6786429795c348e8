select department, sum(revenue) as revenue, max(revenue) as largest_sale
from {{ ref('sales') }}
join {{ ref('stg_departments') }} using (category)
group by all
