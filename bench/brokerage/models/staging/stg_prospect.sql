select id as prospect_id, upper(last_name) as last_name, upper(first_name) as first_name, postal_code,
    income, net_worth, credit_rating
from {{ source('raw', 'prospect') }}
