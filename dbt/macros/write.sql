{# Decides whether a model goes on from what has its name, or replaces it. #}

{% macro write_model(writer, relation, query) %}
  {% set options = duckstring.writer_options(writer) %}
  {% set existing = load_cached_relation(relation) %}
  {% set has_table = existing is not none and existing.is_table %}
  {% set stored = duckstring.stored_trickle(relation) if has_table else none %}
  {% set mode = 'append' if writer == 'trickle_append' else options.get('mode') or 'merge' %}
  {% set same_kind = stored and stored.is_view == (writer == 'trickle_view') and stored.mode == mode %}

  {# A model has a history only if it asks for one, or has had one so far. #}
  {% if writer == 'trickle_view' and options.changelog is none %}
    {% set is_bounded = options.retain_t is not none or options.retain_n is not none %}
    {% do options.update(changelog=mode == 'append' or is_bounded or (stored is not none and stored.changelog)) %}
  {% endif %}

  {% if not should_full_refresh() %}
    {% set keeps_rows = same_kind or writer in duckstring.batch_materializations() %}
    {% set has_history = 'append' in [mode, stored and stored.mode] or duckstring.asks_is_incremental() %}
    {% if has_table and not keeps_rows and has_history %}
      {% do exceptions.raise_compiler_error(
          relation ~ ' was built with another materialization or mode, and may hold rows that '
          ~ 'its query no longer returns. Run with --full-refresh to replace it.') %}
    {% endif %}
  {# Recomputing in place keeps the changelog, so dependants stay incremental. #}
  {% elif same_kind and writer == 'trickle_view' and mode == 'merge' and (options.freeze or not stored.is_frozen) %}
    {% set run = duckstring.call_writer(writer, relation, query, dict(options, strategy='full')) %}
    {# The strategy is stored, and 'full' keeps no state: put the model's own back. #}
    {% do duckstring.call_writer(writer, relation, query, options) %}
    {{ return(run) }}
  {% elif same_kind and writer == 'trickle_merge' and duckstring.key_names(options.pk) == duckstring.key_names(stored.key) %}
    {% do options.update(on_schema_change='replace') %}
  {% else %}
    {% do options.update(on_existing='replace') %}
  {% endif %}

  {% set run = duckstring.call_writer(writer, relation, query, options) %}
  {% if existing is not none and not has_table %}
    {% do adapter.cache_dropped(existing) %}
  {% endif %}
  {{ return(run) }}
{% endmacro %}


{# Like dbt's own list of relations, that of the Trickles is made once for a run. #}
{% macro stored_trickle(relation) %}
  {% set name = 'duckstring ' ~ invocation_id %}
  {% if name not in graph %}
    {% set stored = {} %}
    {% do adapter.commit() %}
    {% for row in run_query("
        select [t.database, t.schema, t.name].array_to_string('.') as path,
          definition is not null as is_view, mode, changelog, freeze_condition is not null as is_frozen,
          coalesce(array_to_string(pk, ','), '') as key
        from trickle_tables(check_stale := false, check_size := false) t").rows %}
      {% do stored.update({row['path'] | lower: row.dict()}) %}
    {% endfor %}
    {% do graph.update({name: stored}) %}
  {% endif %}
  {% set path = [relation.database, relation.schema, relation.identifier] | join('.') | lower %}
  {{ return(graph[name].get(path)) }}
{% endmacro %}


{% macro key_names(key) %}
  {{ return((key if key is string else (key or []) | join(',')).lower().split(',') | sort) }}
{% endmacro %}
