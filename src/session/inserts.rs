//! Steers round a fault of DuckDB 1.5: once a transaction has inserted no rows into a table, a
//! parallel insert into that table reports its rows and loses them.

use super::call::Session;
use crate::error::Result;
use crate::ffi::version;

const INSERT: &str = "INSERT INTO ";

impl Session {
    /// Runs a statement, and returns the number of rows that it changed.
    pub(super) fn count_changes(&self, sql: &str) -> Result<u64> {
        let plainly = || Ok(self.run(sql)?.rows_changed()?.unwrap_or(0));
        let Some(table) = filled_table(sql).filter(|_| version().starts_with("v1.")) else {
            return plainly();
        };
        let was_left_empty = self.transaction.borrow_mut().left_empty.remove(&table);
        // An insert that returns rows runs on one thread.
        let rows = match was_left_empty && sql.starts_with(INSERT) {
            true => self.run(&format!("{sql} RETURNING true"))?.count_rows()?,
            false => plainly()?,
        };
        if rows == 0 {
            self.transaction.borrow_mut().left_empty.insert(table);
        }
        Ok(rows)
    }

    /// Runs `CREATE <modifier> TABLE`, and returns the table's number of rows.
    pub(super) fn count_created(&self, modifier: &str, table: &str, select: &str) -> Result<u64> {
        let created = self.run(&format!("CREATE {modifier} TABLE {table} AS {select}"))?;
        // DuckDB runs a PIVOT as several statements, and the count of the last is lost.
        let rows = match created.rows_changed()? {
            Some(rows) => rows,
            None => {
                (self.query_row(&format!("SELECT system.main.count(*) FROM {table}"))?).count(0)
            }
        };
        if rows == 0 {
            let left_empty = &mut self.transaction.borrow_mut().left_empty;
            left_empty.insert(table.to_ascii_lowercase());
        }
        Ok(rows)
    }
}

/// The name, in lower case, of the table that one of our statements puts rows in.
fn filled_table(sql: &str) -> Option<String> {
    let starts = [INSERT, "CREATE TABLE ", "CREATE OR REPLACE TABLE "];
    let rest = starts.iter().find_map(|start| sql.strip_prefix(start))?;
    let mut is_quoted = false;
    let end = rest.find(|c| {
        is_quoted ^= c == '"';
        c == ' ' && !is_quoted
    })?;
    Some(rest[..end].to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::filled_table;

    #[test]
    fn a_name_may_hold_spaces_and_quotes() {
        let name = r#""a b"."say ""hi"" now""#;
        for start in ["INSERT INTO", "CREATE OR REPLACE TABLE"] {
            let found = filled_table(&format!("{start} {name} AS FROM t"));
            assert_eq!(found.as_deref(), Some(name));
        }
        assert_eq!(filled_table("DELETE FROM t WHERE true"), None);
    }
}
