//! `trickle_tables`.

use super::options::NAME;
use super::target;
use crate::error::Result;
use crate::session::Parameters;
use crate::session::{Arguments, Row, Session, TableFunction, Type, Value, parse_name};
use crate::store::{Catalog, Report, Strategy, Trickle};
use crate::view::{freeze_of, rebuild_ms, staleness};

/// `refresh_ms` is the median of this many runs.
const RECENT_RUNS: usize = 5;

const COLUMNS: Parameters = &[
    ("database", Type::Text),
    ("schema", Type::Text),
    ("name", Type::Text),
    ("mode", Type::Text),
    ("pk", Type::TextList),
    ("rows", Type::Int),
    ("f", Type::Timestamp),
    ("floor_f", Type::Timestamp),
    ("stale", Type::Bool),
    ("sources", Type::TextList),
    ("definition", Type::Text),
    ("follows", Type::Text),
    ("erased_f", Type::Timestamp),
    ("edited_f", Type::Timestamp),
    ("token", Type::Text),
    ("changelog", Type::Bool),
    ("bytes", Type::Int),
    ("state_bytes", Type::Int),
    ("log_bytes", Type::Int),
    ("refresh_ms", Type::Double),
    ("rebuild_ms", Type::Double),
    ("last_error", Type::Text),
    ("freeze_condition", Type::Text),
    ("expire_condition", Type::Text),
];

pub fn function() -> TableFunction {
    let options = [
        NAME,
        &[("check_stale", Type::Bool), ("check_size", Type::Bool)],
    ];
    TableFunction::rows("trickle_tables", &[], &options, COLUMNS, run)
}

/// What takes a statement to find out about a Trickle.
struct Costs {
    sizes: Option<[u64; 3]>,
    runs: Vec<Report>,
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let (name, is_sized) = (
        arguments.text("name")?,
        arguments.bool("check_size")? != Some(false),
    );
    let (mut trickles, mut costs) = (vec![], vec![]);
    session.read(|| {
        for (catalog, live) in name.map_or_else(|| target::all(session), |it| named(session, it))? {
            let only = live.first().filter(|_| live.len() == 1).map(|it| &*it.id);
            let mut runs = catalog.runs_by_strategy(session, only, RECENT_RUNS)?;
            let sized = if is_sized { &live[..] } else { &[] };
            let mut sizes = catalog.sizes(session, sized)?.into_iter();
            for trickle in live {
                costs.push(Costs {
                    sizes: sizes.next(),
                    runs: runs.remove(&trickle.id).unwrap_or_default(),
                });
                trickles.push(trickle);
            }
        }
        Ok(())
    })?;
    let mut stale = match arguments.bool("check_stale")? {
        Some(false) => vec![],
        _ => staleness(session, &trickles),
    }
    .into_iter();
    Ok(trickles
        .iter()
        .zip(costs)
        .map(|(it, costs)| row(it, stale.next(), costs))
        .collect())
}

fn named(session: &Session, name: &str) -> Result<Vec<(Catalog, Vec<Trickle>)>> {
    let Some((table, _)) = session.find(&parse_name(name)?)? else {
        return Ok(vec![]);
    };
    let catalog = Catalog::load(session, &table.database)?;
    let live = Vec::from_iter(catalog.get_live(session, &table)?.cloned());
    Ok(vec![(catalog, live)])
}

/// The usual time of the latest runs that took in a change, or else of those that found none.
fn refresh_ms(runs: &[Report]) -> Option<f64> {
    let median = |wanted: &[Strategy]| {
        let recent = runs
            .iter()
            .rev()
            .filter(|run| wanted.contains(&run.strategy));
        let mut times = Vec::from_iter(recent.take(RECENT_RUNS).map(|run| run.elapsed));
        times.sort();
        Some(times.get(times.len() / 2)?.as_micros() as f64 / 1e3)
    };
    median(&[Strategy::Incremental, Strategy::Partial, Strategy::Full])
        .or(median(&[Strategy::Skipped]))
}

fn row(trickle: &Trickle, stale: Option<bool>, Costs { sizes, runs }: Costs) -> Row {
    let view = trickle.view.as_ref();
    let sources = trickle.sources().iter().filter(|it| it.clock.is_none());
    let size = |at: usize| sizes.map(|it| it[at]).into();
    let failed = runs.last().filter(|run| run.strategy == Strategy::Failed);
    Row(vec![
        trickle.database.as_str().into(),
        trickle.schema.as_str().into(),
        trickle.name.as_str().into(),
        trickle.mode.as_str().into(),
        Value::List(trickle.key.iter().cloned().map(Value::Text).collect()),
        trickle.rows.into(),
        trickle.latest_f().into(),
        trickle.floor_f.into(),
        stale.into(),
        Value::List(sources.map(|source| source.label.as_str().into()).collect()),
        view.map(|view| view.definition.as_str()).into(),
        trickle.follows.as_ref().map(|it| it.source.as_str()).into(),
        trickle.erasure.map(|it| it.f).into(),
        trickle.edits.last().copied().into(),
        serde_json::json!(trickle.position()).to_string().into(),
        (!trickle.is_unlogged).into(),
        size(0),
        size(1),
        size(2),
        refresh_ms(&runs).map(Value::Double).into(),
        rebuild_ms(trickle).map(Value::Double).into(),
        failed.and_then(|run| run.reason.clone()).into(),
        freeze_of(trickle).into(),
        trickle
            .expiry
            .as_ref()
            .map(|it| it.condition.as_str())
            .into(),
    ])
}
