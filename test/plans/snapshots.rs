//! The plan, the stages and the steps of each query of `corpus.sql`, and every statement that a
//! refresh runs for each kind of source.

use std::collections::HashSet;
use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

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

fn variable(name: &str) -> String {
    env::var(name).expect("`make test_plans` sets it")
}

/// `text` without what differs from run to run.
fn steady(text: &str) -> String {
    static VARYING: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
        [
            (r"(?m)^ +[\d.]+ ms  ", ""),
            (r"\(VALUES \(3, .*'\)\) WHERE", "(VALUES (…)) WHERE"),
            (r"_[0-9a-f]{16}", "_…"),
            (r"'20\d\d-\d\d-\d\d [^']*\+00'", "'…'"),
            (r"(_duckstring_(collect|row_\w+)\()\d+", "${1}…"),
            (r#"('|"version":")\d{30,}"#, "${1}…"),
        ]
        .map(|(pattern, with)| (Regex::new(pattern).unwrap(), with))
    });
    let replace =
        |text: String, (pattern, with): &(Regex, &str)| pattern.replace_all(&text, *with).into();
    VARYING.iter().fold(text.into(), replace)
}

/// Each kind of source: how it is made, what a view calls it, and how it changes in run `{n}`.
const SOURCES: [[&str; 4]; 7] = [
    [
        "append_trickle",
        "CALL trickle_append('t', 'FROM r')",
        "t",
        "CALL trickle_append('t', 'SELECT {n} AS id, 1 AS k')",
    ],
    [
        "merge_trickle",
        "CALL trickle_merge('t', 'FROM r', pk := 'id')",
        "t",
        "CALL trickle_upsert('t', 'SELECT 1 AS id, {n} AS k')",
    ],
    [
        "plain_table",
        "CREATE TABLE t AS FROM r",
        "t",
        "UPDATE t SET k = {n} WHERE id = 1",
    ],
    [
        "files",
        "COPY r TO 't.parquet'",
        "'t*.parquet'",
        "COPY (SELECT {n} AS id, 1 AS k) TO 't.parquet'",
    ],
    [
        "table_function",
        "COPY r TO 't.csv'",
        "read_text('t.csv'), (SELECT 1 AS id, size::INT AS k)",
        "COPY (FROM range({n})) TO 't.csv'",
    ],
    [
        "ordered_table",
        "CREATE TABLE t AS FROM r",
        "(SELECT id, lag(k) OVER () AS k FROM t)",
        "INSERT INTO t VALUES ({n}, 1)",
    ],
    [
        "clock",
        "CALL trickle_merge('t', 'FROM r', pk := 'id')",
        "t WHERE to_timestamp(id) < now()",
        "SELECT 1",
    ],
];

#[test]
fn a_refresh_runs_the_statements_that_it_did() {
    let cli = Path::new(&variable("DUCKDB_PYTHON")).with_file_name("duckdb");
    for [kind, create, source, change] in SOURCES {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(kind);
        std::fs::remove_dir_all(&folder).ok();
        std::fs::create_dir_all(&folder).unwrap();
        let mut script = format!(
            "LOAD '{}'; CREATE VIEW r AS SELECT range::INT AS id, id % 3 AS k FROM range(300); {create}; \
             CALL trickle_view('v', $$SELECT k, sum(id) AS total FROM {source} GROUP BY k$$, p := 1)",
            variable("DUCKSTRING_EXTENSION")
        );
        for n in ["1001", "1002", "1003"] {
            script += &format!("; {}; CALL trickle_refresh()", change.replace("{n}", n));
        }
        let mut command = Command::new(&cli);
        command
            .args(["-unsigned", "-bail", "db", "-c", &script])
            .current_dir(&folder);
        let done = command.env("DUCKSTRING_TRACE", "1").output().unwrap();
        let trace = String::from_utf8(done.stderr).unwrap();
        assert!(done.status.success(), "{trace}");
        let (_, refresh) = trace.rsplit_once("BEGIN\n").unwrap();
        insta::with_settings!({description => change, omit_expression => true, prepend_module_to_snapshot => false}, {
            insta::assert_snapshot!(format!("refresh_over_{kind}"), steady(refresh));
        });
    }
}

#[test]
fn each_query_compiles_as_it_did() {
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

    for (name, query) in queries() {
        run(&format!("CALL trickle_view('result', $${query}$$)"));
        let lines = run("FROM trickle_explain('result', plan := true, sql := true)");
        let text = Vec::from_iter(lines.into_iter().flatten().flatten()).join("\n");
        insta::with_settings!({description => query, omit_expression => true, prepend_module_to_snapshot => false}, {
            insta::assert_snapshot!(name, steady(&text));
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
