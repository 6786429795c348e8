select category, department, sum(revenue) as revenue, count(*) as sales
from {{ ref('sales') }}
left join {{ ref('departments') }} using (category)
group by all
