{# An ordinary model, kept up to date from the changes to what it reads. #}
{% materialization trickle, adapter='duckdb' %}
  {{ return(duckstring.materialize('trickle_view', sql, pre_hooks, post_hooks)) }}
{% endmaterialization %}

{# The model selects the complete current state, which is diffed against the stored one. #}
{% materialization trickle_merge, adapter='duckdb' %}
  {{ return(duckstring.materialize('trickle_merge', sql, pre_hooks, post_hooks)) }}
{% endmaterialization %}

{# The model selects a batch, which is appended. #}
{% materialization trickle_append, adapter='duckdb' %}
  {{ return(duckstring.materialize('trickle_append', sql, pre_hooks, post_hooks)) }}
{% endmaterialization %}


{% macro materialize(writer, query, pre_hooks, post_hooks) %}
  {% set relation = this.incorporate(type='table') %}

  {{ run_hooks(pre_hooks, inside_transaction=false) }}
  {{ run_hooks(pre_hooks, inside_transaction=true) }}
  {% if config.get('sql_header') %}
    {% do run_query(config.get('sql_header')) %}
  {% endif %}
  {% if config.get('contract').enforced %}
    {% do get_assert_columns_equivalent(query) %}
  {% endif %}
  {# The extension works on a connection of its own, which sees only committed data. #}
  {% do adapter.commit() %}

  {% set run = duckstring.write_model(writer, relation, query) %}
  {% do store_raw_result(
      'main',
      message=duckstring.summary(run),
      code=run.strategy,
      rows_affected=(run.inserted + run.updated + run.deleted) | int) %}

  {{ run_hooks(post_hooks, inside_transaction=true) }}
  {% do persist_docs(relation, model) %}
  {% do adapter.commit() %}
  {{ run_hooks(post_hooks, inside_transaction=false) }}

  {{ return({'relations': [relation]}) }}
{% endmacro %}


{# What dbt's log shows for the model, such as "incremental +3 ~1 -0". #}
{% macro summary(run) %}
  {% set text = '%s +%d ~%d -%d' % (run.strategy, run.inserted, run.updated, run.deleted) %}
  {% set dropped = ', %d dropped' % run.dropped if run.dropped else '' %}
  {{ return(text ~ dropped ~ (': ' ~ run.reason if run.reason else '')) }}
{% endmacro %}
