select customer_id, acted_at, action, first_name, last_name, lower(email) as email, postal_code, country,
    tier, tax_id
from {{ source('raw', 'customer_action') }}
