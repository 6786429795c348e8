select id as tax_id, rate as tax_rate from {{ source('raw', 'tax_rate') }}
