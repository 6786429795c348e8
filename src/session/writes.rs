//! Counts the rows that statements write, and steers round two faults of DuckDB 1.5.
//!
//! - Once a transaction has inserted no rows into a table, a parallel insert into that table
//!   reports its rows and loses them.
//! - A transaction that deletes from a table and then alters its columns cannot commit.

use super::call::Session;
use crate::error::Result;
use crate::ffi::version;
use crate::sql::TableName;

const INSERT: &str = "INSERT INTO ";
const DELETE: &str = "DELETE FROM ";

impl Session {
    /// Runs a statement, and returns the number of rows that it changed.
    pub(super) fn count_changes(&self, sql: &str) -> Result<u64> {
        let plainly = || Ok(self.run(sql)?.rows_changed()?.unwrap_or(0));
        let Some(table) = written_table(sql).filter(|_| version().starts_with("v1.")) else {
            return plainly();
        };
        if sql.starts_with(DELETE) {
            let rows = plainly()?;
            let deleted_from = &mut self.transaction.borrow_mut().deleted_from;
            deleted_from.extend((rows > 0).then_some(table));
            return Ok(rows);
        }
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

    /// Whether this transaction can still add a column to `table`.
    pub fn can_alter(&self, table: &TableName) -> bool {
        let name = table.to_string().to_ascii_lowercase();
        !self.transaction.borrow().deleted_from.contains(&name)
    }

    /// Runs `CREATE <modifier> TABLE`, and returns the table's number of rows.
    pub(super) fn count_created(&self, modifier: &str, table: &str, select: &str) -> Result<u64> {
        let created = self.run(&format!("CREATE {modifier} TABLE {table} AS {select}"))?;
        // DuckDB runs a PIVOT as several statements, and the count of the last is lost.
        let rows = match created.rows_changed()? {
            Some(rows) => rows,
            None => self.count(table)?,
        };
        let (mut transaction, table) = (self.transaction.borrow_mut(), table.to_ascii_lowercase());
        transaction.deleted_from.remove(&table);
        transaction.left_empty.extend((rows == 0).then_some(table));
        Ok(rows)
    }
}

/// The name, in lower case, of the table that one of our statements writes.
fn written_table(sql: &str) -> Option<String> {
    let starts = [INSERT, DELETE, "CREATE TABLE ", "CREATE OR REPLACE TABLE "];
    let rest = starts.iter().find_map(|start| sql.strip_prefix(start))?;
    let mut is_quoted = false;
    let end = rest.find(|c| {
        is_quoted ^= c == '"';
        c == ' ' && !is_quoted
    });
    Some(rest[..end.unwrap_or(rest.len())].to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::written_table;

    #[test]
    fn a_name_may_hold_spaces_and_quotes() {
        let name = r#""a b"."say ""hi"" now""#;
        for start in ["INSERT INTO", "CREATE OR REPLACE TABLE"] {
            let found = written_table(&format!("{start} {name} AS FROM t"));
            assert_eq!(found.as_deref(), Some(name));
        }
        assert_eq!(written_table("DELETE FROM T").as_deref(), Some("t"));
        assert_eq!(written_table("DROP TABLE t"), None);
    }
}
