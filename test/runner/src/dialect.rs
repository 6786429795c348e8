//! Translates DuckDB's sqllogictest dialect for the `sqllogictest` crate.
//! Whatever could skip a check (`skipif`, `mode skip`, `halt`, `loop`) is refused.

use std::error::Error;

use regex::Regex;
use serde_json::{Value, json};
use sqllogictest::{
    Connection, DefaultColumnType, ExpectedError, Normalizer, Record, StatementExpect,
    parse_with_name,
};

const PATTERN: &str = "<REGEX>:";
const NEGATED_PATTERN: &str = "<!REGEX>:";

pub enum Step {
    /// `require`, `load` or `restart`, as a request to the driver.
    Directive(Value),
    Record(Box<Record<DefaultColumnType>>),
}

pub fn parse(file: &str, script: &str) -> Result<Vec<Step>, Box<dyn Error>> {
    let mut steps = Vec::new();
    let mut lines = script.lines().enumerate();
    while let Some((index, line)) = lines.next() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (header, connection) = match words[..] {
            [] => continue,
            [first, ..] if first.starts_with('#') => continue,
            ["statement", "ok" | "error"] | ["query", _] => (&words[..], None),
            ["query", _, "nosort" | "rowsort" | "valuesort"] => (&words[..], None),
            ["statement", "ok" | "error", name] | ["query", _, name] => (&words[..2], Some(name)),
            _ => {
                let request = directive(&words)
                    .ok_or_else(|| format!("{file}:{}: unsupported: {line}", index + 1))?;
                steps.push(Step::Directive(request));
                continue;
            }
        };
        let body: Vec<&str> = lines
            .by_ref()
            .map(|(_, line)| line)
            .take_while(|line| !line.is_empty())
            .collect();
        // Leading blank lines keep the crate's line numbers true to the file.
        let padding = "\n".repeat(index);
        let text = format!("{padding}{}\n{}\n", header.join(" "), body.join("\n"));
        let mut record = parse_with_name(&text, file)?.pop().ok_or("empty record")?;
        adapt(&mut record, connection)?;
        steps.push(Step::Record(Box::new(record)));
    }
    if !steps.iter().any(|step| matches!(step, Step::Record(_))) {
        return Err(format!("{file}: no statement or query").into());
    }
    Ok(steps)
}

fn directive(words: &[&str]) -> Option<Value> {
    match words {
        ["require", name] => Some(json!(["require", name])),
        ["load", path] => Some(json!(["load", path, false])),
        ["load", path, "readonly"] => Some(json!(["load", path, true])),
        ["restart"] => Some(json!(["restart"])),
        _ => None,
    }
}

fn adapt(record: &mut Record<DefaultColumnType>, name: Option<&str>) -> Result<(), regex::Error> {
    if let Record::Statement { connection, .. } | Record::Query { connection, .. } = record
        && let Some(name) = name
    {
        *connection = Connection::Named(name.to_owned());
    }
    if let Record::Statement { expected, .. } = record
        && let StatementExpect::Error(ExpectedError::Multiline(text)) = expected
    {
        let pattern = match text.strip_prefix(PATTERN) {
            Some(pattern) => whole_text(pattern)?,
            None => Regex::new(&regex::escape(text))?,
        };
        *expected = StatementExpect::Error(ExpectedError::Inline(pattern));
    }
    Ok(())
}

fn whole_text(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(&format!("(?s)^(?:{pattern})$"))
}

/// Expected rows are written with tabs between columns, or with one value per line.
pub fn same_rows(_: Normalizer, actual: &[Vec<String>], expected: &[String]) -> bool {
    let actual: Vec<&String> = actual.iter().flatten().collect();
    let expected: Vec<&str> = expected.iter().flat_map(|row| row.split('\t')).collect();
    actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, e)| same_value(a, e))
}

fn same_value(actual: &str, expected: &str) -> bool {
    for (prefix, wanted) in [(PATTERN, true), (NEGATED_PATTERN, false)] {
        if let Some(pattern) = expected.strip_prefix(prefix) {
            return whole_text(pattern).is_ok_and(|regex| regex.is_match(actual) == wanted);
        }
    }
    matches!((actual, expected), ("true", "1") | ("false", "0"))
        || without_trailing_zeros(actual) == without_trailing_zeros(expected)
}

fn without_trailing_zeros(text: &str) -> &str {
    let is_decimal = text.contains('.') && !text.contains('e') && text.parse::<f64>().is_ok();
    if is_decimal {
        text.trim_end_matches('0').trim_end_matches('.')
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_a_file_that_could_pass_unchecked() {
        let check = "statement ok\nSELECT 1\n";
        assert!(parse("t", check).is_ok());
        assert!(parse("t", "require duckstring\n").is_err());
        for line in [
            "mode skip",
            "halt",
            "skipif duckdb",
            "loop i 0 2",
            "querry I",
        ] {
            assert!(parse("t", &format!("{line}\n\n{check}")).is_err(), "{line}");
        }
    }

    #[test]
    fn values_match_only_up_to_spelling() {
        for (actual, expected) in [("2.50", "2.5"), ("true", "1"), ("abc", "<REGEX>:a.*")] {
            assert!(same_value(actual, expected), "{actual}");
        }
        for (actual, expected) in [("10", "1"), ("-0.0", "0.0"), ("a b", "a  b"), ("A", "a")] {
            assert!(!same_value(actual, expected), "{actual}");
        }
    }
}
