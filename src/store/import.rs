//! What `EXPORT DATABASE` and `IMPORT DATABASE` may have done to a Trickle's values.
//!
//! A table is compared with its checksum. Logs and stages have none, so they are trusted only if
//! they hold no value that could be what is left of another.

use super::fields::Invalidated;
use super::names::hidden;
use super::{Health, Mode, Trickle};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, TableName, any, fill};

/// Types that CSV or Parquet rounds or respells; the last three only inside a nested type.
const INEXACT: [&str; 9] = [
    "BIGNUM",
    "GEOMETRY",
    "INTERVAL",
    "TIME WITH TIME ZONE",
    "UNION",
    "VARIANT",
    "ENUM",
    "JSON",
    "VARCHAR",
];

#[derive(Clone, Copy, Default)]
pub(super) struct Damage {
    doubt: Option<Invalidated>,
    is_log_in_doubt: bool,
}

impl Damage {
    pub fn apply(self, trickle: &mut Trickle) {
        trickle.doubt = trickle.doubt.or(self.doubt);
        if self.is_log_in_doubt {
            let reason = "an export may have changed values in its changelog";
            trickle.progress.bar(trickle.progress.sequence, reason);
        }
    }
}

impl Trickle {
    pub fn trust_state(&mut self) {
        self.doubt = None;
    }

    /// Has a view's next run build its stages afresh.
    pub fn doubt_state_after_erasure(&mut self) {
        self.doubt = self.doubt.or(Some(Invalidated::Erased));
    }

    /// Why a view's stages cannot be built on, if its record says that they cannot.
    pub fn why_state_is_in_doubt(&self) -> Option<String> {
        match self.doubt? {
            Invalidated::Rows => None,
            Invalidated::State => Some("an export may have changed values in its state".into()),
            Invalidated::Erased => Some("rows were erased upstream of it".into()),
Invalidated::Region => Some("its frozen region may have shrunk, which a condition like column < value rules out while the value rises".into()),
Invalidated::Thawed => Some("it was thawed".into()),
        }
    }
}

/// Leaves the signs by which a later import is noticed and judged.
pub(super) fn seal(session: &Session, database: &str) -> Result<()> {
    let [catalog, runs] = ["catalog", "runs"].map(|name| hidden(database, name).to_string());
    let values = [("catalog", &*catalog), ("runs", &*runs)];
    let seal = fill(include_str!("../../sql/seal.sql"), &values);
    session.execute(seal).map(drop)
}

pub(super) fn assess(session: &Session, trickle: &Trickle) -> Result<Damage> {
    let mut damage = Damage::default();
    if trickle.check(session)? != Health::Intact {
        return Ok(damage);
    } else if trickle.check_contents(session)? != Health::Intact {
        damage.doubt = Some(Invalidated::Rows);
        return Ok(damage);
    }
    let runs = hidden(&trickle.database, "runs");
    let kept = session.query_row(&sql!(
        "SELECT min(run) = '', hex(min(witness)) = '00FF' \
         FROM {runs} WHERE serial = 0"
    ))?;
    let kept = [0, 1].map(|at| kept.is_true(at));
    let is_in_doubt = |table: &TableName| -> Result<bool> {
        let Some(shape) = session.shape(table)? else {
            return Ok(false);
        };
        let signs = shape.columns.iter().filter_map(|c| sign_of_loss(c, kept));
        session.has_rows(table.rows().filter(any(signs)))
    };
    damage.is_log_in_doubt = trickle.mode == Mode::Merge && is_in_doubt(&trickle.log())?;
    for table in trickle.stages().into_iter().chain([trickle.surplus()]) {
        if is_in_doubt(&table)? {
            damage.doubt = Some(Invalidated::State);
        }
    }
    Ok(damage)
}

/// A condition that holds for each value that may have been another before the export.
fn sign_of_loss(column: &Column, [keeps_empty_text, keeps_bytes]: [bool; 2]) -> Option<String> {
    let (name, ty) = (column.quoted(), &column.ty);
    if !keeps_bytes && ty.contains("BLOB") {
        Some("true".into())
    } else if !column.is_nested() && (column.is_text() || ty == "BLOB" || ty.starts_with("ENUM")) {
        (!keeps_empty_text).then(|| format!("{name} IS NULL"))
    } else {
        let is_inexact = INEXACT.iter().any(|inexact| ty.contains(inexact));
        is_inexact.then(|| format!("{name} IS NOT NULL"))
    }
}
