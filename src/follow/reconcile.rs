//! When a follower with a cursor is compared with its source, and so loses the rows that left it.

use serde::{Deserialize, Serialize};

use crate::collection::Freshness;
use crate::error::Result;
use crate::session::{Session, Value};
use crate::sql::literal;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reconcile {
    Always,
    /// An INTERVAL as text.
    Every(String),
    Never,
}

impl Reconcile {
    pub fn parse(session: &Session, value: &Value) -> Result<Self> {
        let is_interval = |text: &str| -> Result<bool> {
            let valid = format!(
                "SELECT TRY_CAST({} AS INTERVAL) BETWEEN INTERVAL '0 days' AND INTERVAL '10000 years'",
                literal(text)
            );
            let is_number = text.trim().parse::<f64>().is_ok();
            Ok(!is_number && session.query_row(&valid)?.is_true(0))
        };
        Ok(match value {
            Value::Bool(true) => Self::Always,
            Value::Bool(false) => Self::Never,
            Value::Text(text) if text.eq_ignore_ascii_case("true") => Self::Always,
            Value::Text(text) if text.eq_ignore_ascii_case("false") => Self::Never,
            Value::Text(text) if is_interval(text)? => Self::Every(text.clone()),
            _ => {
                bail!("reconcile must be true, false or an interval like '1 hour', not below zero")
            }
        })
    }

    /// Whether the run at `f` compares, given the `last` that did. A replay does as its run did.
    pub(super) fn is_due(
        &self,
        session: &Session,
        last: Option<Freshness>,
        f: Freshness,
    ) -> Result<bool> {
        Ok(match (self, last) {
            (Self::Never, _) => false,
            (Self::Every(interval), Some(last)) if last != f => {
                let (last, interval, f) = (last.sql(), literal(interval), f.sql());
                let is_due = format!("SELECT {last} + CAST({interval} AS INTERVAL) <= {f}");
                session.query_row(&is_due)?.is_true(0)
            }
            _ => true,
        })
    }
}
