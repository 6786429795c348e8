{# A run that is interrupted never mends the models that it has cut down. So they are listed in
   `_duckstring.cut_down` until it ends, and nothing refreshes from them meanwhile. #}

{% macro start_run() %}
  {% if execute and flags.WHICH in ['run', 'build', 'retry'] %}
    {% do adapter.commit() %}
    {% if duckstring.rehearsal_flag() %}
      {% do duckstring.list_cut_down() %}
    {% else %}
      {% do duckstring.refuse_cut_down() %}
    {% endif %}
  {% endif %}
  {{ return('') }}
{% endmacro %}


{% macro list_cut_down() %}
  {% set ids = [] %}
  {% for id in duckstring.read_by_trickles() | select('in', selected_resources) if id.startswith('model.') %}
    {% set kind = graph.nodes[id].config.materialized %}
    {% if kind != 'ephemeral' and not kind.startswith('trickle') %}
      {% do ids.append(id) %}
    {% endif %}
  {% endfor %}
  {% for row in run_query("
      select distinct t.database from trickle_tables(check_stale := false, check_size := false) t
      semi join duckdb_databases() on t.database = database_name and not readonly").rows if ids %}
    {% set table = duckstring.cut_down_table(row[0]) %}
    {% do run_query('create table if not exists %s (model varchar, run varchar);
        insert into %s select unnest(%s), %s'
        % (table, table, duckstring.literal(ids), duckstring.literal(invocation_id))) %}
  {% endfor %}
  {% do adapter.commit() %}
{% endmacro %}


{% macro refuse_cut_down() %}
  {% set kinds = graph.nodes.values() | selectattr('unique_id', 'in', selected_resources)
      | map(attribute='config.materialized') | join(' ') %}
  {% for table in (duckstring.cut_down_tables() if 'trickle' in kinds else []) %}
    {% set left = run_query('select distinct model from ' ~ table).columns[0].values()
        | select('in', graph.nodes) | reject('in', selected_resources) | sort %}
    {% if left %}
      {% do exceptions.raise_compiler_error('A run under --empty or --sample did not end, and may '
          ~ 'have cut down ' ~ left | join(', ') ~ '. Select those models too.') %}
    {% endif %}
  {% endfor %}
{% endmacro %}


{# Strikes off what this run has built or mended, and what it listed and never reached. #}
{% macro unlist_cut_down(results) %}
  {% set built = results | selectattr('status', 'eq', 'success') | map(attribute='node.unique_id') %}
  {% set left = graph.nodes | reject('in', built | list) | list %}
  {% for table in duckstring.cut_down_tables() %}
    {% do run_query('delete from %s where run = %s or not list_contains(%s, model)'
        % (table, duckstring.literal(invocation_id), duckstring.literal(left))) %}
    {% if not run_query('from ' ~ table).rows %}
      {% do run_query('drop table ' ~ table) %}
    {% endif %}
  {% endfor %}
  {% do adapter.commit() %}
{% endmacro %}


{% macro cut_down_tables() %}
  {% set tables = [] %}
  {% for row in run_query("
      select database_name from duckdb_tables() join duckdb_databases() using (database_name)
      where schema_name = '_duckstring' and table_name = 'cut_down' and not readonly").rows %}
    {% do tables.append(duckstring.cut_down_table(row[0])) %}
  {% endfor %}
  {{ return(tables) }}
{% endmacro %}


{% macro cut_down_table(database) %}
  {{ return(duckstring.quoted(database) ~ '._duckstring.cut_down') }}
{% endmacro %}
