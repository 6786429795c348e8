//! What `trickle_explain` says of all that a view keeps, and of the estimates behind that.

use super::cost::{Costs, WORTH_ESTIMATING};
use super::definition::Definition;

use super::tables::state_tables;
use crate::error::Result;
use crate::ir::{Origin, Source, SourceId};
use crate::physical::Plan;
use crate::session::{Session, System};
use crate::source::{Observer, is_worth_mirroring};
use crate::sql::{TableName, labels, row_count};
use crate::store::{Level, SourceRecord, Trickle, hidden, stored_bytes};

const LAKE: &str = "a DuckLake table";
pub const PLACED: &str = "each refresh reads it whole, to see whether its rows moved";

fn size(session: &Session, rows: u64, tables: &[TableName]) -> Result<String> {
    Ok(match stored_bytes(session, &[tables.into()])?[0] {
        ..50_000 => row_count(rows),
        bytes => format!("{}, {:.1} MB", row_count(rows), bytes as f64 / 1e6),
    })
}

/// What a source that is no Trickle is, and what of it would be compared with a mirror.
fn kind_of(session: &Session, source: &Source) -> Result<(&'static str, Option<&'static str>)> {
    Ok(match (&source.origin, &source.table) {
        (Origin::Constant, _) => ("constant", None),
        (Origin::Clock, _) => ("the clock", None),
        (Origin::Files(_), _) => ("files", Some("new and changed files are")),
        (_, Some(table)) if session.is_native(&table.database)? => {
            ("a plain table", Some("changed blocks are"))
        }
        (_, Some(table))
            if !is_placed(source) && session.system_of(&table.database)? == System::DuckLake =>
        {
            (LAKE, None)
        }
        _ => ("not a Trickle", Some("all its rows are")),
    })
}

fn unkept(kind: &str) -> (String, Option<String>) {
    let note = "its changes are read from the lake's snapshots, and nothing is kept of it";
    (kind.into(), (kind == LAKE).then(|| note.into()))
}

/// [`describe`] for a view that does not exist yet, and whose sources are large or not.
pub fn foresee(observer: &Observer, at: usize, is_large: bool) -> Result<(String, Option<String>)> {
    let (plan, source) = (observer.plan, &observer.plan.symbols.sources[at]);
    let (kind, how) = match kind_of(observer.sources.session, source)? {
        (kind, Some(how)) => (kind, how),
        (kind, None) => return Ok(unkept(kind)),
    };
    let note = match is_large {
        _ if !is_worth_mirroring(plan, source) => "any change to it recomputes the view".into(),
        true => "it would be read in place, and mirrored only if its changes need that".into(),
        false => format!(
            "{how} compared with a mirror of {}",
            labels(&plan.columns_read(SourceId(at)))
        ),
    };
    Ok((kind.into(), Some(note)))
}

/// What the source `at` is, if not a Trickle, and how its change is found.
pub fn describe(observer: &Observer, at: usize) -> Result<(String, Option<String>)> {
    let (session, plan) = (observer.sources.session, observer.plan);
    let source = &plan.symbols.sources[at];
    let (kind, how) = match kind_of(session, source)? {
        (kind, Some(how)) => (kind, how),
        (kind, None) => return Ok(unkept(kind)),
    };
    let known = observer.known(at);
    let catalog = observer.sources.catalogs.of(observer.database)?;
    let mut mirrors = catalog.mirrors().iter();
    let mirror = mirrors.find(|it| known.is_some_and(|known| known.position_in(&it.id).is_some()));
    let note = match (known, mirror) {
        (Some(known), _) if known.level != Level::Mirror => {
            in_place(session, observer.database, known)?
        }
        _ if !is_worth_mirroring(plan, source) => "any change to it recomputes the view".into(),
        _ if is_placed(source) => format!("{how} compared with a mirror; {PLACED}"),
        (_, Some(mirror)) if mirror.is_whole(session)? => {
            let (names, size) = (
                labels(&mirror.columns),
                size(session, mirror.rows, &mirror.tables())?,
            );
            let rows = mirror
                .filters
                .as_ref()
                .map(|_| ", which has only the rows that its views can use");
            format!(
                "{how} compared with a mirror of {names} ({size}){}",
                rows.unwrap_or_default()
            )
        }
        _ => "the next refresh makes a mirror of it".into(),
    };
    Ok((kind.into(), Some(note)))
}

fn is_placed(source: &Source) -> bool {
    source.placement.matters(false)
}

fn in_place(session: &Session, database: &str, known: &SourceRecord) -> Result<String> {
    let (kept, new) = match (&known.ranges, &known.listing) {
        _ if known.level == Level::Nothing => {
            return Ok("nothing is kept of it, so each refresh recomputes the view".into());
        }
        (Some(ranges), _) => {
            let count = ranges.digests.len();
            (
                format!("a digest for each range of rows ({} bytes)", 16 * count),
                "rows",
            )
        }
        (_, Some(listing)) if session.exists(&hidden(database, &listing.table))? => {
            let table = hidden(database, &listing.table);
            (
                format!(
                    "a listing of its files ({})",
                    size(session, session.count(&table)?, &[table])?
                ),
                "files",
            )
        }
        _ => return Ok("keeps one digest of its rows; any change recomputes the view".into()),
    };
    let partials =
        (known.level == Level::Partials).then_some(", and a partial result for each part");
    Ok(format!(
        "keeps {kept}{}; new {new} are read in place",
        partials.unwrap_or_default()
    ))
}

/// The state and the estimates of a view that is large enough to have any.
pub fn summary(
    session: &Session,
    view: &Trickle,
    definition: &Definition,
    plan: &Plan,
) -> Result<Vec<String>> {
    let rows: u64 = view.sources().iter().map(|it| it.rows).sum();
    let is_lean = definition.is_rebuilt || !definition.stateless.is_empty();
    let Some(record) = view
        .view
        .as_ref()
        .filter(|_| is_lean || rows >= WORTH_ESTIMATING)
    else {
        return Ok(vec![]);
    };
    let mut lines = vec![match definition.is_rebuilt {
        true => "State: none, so a refresh runs the query as it is written".into(),
        false if !plan.has_state_tables() => {
            "State: none is needed beside the view's own table".into()
        }
        false => "State:".to_string(),
    }];
    for stage in plan.stages.iter().filter(|_| !definition.is_rebuilt) {
        let mut tables =
            Vec::from_iter(state_tables(view, stage).map(|it| hidden(&view.database, &it)));
        tables.retain(|it| view.stages().contains(it));
        if definition.stateless.contains(&stage.id.0) {
            lines.push(format!(
                "  Stage {}: none, as it is recomputed anyway",
                stage.id
            ));
        } else if tables.first().map_or(Ok(false), |it| session.exists(it))? {
            let size = size(session, session.count(&tables[0])?, &tables)?;
            lines.push(format!("  Stage {}: {size}", stage.id));
        }
    }
    let costs = Costs::of(record);
    lines.push(format!("Estimates, for sources of {}:", row_count(rows)));
    lines.extend(
        costs
            .described(plan, rows)
            .into_iter()
            .map(|it| format!("  {it}")),
    );
    Ok(lines)
}
