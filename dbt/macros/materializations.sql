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

{# The model selects a batch, whose rows replace those with the same key. #}
{% materialization trickle_upsert, adapter='duckdb' %}
  {{ return(duckstring.materialize('trickle_upsert', sql, pre_hooks, post_hooks)) }}
{% endmaterialization %}

{# The model selects a batch, whose rows replace all those with the same values of unique_key. #}
{% materialization trickle_replace, adapter='duckdb' %}
  {{ return(duckstring.materialize('trickle_replace', sql, pre_hooks, post_hooks)) }}
{% endmaterialization %}


{% macro materialize(writer, query, pre_hooks, post_hooks) %}
  {% if writer in duckstring.batch_materializations() %}
    {% do duckstring.check_batch_model(writer) %}
  {% endif %}

  {{ duckstring.run_model_hooks(pre_hooks, inside_transaction=false) }}
  {{ duckstring.run_model_hooks(pre_hooks, inside_transaction=true) }}
  {% if config.get('sql_header') %}
    {% do run_query(config.get('sql_header')) %}
  {% endif %}
  {% if config.get('contract').enforced %}
    {% do get_assert_columns_equivalent(query) %}
  {% endif %}
  {% set flag = duckstring.rehearsal_flag() %}
  {% if flag %}
    {% do adapter.commit() %}
    {% set relation = duckstring.rehearse(flag, query) %}
  {% else %}
    {% set relation = this.incorporate(type='table') %}
    {% do duckstring.report(duckstring.write_model(writer, relation, query)) %}
  {% endif %}

  {{ duckstring.run_model_hooks(post_hooks, inside_transaction=true, is_stand_in=relation.is_view) }}
  {% if not flag %}
    {% do persist_docs(relation, model) %}
  {% endif %}
  {% do adapter.commit() %}
  {{ duckstring.run_model_hooks(post_hooks, inside_transaction=false, is_stand_in=relation.is_view) }}

  {{ return({'relations': [relation]}) }}
{% endmacro %}


{# Sets what dbt's log shows for the model, such as "incremental +3 ~1 -0". #}
{% macro report(run) %}
  {% set is_counted = run.inserted is not none %}
  {% set counts = ' +%d ~%d -%d' % (run.inserted, run.updated, run.deleted) if is_counted else '' %}
  {% set dropped = ', %d dropped' % run.dropped if run.dropped else '' %}
  {% do store_raw_result(
      'main',
      message=run.strategy ~ counts ~ dropped ~ (': ' ~ run.reason if run.reason else ''),
      code=run.strategy,
      rows_affected=(run.inserted + run.updated + run.deleted) | int if is_counted else none) %}
{% endmacro %}
