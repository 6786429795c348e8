//! The random token of each write, which tells a Trickle's history from that of any copy.
//!
//! The record holds the recent ones, so a reader that keeps up costs no statement.

use super::Trickle;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{TableName, list};

/// How many tokens stay in the record when the catalog is compacted.
const RECENT: usize = 32;

impl Trickle {
    pub(super) fn token_table(&self) -> TableName {
        self.hidden("tokens")
    }

    /// The token of the write `sequence`; 0 for one made in format 1.
    pub(super) fn token_at(&self, session: &Session, sequence: u64) -> Result<u64> {
        if let Some(token) = self.progress.tokens.get(&sequence) {
            return Ok(*token);
        }
        let table = self.token_table();
        if !session.exists(&table)? {
            return Ok(0);
        }
        let sql = sql!("SELECT max(token) FROM {table} WHERE sequence = {sequence}");
        Ok(session.query_row(&sql)?.count(0))
    }

    /// Moves the older tokens to their table, and forgets those that no reader can start from.
    pub(super) fn archive_tokens(&mut self, session: &Session) -> Result<()> {
        let (table, earliest) = (self.token_table(), self.progress.earliest());
        let tokens = &mut self.progress.tokens;
        *tokens = tokens.split_off(&earliest);
        if tokens.len() < 2 * RECENT {
            return Ok(());
        }
        let older = (RECENT..tokens.len()).filter_map(|_| tokens.pop_first());
        let rows = list(older.map(|(sequence, token)| format!("({sequence}, {token})")));
        session.execute(format!(
            "CREATE TABLE IF NOT EXISTS {table} (sequence BIGINT, token BIGINT); \
             DELETE FROM {table} WHERE sequence < {earliest}; INSERT INTO {table} VALUES {rows}"
        ))?;
        Ok(())
    }
}
