{# `--empty` and `--sample` cut a model's inputs down, which must not pass for deletions. #}

{% macro rehearsal_flag() %}
  {% for flag in ['empty', 'sample'] if invocation_args_dict.get(flag) %}
    {{ return('--' ~ flag) }}
  {% endfor %}
  {{ return(none) }}
{% endmacro %}


{# Checks the query, and returns the relation that the models downstream will read. #}
{% macro rehearse(flag, query) %}
  {% set existing = load_cached_relation(this) %}
  {% set has_table = existing is not none and existing.is_table %}
  {# A table of cut-down rows would make is_incremental() true in the first real run. #}
  {% call statement('main', auto_begin=false) -%}
    {{ 'describe' if has_table else 'create or replace view ' ~ this.render() ~ ' as' }} (
      {{ query }}
    )
  {%- endcall %}
  {% set outcome = 'left as it is' if has_table else 'a view stands in for it' %}
  {% do store_raw_result(
      'main', message='skipped: %s under %s' % (outcome, flag), code='skipped', rows_affected=0) %}
  {{ return(this.incorporate(type='table' if has_table else 'view')) }}
{% endmacro %}
