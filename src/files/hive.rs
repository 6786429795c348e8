//! What the names of hive folders, such as `day=2026-01-01`, say about the rows in them.

use std::collections::{BTreeSet, HashSet};

use serde_json::json;

use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, all, list, literal, query};

/// The key and the value of each folder in the path that DuckDB takes for a partition.
pub fn folders(file: &str) -> impl Iterator<Item = (&str, &str)> {
    let folders = file.rsplit(['/', '\\']).skip(1);
    let pairs = folders.filter(|it| !it.contains(['?', '\n']));
    let pairs = pairs.filter_map(|it| it.split_once('='));
    pairs.filter(|(key, value)| !key.is_empty() && !value.contains('='))
}

/// The keys that all `files` have. Unless told to, DuckDB reads none if one file has others.
pub fn shared_keys<'a>(mut files: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let keys = |file| BTreeSet::from_iter(folders(file).map(|(key, _)| key));
    let first = files.next().map(keys).unwrap_or_default();
    match files.all(|file| keys(file) == first) {
        true => first,
        false => BTreeSet::new(),
    }
}

/// The text of `column` in the path of `file`. None where versions of DuckDB may read it otherwise,
/// as they do a NULL.
pub fn value<'a>(file: &'a str, column: &Column) -> Option<&'a str> {
    let mut named = folders(file).filter(|(key, _)| key.eq_ignore_ascii_case(&column.name));
    let (_, text) = named.next().filter(|_| named.next().is_none())?;
    let is_ascii_escape = |rest: &str| {
        let code = rest.get(..2).map(|hex| u8::from_str_radix(hex, 16));
        matches!(code, Some(Ok(32..128)))
    };
    let is_plain = |c: char| c.is_alphanumeric() || "_.:- %".contains(c);
    let is_null =
        ["", "NULL", "__HIVE_DEFAULT_PARTITION__"].map(|it| it.eq_ignore_ascii_case(text));
    let is_known = text.chars().all(is_plain) && text.split('%').skip(1).all(is_ascii_escape);
    (is_known && !is_null.contains(&true)).then_some(text)
}

/// SQL for the value of `column` that the SQL `text` spells.
pub fn typed(text: &str, column: &Column) -> String {
    sql!("TRY_CAST(url_decode({text}) AS {})", column.ty)
}

/// The name by which a filter on folders knows the column `at`.
pub fn name(at: usize) -> String {
    format!("_duckstring_folder_{at}")
}

/// Leaves out the `files` whose folders fail `filter`, which reads `columns`. It opens none.
pub fn prune<T>(
    session: &Session,
    files: &mut Vec<T>,
    path: impl Fn(&T) -> &str,
    columns: &[Column],
    filter: &str,
) -> Result<()> {
    let is_read = |(at, _): &(usize, &Column)| filter.contains(&name(*at));
    let read = Vec::from_iter(columns.iter().enumerate().filter(is_read));
    let texts = |file: &T| {
        let texts = read.iter().map(|(_, column)| value(path(file), column));
        json!(Vec::from_iter(texts)).to_string()
    };
    let distinct = json!(BTreeSet::from_iter(files.iter().map(texts))).to_string();
    let values = read.iter().enumerate().map(|(nth, (at, column))| {
        let text = sql!("json_extract_string(texts, '$[{nth}]')");
        format!("{} AS {}", typed(&text, column), name(*at))
    });
    let folders = query!(
        r#"SELECT unnest(from_json({}, '["VARCHAR"]')) AS texts"#,
        literal(&distinct)
    );
    let known = all(read.iter().map(|it| format!("{} IS NOT NULL", name(it.0))));
    let failing = folders.select(format!("texts, {}", list(values)));
    let failing = failing.filter(format!("{known} AND NOT ({filter})"));
    let failing = HashSet::<_>::from_iter(session.texts(&failing.select("texts").sql())?);
    files.retain(|file| !failing.contains(&texts(file)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_that_has_one_reading_is_known() {
        let day = Column::new("day", "VARCHAR");
        for (file, expected) in [
            ("a/day=1/f.parquet", Some("1")),
            ("day=10%3A00/x=2/f.parquet", Some("10%3A00")),
            ("a/day=1.parquet", None),
            ("day=1/DAY=2/f.parquet", None),
            ("day=null/f.parquet", None),
            ("day=%ff/f.parquet", None),
            ("day=a+b/f.parquet", None),
            ("day=a=b/f.parquet", None),
        ] {
            assert_eq!(value(file, &day), expected, "{file}");
        }
    }
}
