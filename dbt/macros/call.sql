{# Turns a model's config into a call of the extension. #}

{# dbt asks for custom configs to be put under `meta`. #}
{% macro setting(name) %}
  {% set meta = config.get('meta') or {} %}
  {{ return(meta[name] if name in meta else config.get(name)) }}
{% endmacro %}


{% macro writer_options(writer) %}
  {% set accepted = {
      'trickle_view': ['mode', 'strategy', 'p', 'changelog', 'fail_on_conflict', 'log_drops'],
      'trickle_merge': [],
      'trickle_append': ['fail_on_conflict', 'log_drops'],
      'trickle_upsert': [],
      'trickle_replace': [],
  } %}
  {# The extension remembers some options, so those that a model leaves out are given as empty. #}
  {% set options = {
      'pk': config.get('unique_key') or none,
      'cluster_by': duckstring.setting('cluster_by') or [],
      'on_existing': 'take_over',
  } %}
  {% for name in accepted[writer] + ['retain_t', 'retain_n'] %}
    {% do options.update({name: duckstring.setting(name)}) %}
  {% endfor %}
  {% set condition = 'freeze' if writer == 'trickle_view' else 'expire' %}
  {% do options.update({condition: duckstring.setting(condition) or ''}) %}
  {% set other = 'expire' if writer == 'trickle_view' else 'freeze' %}
  {% if duckstring.setting(other) %}
    {% do exceptions.raise_compiler_error(
        "freeze is for materialized='trickle', and expire for the models that load rows, such as "
        ~ "'trickle_append'. This model cannot have " ~ other ~ '.') %}
  {% endif %}
  {% if writer == 'trickle_upsert' %}
    {% do options.update(
        sequence_by=duckstring.setting('sequence_by') or [],
        delete_when=duckstring.setting('delete_when') or '',
        truncate_when=duckstring.setting('truncate_when') or '',
        unchanged=duckstring.setting('unchanged') or '') %}
  {% elif writer == 'trickle_replace' %}
    {% do options.update(by=options.pk, pk=duckstring.setting('pk')) %}
  {% endif %}

  {% if writer != 'trickle_view' %}
    {# 'ignore' is what dbt fills in when the model says nothing. #}
    {% set translated = {
        'ignore': none,
        'append_new_columns': 'evolve' if writer == 'trickle_merge' else 'fill',
        'sync_all_columns': 'replace',
    } %}
    {% set policy = duckstring.setting('on_schema_change') %}
    {% do options.update({'on_schema_change': translated.get(policy, policy)}) %}
  {% endif %}
  {{ return(options) }}
{% endmacro %}


{# Runs the writer and returns its row of results. #}
{% macro call_writer(writer, relation, query, options) %}
  {# The extension works on a connection of its own, which sees only committed data. #}
  {% do adapter.commit() %}
  {% call statement('main', fetch_result=true, auto_begin=false) -%}
    select strategy, reason, inserted, updated, deleted, dropped
    from {{ writer }}(
      {{ duckstring.literal(relation.render()) }},
      {{ duckstring.literal(query) }}
      {%- for name, value in options.items() if value is not none %},
      {{ name }} := {{ 'interval ' if name == 'retain_t' }}{{ duckstring.literal(value) }}
      {%- endfor %}
    )
  {%- endcall %}
  {{ return(load_result('main').table.rows[0].dict()) }}
{% endmacro %}


{% macro literal(value) %}
  {% set parts = [] %}
  {% if value is string %}
    {{ return("'" ~ value.replace("'", "''") ~ "'") }}
  {% elif value is mapping %}
    {% for key, item in value.items() %}
      {% do parts.append(duckstring.literal(key) ~ ': ' ~ duckstring.literal(item)) %}
    {% endfor %}
    {{ return('{' ~ parts | join(', ') ~ '}') }}
  {% elif value is iterable %}
    {% for item in value %}
      {% do parts.append(duckstring.literal(item)) %}
    {% endfor %}
    {{ return('[' ~ parts | join(', ') ~ ']') }}
  {% endif %}
  {{ return(tojson(value)) }}
{% endmacro %}
