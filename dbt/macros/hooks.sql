{# dbt runs a model's hooks between BEGIN and COMMIT, where the extension refuses to write. #}

{# As dbt's run_hooks, but a hook that names the extension runs after a commit, on its own. #}
{% macro run_model_hooks(hooks, inside_transaction, is_stand_in=false) %}
  {% for hook in hooks | selectattr('transaction', 'equalto', inside_transaction) %}
    {# A macro may make its call while the hook is rendered. #}
    {% if duckstring.names_extension(hook.get('sql')) or duckstring.has_macro_that_calls() %}
      {% do adapter.commit() %}
    {% endif %}
    {% set rendered = render(hook.get('sql')) | trim %}
    {# A view that stands in under --empty is no Trickle, and has nothing to sync. #}
    {% if rendered and not (is_stand_in and 'trickle_sync' in rendered | lower) %}
      {% set begins = inside_transaction and not duckstring.names_extension(rendered) %}
      {% if not begins %}
        {% do adapter.commit() %}
      {% endif %}
      {% call statement(auto_begin=begins) %}{{ rendered }}{% endcall %}
    {% endif %}
  {% endfor %}
{% endmacro %}


{% macro names_extension(text) %}
  {{ return(modules.re.search('(?i)\\btrickle(_\\w+"?\\s*\\(|:)', text) is not none) }}
{% endmacro %}


{% macro has_macro_that_calls() %}
  {% for id in duckstring.macros_reached(model.depends_on.macros) %}
    {% set _, package, name = id.split('.') %}
    {% set found = context.get(package, {}).get(name) %}
    {% if found and package != 'duckstring' and duckstring.names_extension(found.macro.macro_sql) %}
      {{ return(true) }}
    {% endif %}
  {% endfor %}
  {{ return(false) }}
{% endmacro %}
