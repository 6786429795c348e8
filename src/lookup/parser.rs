//! DuckDB's parser, reached through its JSON functions.

use super::unless_refused;
use crate::error::Result;
use crate::frontend::Parser;
use crate::session::Session;
use crate::sql::{list, literal};

impl Parser for Session {
    fn serialize(&self, text: &str) -> Result<String> {
        let text = literal(text);
        let row = self.query_row(&sql!("SELECT CAST(json_serialize_sql({text}) AS VARCHAR)"))?;
        Ok(row.text(0).unwrap_or_default().into())
    }

    fn deserialize(&self, trees: &[String]) -> Result<Option<Vec<String>>> {
        let calls = trees
            .iter()
            .map(|tree| sql!("json_deserialize_sql({})", literal(tree)));
        let rows = unless_refused(self.probe_query(&format!("SELECT {}", list(calls))))?;
        Ok(rows.and_then(|rows| {
            (0..trees.len())
                .map(|at| Some(rows.first()?.text(at)?.into()))
                .collect()
        }))
    }
}
