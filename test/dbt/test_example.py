"""The example project, built again and again as its inputs change."""

import re

from project import strategies
from support import run

INLETS = ("products", "order_lines")
MARTS = ("sales", "category_revenue", "department_revenue")


def add_twins(example):
    """Copies every model as a plain table that reads only other twins."""
    for file in list(example.directory.glob("models/**/*.sql")):
        query = re.sub(r"\{\{ config\(.*\) \}\}", "", file.read_text())
        query = re.sub(r"ref\('(?!departments')(\w+)'\)", r"ref('twin_\1')", query)
        example.model(f"twin_{file.stem}", query, materialized="table")


def build(example, *arguments):
    log = example.build(*arguments)
    relations = {
        "products": "products",
        "order_lines": "(SELECT * EXCLUDE (_duckstring_f) FROM order_lines)",
        **{mart: f"main_marts.{mart}" for mart in MARTS},
    }
    for model, relation in relations.items():
        example.assert_same_rows(f"FROM {relation}", f"FROM twin_{model}")
    return log


def test_every_model_equals_its_table_twin(example, capfd):
    add_twins(example)
    example.dbt("deps")
    assert set(strategies(build(example), *INLETS, *MARTS)) == {"initial"}

    # dbt rebuilds the seed, the table and the view, but their rows are the same.
    assert set(strategies(build(example), *MARTS)) == {"skipped"}

    example.write("drops/orders_2.csv", "order_id,product_id,quantity,status\n31,2,3,paid\n")
    example.edit("drops/products.csv", "Assam,tea,4.00", "Assam,tea,4.40")
    log = build(example)
    assert log["sales"] == "incremental +1 ~3 -0"
    assert "[incremental +1 ~3 -0 in " in capfd.readouterr().out
    assert set(strategies(log, *MARTS)) == {"incremental"}

    example.edit("drops/products.csv", "10,Scone,cake,2.75\n", "")
    log = build(example)
    assert log["sales"] == "incremental +0 ~0 -3"
    assert set(strategies(log, *MARTS)) == {"incremental"}

    example.edit("seeds/departments.csv", "cake,food", "cake,bakery")
    assert strategies(build(example), *MARTS) == ["skipped", "full", "full"]

    example.edit("drops/orders_2.csv", "31,2,3", "32,2,1")
    log = build(example, "--full-refresh")
    assert strategies(log, "order_lines", *MARTS) == ["initial", "full", "full", "full"]

    example.write("drops/orders_3.csv", "order_id,product_id,quantity,status\n33,5,1,paid\n")
    assert set(strategies(build(example), *MARTS)) == {"incremental"}

    comments = """
        SELECT comment FROM duckdb_tables() WHERE table_name = 'sales' UNION ALL
        SELECT comment FROM duckdb_columns() WHERE table_name = 'sales' AND comment <> ''"""
    assert example.sql(comments) == [
        ("One row per paid order line, at today's price.",),
        ("Quantity times price.",),
    ]


def test_installs_from_a_git_url(example):
    repository = example.directory.parents[1]
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Package"]):
        run("git", *author, *command, cwd=repository)
    package = f"{{git: '{repository.as_uri()}', revision: main, subdirectory: dbt}}"
    example.write("packages.yml", f"packages: [{package}]")
    example.dbt("deps")
    assert example.build("--select", "products") == {"products": "initial +10 ~0 -0"}
