select id as industry_id, name as industry, sector from {{ source('raw', 'industry') }}
