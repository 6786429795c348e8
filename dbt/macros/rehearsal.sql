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


{# dbt leaves its own views and tables cut down, and the next refresh would pass that on. #}
{% macro mend_inputs(flag, results) %}
  {% set built = results | selectattr('status', 'eq', 'success') | map(attribute='node')
      | selectattr('resource_type', 'eq', 'model') | list %}
  {% if not built %}
    {{ return('') }}
  {% endif %}
  {% set read = duckstring.read_by_trickles() %}
  {% set kinds = dict(run_query("
      select [table_catalog, table_schema, table_name].array_to_string('.').lower(), table_type
      from information_schema.tables").rows | map('list') | list) %}

  {% for node in built if node.unique_id in read and duckstring.path_of(node) in kinds %}
    {% set is_table = kinds[duckstring.path_of(node)] != 'VIEW' %}
    {% if not is_table or duckstring.is_cut_down(node) %}
      {% set name = api.Relation.create(node.database, node.schema, node.alias).render() %}
      {% set query = duckstring.uncut_query(node, is_table) or duckstring.failing_query(name, flag) %}
      {% call statement() %}
        drop {{ 'table' if is_table else 'view' }} {{ name }};
        create view {{ name }} as (
          {{ query }}
        )
      {% endcall %}
      {% do adapter.commit() %}
    {% endif %}
  {% endfor %}
{% endmacro %}


{# The ids of the nodes upstream of the Trickles that exist. #}
{% macro read_by_trickles() %}
  {% set trickles = run_query("
      select [t.database, t.schema, t.name].array_to_string('.').lower(),
          lower(concat(t.definition, ' ', t.follows))
      from trickle_tables(check_stale := false, check_size := false) t") %}
  {% set paths = trickles.columns[0].values() %}
  {% set queries = trickles.columns[1].values() | join(' ') %}
  {% set read = [] %}
  {% for node in graph.nodes.values() if node.resource_type == 'model' %}
    {% set word = '(?<!\\w)' ~ modules.re.escape(node.alias | lower) ~ '(?!\\w)' %}
    {% if duckstring.path_of(node) in paths or modules.re.search(word, queries) %}
      {% do read.append(node.unique_id) %}
    {% endif %}
  {% endfor %}
  {# The loop goes on to the ids that it appends. #}
  {% for id in read %}
    {% if id in graph.nodes %}
      {% do read.extend(graph.nodes[id].depends_on.get('nodes', []) | reject('in', read) | list) %}
    {% endif %}
  {% endfor %}
  {{ return(read) }}
{% endmacro %}


{# Whether this run made the model's table from nothing but cut-down inputs. #}
{% macro is_cut_down(node) %}
  {% set kind = node.config.materialized %}
  {% if kind != 'incremental' %}
    {{ return(not kind.startswith('trickle')) }}
  {% endif %}
  {% set asked = node.config.full_refresh %}
  {{ return((flags.FULL_REFRESH if asked is none else asked)
      or not run_query('select 1 from ' ~ node.relation_name ~ ' limit 1').rows) }}
{% endmacro %}


{# The model's query without dbt's filters, if that gives the rows of a real run. #}
{% macro uncut_query(node, is_table) %}
  {% set moment = "'[-0-9]+ [:.0-9]+[-+][:0-9]+'" %}
  {% set filters = ' where (false limit 0|((?:(?! where ).)+) >= ' ~ moment ~ ' and \\2 < ' ~ moment ~ ')\\)' %}
  {% set has_hooks = node.config.pre_hook or node.config.post_hook or node.config.get('sql_header') %}
  {% if node.language != 'sql' or (is_table and has_hooks) or node.relation_name in node.compiled_code
      or modules.re.search(filters ~ '|flags\\.EMPTY', node.raw_code) %}
    {{ return(none) }}
  {% endif %}
  {{ return(modules.re.sub(filters, ')', node.compiled_code)) }}
{% endmacro %}


{# Has the columns of the relation `name`, and fails whoever reads its rows. #}
{% macro failing_query(name, flag) %}
  {% set message = name ~ ' was last built under ' ~ flag ~ '; build it with dbt run first' %}
  select
  {%- for column in run_query('describe ' ~ name).rows %}
    cast(nothing as {{ column[1] }}) as "{{ column[0].replace('"', '""') }}"{{ ',' if not loop.last }}
  {%- endfor %}
  from (select cast(error({{ duckstring.literal(message) }}) as varchar) as nothing)
  where nothing is not null
{% endmacro %}
