//! Questions about a view that change nothing: is it stale, and does it equal a recompute.

use std::collections::HashMap;

use super::choice::Situation;
use super::compile::{Compiled, compiled};
use super::cost::Costs;
use super::definition::Definition;
use crate::collection::Executor;
use crate::error::Result;
use crate::session::Session;
use crate::source::{Access, Observer, Sources};
use crate::sql::{Column, Join, Query, TableName, all, clause, row_count, zset};
use crate::store::{Level, Mode, Trickle};

/// For each, whether `trickle_refresh` would find work for it or for a view upstream. A view that
/// can no longer run is stale too. Call it outside a transaction, which such a view would abort.
pub fn staleness(session: &Session, trickles: &[Trickle]) -> Vec<bool> {
    let mut stale = vec![];
    while stale.len() < trickles.len() {
        let rest = &trickles[stale.len()..];
        let outcome = session.read(|| {
            let (sources, mut known) = (Sources::new(session), HashMap::new());
            let views = Vec::from_iter(rest.iter().filter(|it| it.view.is_some()));
            if stale.is_empty() {
                sources.catalogs.examine(&views)?;
            }
            for trickle in rest {
                stale.push(is_stale_upstream(&sources, trickle, &mut known)?);
            }
            Ok(())
        });
        if outcome.is_err() && stale.len() < trickles.len() {
            stale.push(trickles[stale.len()].view.is_some());
        }
    }
    stale
}

fn is_stale_upstream(
    sources: &Sources,
    view: &Trickle,
    known: &mut HashMap<TableName, bool>,
) -> Result<bool> {
    if view.view.is_none() {
        return Ok(false);
    } else if let Some(is_stale) = known.get(&view.table()) {
        return Ok(*is_stale);
    }
    // It stands for the answer within a cycle.
    known.insert(view.table(), false);
    let definition = Definition::of(view)?;
    let compiled = compiled(&sources.catalogs, &definition)?;
    let mut is_stale = match lag(sources, view, &definition, &compiled)? {
        Lag::Unknown if excuse(view, &definition, &compiled).is_none() => {
            differing_rows(sources.session, view, &compiled)? > 0
        }
        lag => matches!(lag, Lag::Unknown | Lag::Stale),
    };
    let had = sources.catalogs.recorded_sources(view)?;
    for table in compiled.plan.source_tables().chain(&had) {
        if !is_stale && let Some(source) = sources.catalogs.intact(table)? {
            is_stale = is_stale_upstream(sources, &source, known)?;
        }
    }
    known.insert(view.table(), is_stale);
    Ok(is_stale)
}

#[derive(PartialEq)]
enum Lag {
    None,
    TimeOfDay,
    /// Nothing is kept of some source, so only a recompute can tell.
    Unknown,
    Stale,
}

/// How far its own sources or definition have moved on since its last run.
fn lag(
    sources: &Sources,
    view: &Trickle,
    definition: &Definition,
    compiled: &Compiled,
) -> Result<Lag> {
    let observer = Observer {
        sources,
        plan: &compiled.plan,
        database: &view.database,
        view: Some(view),
        access: Access::default(),
    };
    let observed = observer.observe(|_, known| known.map_or(Level::Mirror, |it| it.level))?;
    let now = Situation::new(
        &sources.catalogs,
        definition,
        compiled,
        Some(view),
        observed,
        Default::default(),
    )?;
    Ok(match now.observed.is_idle() {
        _ if now.observed.has_news() || now.why_state_is_void()?.is_some() => Lag::Stale,
        _ if now.observed.is_in_doubt() => Lag::Unknown,
        true => Lag::None,
        false => Lag::TimeOfDay,
    })
}

