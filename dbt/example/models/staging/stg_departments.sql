{{ config(materialized='table') }}

select category, upper(department) as department from {{ ref('departments') }}
