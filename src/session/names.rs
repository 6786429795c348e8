//! Qualified names as users type them, and the search path that they resolve on.

use crate::error::{Error, Result};
use crate::sql::{TableName, ident, join};

pub(super) const DEFAULT_SCHEMA: &str = "main";

/// One overload of a stored macro.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Macro {
    pub name: TableName,
    pub is_table: bool,
    pub parameters: Vec<String>,
    /// The declared type of each parameter that has one.
    pub types: Vec<Option<String>>,
    pub definition: String,
}

pub(super) fn nested_schema(parts: &[String]) -> Error {
    error!(
        "{} is a nested schema, which duckstring does not support; use one directly in a database",
        join(parts, ".")
    )
}

/// Splits `db.schema."Table"` into its one to three parts.
pub fn parse_name(text: &str) -> Result<Vec<String>> {
    match split_names(text).as_deref() {
        Some([parts]) if parts.len() <= 3 => Ok(parts.clone()),
        Some([_]) => Err(error!(
            "'{text}' is not a name of at most three parts; a nested schema is not supported"
        )),
        _ => Err(error!(
            "'{text}' is not a name; write table, schema.table or database.schema.table, \
             with double quotes around a part that holds a dot, a comma or a quote"
        )),
    }
}

/// Splits a comma-separated list of dotted names.
pub(super) fn split_names(text: &str) -> Option<Vec<Vec<String>>> {
    let mut names = vec![Vec::new()];
    let mut rest = text;
    loop {
        let (part, after) = take_part(rest.trim_start())?;
        names.last_mut()?.push(part);
        let mut after = after.trim_start().chars();
        match after.next() {
            None => return Some(names),
            Some('.') => {}
            Some(',') => names.push(Vec::new()),
            Some(_) => return None,
        }
        rest = after.as_str();
    }
}

fn take_part(text: &str) -> Option<(String, &str)> {
    let mut part = String::new();
    let mut rest = text;
    if text.starts_with('"') {
        while let Some(opened) = rest.strip_prefix('"') {
            if rest.len() < text.len() {
                part.push('"');
            }
            let (inside, after) = opened.split_once('"')?;
            part.push_str(inside);
            rest = after;
        }
    } else {
        let (word, after) = text.split_at(text.find(['.', ',', '"']).unwrap_or(text.len()));
        part.push_str(word.trim_end());
        rest = after;
    }
    (!part.is_empty()).then_some((part, rest))
}

/// The (database, schema) pairs set by `USE` or `search_path`, in order. Never empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SearchPath(pub Vec<(String, String)>);

impl SearchPath {
    /// The path on which DuckDB binds the body of a view stored in `schema`.
    pub fn inside(&self, database: &str, schema: &str) -> Self {
        let own = [schema, DEFAULT_SCHEMA].map(|schema| (database.into(), schema.into()));
        let mut path = Vec::new();
        for place in own.into_iter().chain(self.0.iter().cloned()) {
            if !path.contains(&place) {
                path.push(place);
            }
        }
        Self(path)
    }

    /// The current database.
    pub fn database(&self) -> &str {
        self.0.first().map_or("", |(database, _)| database)
    }

    /// The path as DuckDB searches it: it ends with the current database's main schema.
    pub(super) fn searched(&self) -> Self {
        let mut path = self.0.clone();
        let last = (self.database().into(), DEFAULT_SCHEMA.into());
        if !path.contains(&last) {
            path.push(last);
        }
        Self(path)
    }

    /// Where to look for a name with these leading parts. `default_schema` is that of the first,
    /// if it is an attached database.
    pub(super) fn places(
        &self,
        qualifier: &[String],
        default_schema: Option<&str>,
    ) -> Vec<(String, String)> {
        let matching = |keep: &dyn Fn(&(String, String)) -> bool, otherwise: (&str, &str)| {
            let found: Vec<_> = self.0.iter().filter(|place| keep(place)).cloned().collect();
            if found.is_empty() {
                return vec![(otherwise.0.into(), otherwise.1.into())];
            }
            found
        };
        match (qualifier, default_schema) {
            ([], _) => self.0.clone(),
            ([database], Some(schema)) => matching(
                &|place| place.0.eq_ignore_ascii_case(database),
                (database, schema),
            ),
            ([schema], None) => matching(
                &|place| place.1.eq_ignore_ascii_case(schema),
                (self.database(), schema),
            ),
            ([database, schema], _) => vec![(database.clone(), schema.clone())],
            _ => Vec::new(),
        }
    }

    /// The value to give the `search_path` setting.
    pub(super) fn setting(&self) -> String {
        let entry = |(database, schema): &(String, String)| {
            format!("{}.{}", ident(database), ident(schema))
        };
        join(self.0.iter().map(entry), ",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_split_at_dots_outside_quotes() {
        assert_eq!(parse_name("a").unwrap(), ["a"]);
        assert_eq!(
            parse_name(r#" db . s."T.""x" "#).unwrap(),
            ["db", "s", "T.\"x"]
        );
        assert_eq!(parse_name("größe je kg").unwrap(), ["größe je kg"]);
        for bad in [
            "", "a.", ".a", "a,b", "a.b.c.d", "\"a", "a\"b\"", "\"\"", "\"a\"b",
        ] {
            assert!(parse_name(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn any_short_text_parses_or_fails_and_survives_quoting() {
        let alphabet = ['a', 'é', '"', '.', ',', ' '];
        for seed in 0..6_usize.pow(6) {
            let letter = |place| alphabet[seed / 6_usize.pow(place) % 6];
            let text: String = (0..6).map(letter).collect();
            if let Ok(parts) = parse_name(&text) {
                let quoted = join(parts.iter().map(|part| ident(part)), ".");
                assert_eq!(parse_name(&quoted).unwrap(), parts);
            }
            assert_eq!(parse_name(&ident(&text)).unwrap(), [text]);
        }
    }
}
