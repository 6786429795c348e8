-- Rereading every file is safe: rows that are already there are skipped.
{{ config(materialized='trickle_append', unique_key='order_id') }}

select * from 'drops/orders_*.csv'
