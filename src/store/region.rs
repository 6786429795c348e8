//! Where a condition of `freeze` or `expire` held at one moment.

use serde::{Deserialize, Serialize};

use crate::error::{Result, unless_refused};
use crate::session::Session;
use crate::sql::{Condition, all};

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    /// With values in place of the clock and of subqueries.
    pub condition: Condition,
    /// A digest of all of it but its bounds.
    pub shape: String,
    pub bounds: Vec<Bound>,
}

/// A value below or above which a condition holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    /// SQL for it, in the type that it is compared in.
    pub value: String,
    pub is_upper: bool,
}

impl Region {
    /// Whether it is sure to have every row that `earlier` has. `is_collated` says that a column
    /// may order text in another way than the bounds alone do.
    pub fn covers(&self, session: &Session, earlier: &Self, is_collated: bool) -> Result<bool> {
        if self.condition == earlier.condition {
            return Ok(true);
        } else if self.shape != earlier.shape {
            return Ok(false);
        }
        let has_grown = self.bounds.iter().zip(&earlier.bounds).map(|(now, then)| {
            let (how, now, then) = (
                if now.is_upper { "<=" } else { ">=" },
                &now.value,
                &then.value,
            );
            sql!(
                "{then} IS NULL OR ({then} {how} {now} AND typeof({then}) = typeof({now}) \
                 AND NOT ({is_collated} AND contains(typeof({now}), 'VARCHAR')))"
            )
        });
        let rows = unless_refused(session.probe_query(&format!("SELECT {}", all(has_grown))))?;
        Ok(rows.iter().flatten().any(|row| row.bool(0) == Some(true)))
    }
}
