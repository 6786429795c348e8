select b.employee_id as broker_id, b.name, b.branch, m.name as manager
from {{ ref('stg_employee') }} b
left join {{ ref('stg_employee') }} m on m.employee_id = b.manager_id
where b.job_code = 314
