//! The plan, the stages and the steps of each query of `corpus.sql`.

use std::collections::HashSet;
use std::env;

use duckstring_test_runner::driver::Driver;
use regex::Regex;
use serde_json::json;

const CORPUS: &str = include_str!("corpus.sql");

/// Each query follows a line `-- name`.
fn queries() -> Vec<(&'static str, &'static str)> {
    let query = Regex::new(r"(?m)^-- (\w+)\n([^;]+);").unwrap();
    let found = query.captures_iter(CORPUS).map(|found| found.extract());
    found.map(|(_, [name, sql])| (name, sql)).collect()
}

#[test]
fn each_query_compiles_as_it_did() {
    let variable = |name| env::var(name).expect("`make test_plans` sets it");
    let driver = Driver::start(
        &variable("DUCKDB_PYTHON"),
        &variable("DUCKSTRING_EXTENSION"),
    )
    .unwrap();
    driver.request(json!(["require", "duckstring"])).unwrap();
    let run = |sql: &str| -> Vec<Vec<Option<String>>> {
        let mut reply = driver.request(json!(["run", 0, sql])).expect(sql);
        serde_json::from_value(reply["rows"].take()).unwrap()
    };
    run(include_str!("sources.sql"));
    let random_id = Regex::new(r"(stage|tail)_[0-9a-f]+_").unwrap();
    for (name, query) in queries() {
        run(&format!("CALL trickle_view('result', $${query}$$)"));
        let lines = run("FROM trickle_explain('result', plan := true, sql := true)");
        let text = Vec::from_iter(lines.into_iter().flatten().flatten()).join("\n");
        insta::with_settings!({description => query, omit_expression => true, prepend_module_to_snapshot => false}, {
            insta::assert_snapshot!(name, random_id.replace_all(&text, "${1}_"));
        });
        run("CALL trickle_drop('result')");
    }
}

#[test]
fn each_construct_in_the_manual_has_queries() {
    let manual = include_str!("../../docs/sql-coverage.md");
    let (tables, _) = manual.split_once("## Row order").unwrap();
    let first_cell = Regex::new(r"(?m)^\| (.+?) \|").unwrap();
    for (_, [construct]) in first_cell.captures_iter(tables).map(|row| row.extract()) {
        let is_covered = CORPUS.contains(&format!("/* {construct} */\n-- "));
        assert!(is_covered || construct == "Construct", "{construct}");
    }
    let names: HashSet<_> = queries().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names.len(), CORPUS.matches("\n-- ").count());
}
