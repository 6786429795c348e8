{# Rows expire only in a refresh of a whole database, which first brings every view up to date. #}

{% macro expire_rows(results) %}
  {% set databases = run_query("
      select distinct t.database from trickle_tables(check_stale := false, check_size := false) t
      semi join duckdb_databases() on t.database = database_name and not readonly
      where expire_condition is not null").columns[0].values() %}
  {% if not databases %}
    {{ return('') }}
  {% endif %}
  {# A model that was not built may be the one that is to keep the totals. #}
  {% if results | selectattr('status', 'in', ['error', 'skipped', 'fail']) | list %}
    {% do log('duckstring: no rows expire after a run that failed', info=true) %}
    {{ return('') }}
  {% endif %}

  {% set place = run_query('select current_database(), current_schema()').rows[0] %}
  {% for database in databases %}
    {% do adapter.commit() %}
    {% do run_query('use ' ~ duckstring.quoted(database)) %}
    {% for run in run_query("
        select name, strategy, reason from trickle_refresh(on_error := 'continue')
        where strategy = 'failed' or contains(reason, 'expire')").rows %}
      {% set message = 'duckstring: %s: %s' % (run.name, run.reason) %}
      {% do exceptions.warn(message) if run.strategy == 'failed' else log(message, info=true) %}
    {% endfor %}
  {% endfor %}
  {% do run_query('use ' ~ duckstring.quoted(place[0]) ~ '.' ~ duckstring.quoted(place[1])) %}
{% endmacro %}


{% macro quoted(name) %}
  {{ return('"' ~ name.replace('"', '""') ~ '"') }}
{% endmacro %}
