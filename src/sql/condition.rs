//! A condition whose columns can be spelt in another way. Its JSON is part of the stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ident;

/// Displays as SQL on columns of those names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// The SQL before, between and after the columns.
    text: Vec<String>,
    columns: Vec<String>,
}

impl Condition {
    /// What stands for a column in the text that [`Self::parse`] takes. No SQL has a NUL.
    pub fn marker(column: &str) -> String {
        format!("\0{column}\0")
    }

    pub fn parse(marked: &str) -> Self {
        let pieces = || marked.split('\0').map(String::from);
        Self {
            text: pieces().step_by(2).collect(),
            columns: pieces().skip(1).step_by(2).collect(),
        }
    }

    pub fn text(&self) -> &[String] {
        &self.text
    }

    /// One for each place where a column stands.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn spelt(&self, spell: impl Fn(&str) -> String) -> String {
        let rest = self.columns.iter().zip(&self.text[1..]);
        rest.fold(self.text[0].clone(), |sql, (column, after)| {
            sql + &spell(column) + after
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelt(ident))
    }
}
