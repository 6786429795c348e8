select id as transaction_id, account_id, booked_at, amount, description
from {{ source('raw', 'cash_transaction') }}
