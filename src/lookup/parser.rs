//! DuckDB's parser, reached through its JSON functions.

use xxhash_rust::xxh3::xxh3_128;

use crate::cache::Cache;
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
        // A query is compiled more than once in its first run, and long ones repeat themselves.
        static PRINTED: Cache<u128, String> = Cache::new(16_384);
        let key = |tree: &String| xxh3_128(tree.as_bytes());
        let mut printed = Vec::from_iter(trees.iter().map(|it| PRINTED.get(&key(it))));
        let new = Vec::from_iter((0..trees.len()).filter(|at| printed[*at].is_none()));
        if !new.is_empty() {
            let call = |at: &usize| sql!("json_deserialize_sql({})", literal(&trees[*at]));
            let select = format!("SELECT {}", list(new.iter().map(call)));
            let rows = unless_refused(self.probe_query(&select))?.unwrap_or_default();
            for (at, text) in new.into_iter().zip(rows.iter().flat_map(|row| &row.0)) {
                printed[at] = text.as_text().map(Into::into);
                printed[at]
                    .iter()
                    .for_each(|it| PRINTED.insert(key(&trees[at]), it.clone()));
            }
        }
        Ok(printed.into_iter().collect())
    }
}
