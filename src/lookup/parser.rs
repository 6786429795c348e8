//! DuckDB's parser, reached through its JSON functions.

use crate::error::{Result, unless_refused};
use crate::frontend::Parser;
use crate::session::Session;
use crate::sql::{list, literal};

impl Parser for Session {
    fn serialize(&self, text: &str) -> Result<String> {
        let text = literal(text);
        let row = self.query_row(&sql!("SELECT CAST(json_serialize_sql({text}) AS VARCHAR)"))?;
        Ok(row.str(0).into())
    }

    fn deserialize(&self, trees: &[String]) -> Result<Option<Vec<String>>> {
        let call = |tree: &String| sql!("json_deserialize_sql({})", literal(tree));
        let select = format!("SELECT {}", list(trees.iter().map(call)));
        let row = unless_refused(self.probe_query(&select))?.and_then(|mut rows| rows.pop());
        Ok(row.and_then(|row| row.0.iter().map(|it| Some(it.as_text()?.into())).collect()))
    }
}
