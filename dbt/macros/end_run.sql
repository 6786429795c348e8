{% macro end_run(results) %}
  {% if execute %}
    {# An earlier hook may have left a transaction open. #}
    {% do adapter.commit() %}
    {% if duckstring.rehearsal_flag() %}
      {% do duckstring.mend_inputs(duckstring.rehearsal_flag(), results) %}
    {% endif %}
    {% do duckstring.unlist_cut_down(results) %}
    {% do duckstring.drop_leftovers(results) %}
    {% if flags.WHICH in ['run', 'build', 'retry'] and not duckstring.rehearsal_flag() %}
      {% do duckstring.expire_rows(results) %}
    {% endif %}
  {% endif %}
  {{ return('') }}
{% endmacro %}


{# dbt's own `table` and `view` replace a Trickle's table and leave its log behind. #}
{% macro drop_leftovers(results) %}
  {% set built = results | selectattr('status', 'eq', 'success') | map(attribute='node')
      | selectattr('resource_type', 'eq', 'model') | list %}
  {% set plain = built | selectattr('config.materialized', 'in', ['table', 'view']) | list %}
  {% if not plain %}
    {{ return('') }}
  {% endif %}

  {% set logged = run_query("
      select [table_catalog, table_schema, regexp_replace(table_name, '__(change|drop)log$', '')]
          .array_to_string('.').lower()
      from information_schema.tables
      where regexp_matches(table_name, '__(change|drop)log$')").columns[0].values() %}

  {% for node in plain if duckstring.path_of(node) in logged %}
    {# Until its readers have run again they hold on to the log, and the drop would be refused. #}
    {% set readers %}
      select [t.database, t.schema, t.name].array_to_string('.').lower()
      from trickle_tables(check_stale := false, check_size := false) t
      where contains(lower(t.sources::varchar), lower({{ duckstring.literal(node.alias) }}))
    {% endset %}
    {% set waiting = run_query(readers).columns[0].values() | list %}
    {% for reader in built if duckstring.path_of(reader) in waiting %}
      {% do waiting.remove(duckstring.path_of(reader)) %}
    {% endfor %}
    {% if not waiting %}
      {% set name = api.Relation.create(node.database, node.schema, node.alias).render() %}
      {% do run_query('call trickle_drop(' ~ duckstring.literal(name) ~ ', if_exists := true)') %}
    {% endif %}
  {% endfor %}
  {{ return('') }}
{% endmacro %}


{% macro path_of(node) %}
  {{ return([node.database, node.schema, node.alias] | join('.') | lower) }}
{% endmacro %}
