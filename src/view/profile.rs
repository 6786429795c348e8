//! Where the time of a view's or follower's last runs went.

use crate::collection::Freshness;
use crate::error::Result;
use crate::session::Lap;
use crate::store::{Catalogs, Strategy, Trickle};

/// Stands for the call that ran in `database` at `f`.
pub fn commit_key(database: &str, f: Freshness) -> String {
    format!("{} {}", database.to_lowercase(), f.0)
}

/// The last run, and before it the last that did any work.
pub fn profile(catalogs: &Catalogs, trickle: &Trickle) -> Result<Vec<String>> {
    let (session, database) = (catalogs.session, &trickle.database);
    let runs = catalogs.of(database)?.history(session, &trickle.id)?;
    let last = runs.len().checked_sub(1);
    let worked = runs.iter().rposition(|it| it.strategy != Strategy::Skipped);
    let mut lines = vec![];
    for (title, at) in [
        ("Earlier run", worked.filter(|_| worked != last)),
        ("Last run", last),
    ] {
        let Some(run) = at.map(|at| &runs[at]) else {
            continue;
        };
        let commit = Vec::from_iter(session.commit_of(&commit_key(database, run.f)));
        let ms = (run.elapsed + Lap::total(&commit)).as_secs_f64() * 1e3;
        let (f, strategy) = (run.f, run.strategy.as_str());
        lines.push(format!("{title}, at {f}: {strategy}, {ms:.1} ms"));
        let laps = run.steps.iter().chain(&commit);
        lines.extend(laps.map(|lap| format!("  {lap}")));
    }
    Ok(lines)
}
