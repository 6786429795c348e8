{# Decides whether a model is written in place or replaces what has its name. #}

{% macro write_model(writer, relation, query) %}
  {% set options = duckstring.writer_options(writer) %}
  {% set existing = load_cached_relation(relation) %}
  {% if existing is none %}
    {{ return(duckstring.call_writer(writer, relation, query, options)) }}
  {% endif %}

  {% set stored = duckstring.stored_trickle(relation) %}
  {% set mode = 'append' if writer == 'trickle_append' else options.get('mode') or 'merge' %}
  {% set same_kind = stored and stored.writer == writer and stored.mode == mode %}

  {% if not should_full_refresh() %}
    {% if same_kind %}
      {{ return(duckstring.call_writer(writer, relation, query, options)) }}
    {% elif existing.is_table and 'append' in [mode, stored and stored.mode] %}
      {% do exceptions.raise_compiler_error(
          relation ~ ' was built with another materialization or mode, and may hold rows that '
          ~ 'its query no longer returns. Run with --full-refresh to replace it.') %}
    {% endif %}
  {% elif same_kind and mode == 'merge' %}
    {# Recomputing in place keeps the changelog, so dependants stay incremental. #}
    {% if writer == 'trickle_view' %}
      {% set run = duckstring.call_writer(writer, relation, query, dict(options, strategy='full')) %}
      {# The strategy is stored, and 'full' keeps no state: put the model's own back. #}
      {% do duckstring.call_writer(writer, relation, query, options) %}
      {{ return(run) }}
    {% elif duckstring.key_text(options.pk) == stored.key %}
      {{ return(duckstring.call_writer(writer, relation, query, dict(options, on_schema_change='replace'))) }}
    {% endif %}
  {% endif %}
  {{ return(duckstring.replace(existing, writer, relation, query, options)) }}
{% endmacro %}


{# A call cannot join dbt's transaction, so no rollback would bring the old relation back.
   It is touched only after the same call has succeeded under another name. #}
{% macro replace(existing, writer, relation, query, options) %}
  {% set trial = make_intermediate_relation(relation) %}
  {% do duckstring.drop_trickle(trial) %}
  {% do duckstring.call_writer(writer, trial, query, options) %}
  {% do duckstring.drop_trickle(trial) %}

  {% set was_trickle = duckstring.stored_trickle(relation) is not none %}
  {% set backup = make_backup_relation(relation, existing.type) %}
  {% do drop_relation_if_exists(load_cached_relation(backup)) %}
  {% do drop_indexes_on_relation(existing) %}
  {% do adapter.rename_relation(existing, backup) %}
  {% do adapter.commit() %}

  {% set run = duckstring.call_writer(writer, relation, query, options) %}
  {# A Trickle has followed the rename, with its changelog and state. #}
  {% if was_trickle %}
    {% do duckstring.drop_trickle(backup) %}
    {% do adapter.cache_dropped(backup) %}
  {% else %}
    {% do adapter.drop_relation(backup) %}
  {% endif %}
  {{ return(run) }}
{% endmacro %}


{% macro stored_trickle(relation) %}
  {% set query %}
    select
      case when definition is null then 'trickle_' || mode else 'trickle_view' end as writer,
      mode,
      lower(coalesce(array_to_string(pk, ','), '')) as key
    from trickle_tables()
    where lower("database") = lower({{ duckstring.literal(relation.database) }})
      and lower("schema") = lower({{ duckstring.literal(relation.schema) }})
      and lower(name) = lower({{ duckstring.literal(relation.identifier) }})
  {% endset %}
  {% set rows = run_query(query).rows %}
  {{ return(rows[0].dict() if rows else none) }}
{% endmacro %}


{% macro key_text(key) %}
  {{ return((key if key is string else (key or []) | join(',')) | lower) }}
{% endmacro %}


{% macro drop_trickle(relation) %}
  {% do run_query('call trickle_drop(' ~ duckstring.literal(relation.render()) ~ ', if_exists := true)') %}
{% endmacro %}
