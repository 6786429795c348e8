select id as employee_id, manager_id, first_name || ' ' || last_name as name, job_code, branch
from {{ source('raw', 'employee') }}
