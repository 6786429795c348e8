select account_id, acted_at, action, customer_id, broker_id, tax_status, trim(description) as description
from {{ source('raw', 'account_action') }}