/// The verdict on a view whose table matches its history.
pub fn against_recompute(session: &Session, view: &Trickle) -> Result<(bool, String)> {
    let (sources, definition) = (Sources::new(session), Definition::of(view)?);
    let compiled = compiled(&sources.catalogs, &definition)?;
    let lag = lag(&sources, view, &definition, &compiled)?;
    let excuse = match lag {
        Lag::Stale => Some("it is stale"),
        Lag::TimeOfDay => Some("its query reads the clock, which has moved"),
        _ => excuse(view, &definition, &compiled),
    };
    let Some(excuse) = excuse else {
        return Ok(match differing_rows(session, view, &compiled)? {
            0 if view.frozen.is_some() => (
                true,
                "the table matches its history, and its unfrozen rows a recompute".into(),
            ),
            0 => (true, "the table matches its history and a recompute".into()),
            rows if lag == Lag::Unknown => (
                true,
                format!(
                    "the table matches its history; it is stale by {}",
                    row_count(rows)
                ),
            ),
            rows => (false, format!("{rows} rows differ from a recompute")),
        });
    };
    let detail = format!("{excuse}, so it was not compared with a recompute");
    Ok((true, format!("the table matches its history; {detail}")))
}

/// Why a view need not equal a recompute, even if no source has changed.
fn excuse(view: &Trickle, definition: &Definition, compiled: &Compiled) -> Option<&'static str> {
    if compiled.plan.is_volatile() {
        Some("its query is not deterministic")
    } else if view.mode == Mode::Append && !definition.options.fail_on_conflict {
        Some("it drops conflicting changes")
    } else if view.mode == Mode::Append && view.expiries.has_lost_rows {
        Some("it keeps rows that have expired from its sources")
    } else {
        None
    }
}

fn differing_rows(session: &Session, view: &Trickle, compiled: &Compiled) -> Result<u64> {
    let [recomputed, stored] =
        [Query::text(&compiled.whole), view.state()].map(|it| view.unfrozen(&it));
    let rows = recomputed.minus(&stored, &view.columns);
    let difference = session.scratch(&rows)?;
    session.count(beyond_rounding(&view.columns, &difference))
}

/// The rows of a difference that are left once those that differ only by the rounding of
/// floats have been paired off. DuckDB's own sums vary that much from run to run.
fn beyond_rounding(columns: &[Column], difference: &Query) -> Query {
    let (floats, exact): (Vec<Column>, Vec<Column>) =
        columns.iter().cloned().partition(Column::is_float);
    let rounded = |c: &Column| format!("TRY_CAST({} AS FLOAT)", c.quoted());
    let order = clause("ORDER BY", &Vec::from_iter(floats.iter().map(rounded)));
    let partition = clause("PARTITION BY", &zset::identity(&exact));
    let side = |rows: &Query| {
        let number = sql!("*, row_number() OVER ({partition} {order}) AS _duckstring_n");
        rows.expanded(columns).select(number)
    };
    let close = floats.iter().map(|column| {
        let tolerance = if column.ty == "FLOAT" { "1e-6" } else { "1e-9" };
        let a = format!("t.{}", column.quoted());
        let b = format!("d.{}", column.quoted());
        sql!(
            "{a} IS NOT DISTINCT FROM {b} OR (isfinite({a} - {b}) \
             AND abs({a} - {b}) <= {tolerance} * \
             greatest(abs({a}), abs({b}), 1e-3))"
        )
    });
    let (same, close) = (zset::same_row(&exact, "t", "d"), all(close));
    let on = format!("t._duckstring_n = d._duckstring_n AND {same}");
    let pairs = side(difference).against(Join::Full, &side(&difference.negated(columns)), on);
    let is_apart =
        format!("t._duckstring_n IS NULL OR d._duckstring_n IS NULL OR ({close}) IS NOT TRUE");
    pairs.filter(is_apart).select(1)
}

/// About how many milliseconds a rebuild of a view takes.
pub fn rebuild_ms(view: &Trickle) -> Option<f64> {
    let rows = view.sources().iter().map(|it| it.rows).sum();
    let ms = Costs::of(view.view.as_ref()?).rebuild(rows);
    (ms > 0.0).then_some((ms * 1e3).round() / 1e3)
}

pub fn freeze_of(view: &Trickle) -> Option<String> {
    Definition::of(view).ok()?.options.freeze
}
