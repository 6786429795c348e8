{# Models that select a batch, as dbt's own incremental models do. #}

{% macro batch_materializations() %}
  {{ return(['trickle_upsert', 'trickle_replace', 'trickle_append']) }}
{% endmacro %}


{# Only the root project can put this in place of dbt's. #}
{% macro is_incremental() %}
  {# A unit test has no relation, and overrides this macro to make it true. #}
  {% if not execute or model.resource_type == 'unit_test' %}
    {{ return(false) }}
  {% elif model.config.materialized not in duckstring.batch_materializations() %}
    {{ return(dbt.is_incremental()) }}
  {% endif %}
  {% set existing = load_cached_relation(this) %}
  {{ return(existing is not none and existing.is_table and not should_full_refresh()) }}
{% endmacro %}


{# Refuses a model that would get other rows here than as an incremental one. #}
{% macro check_batch_model(writer) %}
  {% set own = 'macro.duckstring.is_incremental' %}
  {% set is_overridden = own in duckstring.macros_reached([context['is_incremental'].macro.unique_id]) %}
  {% if duckstring.asks_is_incremental() and not is_overridden %}
    {% do exceptions.raise_compiler_error(
        'is_incremental() is always false in a ' ~ writer ~ ' model until a file in the '
        ~ "project's macros folder has this line:\n"
        ~ '{% macro is_incremental() %}{{ return(duckstring.is_incremental()) }}{% endmacro %}') %}
  {% endif %}

  {% set strategy = config.get('incremental_strategy') %}
  {% if writer == 'trickle_append' %}
    {% if strategy not in [none, 'default', 'append', 'merge', 'delete+insert'] %}
      {% do exceptions.raise_compiler_error(
          "trickle_append only adds rows, and has no incremental_strategy '" ~ strategy ~ "', so "
          ~ "each run would add them again. Use materialized='trickle', or remove the strategy "
          ~ "and select only the new rows.") %}
    {% endif %}
  {% else %}
    {% set strategies = ['delete+insert'] + ['merge'] * (writer == 'trickle_upsert') %}
    {% if not config.get('unique_key') or strategy == 'append' %}
      {% do exceptions.raise_compiler_error(
          writer ~ " replaces rows by unique_key. To only add rows, use "
          ~ "materialized='trickle_append' with no unique_key.") %}
    {% elif strategy not in [none, 'default'] + strategies %}
      {% do exceptions.raise_compiler_error(
          writer ~ " replaces rows by unique_key, and has no incremental_strategy '" ~ strategy ~ "'.") %}
    {% endif %}
    {% for name in [
        'incremental_predicates', 'predicates', 'merge_update_columns', 'merge_exclude_columns',
        'merge_clauses', 'merge_update_condition', 'merge_insert_condition',
        'merge_update_set_expressions', 'merge_on_using_columns'] if config.get(name) %}
      {% do exceptions.raise_compiler_error(
          writer ~ ' replaces whole rows by unique_key, and has no ' ~ name ~ '.'
          ~ ' sequence_by and delete_when choose among rows.' * (writer == 'trickle_upsert')) %}
    {% endfor %}
  {% endif %}
{% endmacro %}


{# Whether the model calls the project's is_incremental(), itself or through a macro. #}
{% macro asks_is_incremental() %}
  {% set own = 'macro.duckstring.is_incremental' %}
  {% set called = duckstring.macros_reached(model.depends_on.macros | reject('eq', own)) %}
  {# For a call inside a macro, dbt may record any package's macro of that name. #}
  {{ return('.is_incremental ' in called | join(' ') ~ ' ') }}
{% endmacro %}


{# The ids of these macros and of all that they call. #}
{% macro macros_reached(ids) %}
  {% set reached = ids | list %}
  {# The loop goes on to the ids that it appends. #}
  {% for id in reached %}
    {% set _, package, name = id.split('.') %}
    {% set found = context.get(package, {}).get(name) %}
    {% if found and package not in ['dbt', 'duckstring'] %}
      {% do reached.extend(found.macro.depends_on.macros | reject('in', reached) | list) %}
    {% endif %}
  {% endfor %}
  {{ return(reached) }}
{% endmacro %}
