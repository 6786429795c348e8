-- The file is a complete snapshot; only its differences from the last one flow on.
{{ config(materialized='trickle_merge', unique_key='product_id', retain_t='30 days') }}

select * from read_csv('drops/products.csv', types = {'price': 'decimal(9, 2)'})
