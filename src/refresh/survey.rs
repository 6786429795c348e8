//! What has happened to a view's sources since it last ran.

use super::catalogs::Catalogs;
use super::definition::{State, digest};
use crate::delta::SourceDelta;
use crate::error::Result;
use crate::query::Plan;
use crate::session::Session;
use crate::store::{Changes, Health, SourceRecord, Trickle};

pub enum Status {
    Unchanged,
    Changed {
        delta: SourceDelta,
        rows_touched: u64,
        rows: u64,
    },
    /// It changed, and nothing says how.
    Replaced(String),
    /// Its history no longer reaches back to the view.
    Severed(String),
}

/// A plan's sources as they stand, in the plan's order.
#[derive(Default)]
pub struct Survey {
    pub statuses: Vec<Status>,
    pub records: Vec<SourceRecord>,
    pub fingerprints: Vec<String>,
}

impl Survey {
    pub fn is_idle(&self) -> bool {
        self.statuses
            .iter()
            .all(|status| matches!(status, Status::Unchanged))
    }

    pub fn why_severed(&self) -> Option<&String> {
        self.statuses.iter().find_map(|status| match status {
            Status::Severed(reason) => Some(reason),
            _ => None,
        })
    }
}

impl Catalogs<'_> {
    /// `view` is the record of the last run, in `database`, if there was one.
    pub fn survey(&self, plan: &Plan, database: &str, view: Option<&Trickle>) -> Result<Survey> {
        let read = view
            .and_then(|view| view.view.as_ref())
            .map_or(&[][..], |record| &record.sources);
        let seen = view
            .map(State::of)
            .transpose()?
            .map(|(_, state)| state.fingerprints)
            .unwrap_or_default();
        let mut survey = Survey::default();
        for source in &plan.graph.sources {
            let known = source
                .table
                .as_ref()
                .map(|table| self.live(table))
                .transpose()?
                .flatten();
            let mut record = SourceRecord {
                id: known.as_ref().map(|(trickle, _)| trickle.id.clone()),
                database: source
                    .table
                    .as_ref()
                    .map(|table| table.database.clone())
                    .filter(|own| !own.eq_ignore_ascii_case(database)),
                label: source.label.clone(),
                position: None,
            };
            // Attached under other names, two files can make two sources one, or one two.
            let is_namesake = |label: &str| label.eq_ignore_ascii_case(&source.label);
            let mut before: Vec<_> = read.iter().filter(|it| is_namesake(&it.label)).collect();
            let now = plan
                .graph
                .sources
                .iter()
                .filter(|it| is_namesake(&it.label));
            let is_regrouped = source.table.is_some() && before.len() != now.count();
            if is_regrouped || before.len() > 1 {
                before.retain(|it| !is_regrouped && it.database == record.database);
            }
            let status = if let Some((trickle, Health::Intact)) = &known {
                record.position = Some(trickle.position());
                trickle_status(self.session, trickle, &before)?
            } else {
                let name = match (&source.table, &record.database) {
                    (None, _) => source.relation.clone(),
                    (Some(table), None) => format!("{}.{}", table.schema, table.name),
                    (Some(table), Some(_)) => table.to_string(),
                };
                let fingerprint = format!("{}:{}", digest(&name), self.fingerprint(source)?);
                let status = match known {
                    _ if !is_regrouped && seen.contains(&fingerprint) => Status::Unchanged,
                    Some((_, Health::Altered(how))) => {
                        Status::Severed(format!("source {}: {how}", source.label))
                    }
                    _ => {
                        Status::Replaced(format!("{} changed, and is not a Trickle", source.label))
                    }
                };
                survey.fingerprints.push(fingerprint);
                status
            };
            survey.statuses.push(status);
            survey.records.push(record);
        }
        Ok(survey)
    }
}

/// `read` holds what the view last read under this source's name.
fn trickle_status(session: &Session, trickle: &Trickle, read: &[&SourceRecord]) -> Result<Status> {
    let Some(position) = read
        .iter()
        .filter_map(|source| source.position.as_ref())
        .find(|position| position.id == trickle.id)
    else {
        let reason = format!(
            "source {} was built afresh, or is another table now",
            trickle.name
        );
        return Ok(Status::Severed(reason));
    };
    Ok(match trickle.changes_since(session, position)? {
        Changes::None => Status::Unchanged,
        Changes::Unreadable(why) => Status::Severed(format!("source {}: {why}", trickle.name)),
        Changes::Delta {
            relation,
            consolidated,
            inserts_only,
            rows_touched,
            rows_before,
        } => Status::Changed {
            delta: SourceDelta {
                relation,
                inserts_only,
                consolidated,
            },
            rows_touched,
            rows: rows_before.max(trickle.rows),
        },
    })
}
