//! From a view's sources as they stand to its job: what it keeps, and the work of this run.

use std::sync::Arc;

use super::choice::Situation;
use super::compile::{Compiled, compiled};
use super::cost::{Costs, WORTH_ESTIMATING};
use super::definition::{Definition, StrategyOption};
use super::forced::Forced;
use super::freeze::{prune_changes, pruning};
use super::job::{Job, Policy};
use super::keep::{Keeper, compare_limit, is_always_recomputed, is_cheap_to_build};
use super::sizing::{LARGE_ROWS, resize};
use super::tables::without_state;
use crate::delta::Work;
use crate::error::Result;
use crate::ir::Origin;
use crate::source::{Kind, Look, Observer};
use crate::sql::{PART, Query, large};
use crate::store::{Level, Mode};

/// A table of which nothing is kept is counted in one run of this many.
const COUNT_EVERY: u32 = 8;

/// `observer` has the plan of `compiled`.
pub fn arrange(
    mut observer: Observer,
    definition: Definition,
    compiled: Arc<Compiled>,
    strategy: StrategyOption,
) -> Result<Job> {
    let (view, plan, catalogs) = (observer.view, observer.plan, &observer.sources.catalogs);
    let forced = Forced::of_environment();
    let options = &definition.options;
    // A recompute may round a sum or break a tie in another way, which an append view takes for a conflict.
    let must_not_recompute = options.mode == Mode::Append && !plan.stages.is_empty();
    let is_free = options.strategy == StrategyOption::Auto
        && !must_not_recompute
        && strategy != StrategyOption::Incremental
        && !options.obeys_p()
        && forced.is_none();
    let record = view.and_then(|it| it.view.as_ref());
    // An earlier format has no sizes, and its views are built afresh.
    let record =
        record.filter(|it| it.definition == definition.query && Definition::is_current(it));
    let (costs, threads) = (
        record.map(|it| Costs::of(it)).unwrap_or_default(),
        catalogs.session.threads(),
    );
    let rows: u64 = record
        .iter()
        .flat_map(|it| &it.sources)
        .map(|it| it.rows)
        .sum();
    let (is_new, was_large) = (record.is_none(), rows >= WORTH_ESTIMATING);
    let is_losing = costs.account.reserve(costs.rebuild(rows)) < 0.0;

    observer.access.recounts = is_new || costs.account.runs.is_multiple_of(COUNT_EVERY);
    observer.access.compare_limit = is_free.then(|| match was_large {
        true => compare_limit(costs.rebuild(rows), threads),
        false => WORTH_ESTIMATING,
    });
    let mut observed = observer.observe(|at, known| match known.map(|it| it.level) {
        kept if forced.is_some() => kept.unwrap_or(Level::Nothing),
        _ if is_free && is_new => Level::Nothing,
        _ if !is_free || !was_large => Level::Mirror,
        Some(Level::Mirror) if known.is_some_and(|it| it.position.is_none()) => Level::Digests,
        Some(Level::Mirror) if is_losing => match plan.symbols.sources[at].origin {
            Origin::Files(_) => Level::Digests,
            _ => Level::Nothing,
        },
        kept => kept.unwrap_or(Level::Nothing),
    })?;
    observer.access.compare_limit = None;
    let has_pruned = match view.and_then(|it| pruning(plan, it)) {
        Some(pruning) => prune_changes(catalogs.session, &pruning, &mut observed)?,
        None => false,
    };

    let (asked, planned) = (definition.clone(), compiled.clone());
    let mut now = Situation::new(catalogs, &asked, &planned, view, observed, costs)?;
    let mut choice = now.choose(strategy)?;
    let sources = 0..plan.symbols.sources.len();
    let present = Vec::from_iter(now.observed.looks.iter().map(|it| it.record.level));
    let (levels, keeps_state, policy) = match &forced {
        _ if choice.work.is_none() && is_free => {
            (present, now.has_state(), Policy::skip(was_large))
        }
        _ if choice.work.is_none() => (present, now.has_state(), Policy::Fixed),
        Some(forced) => (
            sources.map(|at| forced.level(at)).collect(),
            forced.keeps_state(),
            Policy::Fixed,
        ),
        None if !is_free || now.observed.rows() < WORTH_ESTIMATING => (
            sources.map(|_| Level::Mirror).collect(),
            true,
            Policy::Fixed,
        ),
        None if is_new => {
            let level = |look: &Look| match look.finding.kind {
                Kind::Files => Level::Digests,
                _ => Level::Nothing,
            };
            let is_cheap = compiled.question.is_none()
                && is_cheap_to_build(plan)
                && !is_always_recomputed(plan);
            (
                now.observed.looks.iter().map(level).collect(),
                is_cheap,
                Policy::FirstBuild,
            )
        }
        None => {
            let keeper = Keeper {
                plan,
                costs: &now.costs,
                observed: &now.observed,
                threads,
                logged_rows: view
                    .filter(|_| !options.is_unlogged)
                    .map_or(0, |it| it.rows),
            };
            let keeping = keeper.decide(&choice, now.has_state());
            let policy = Policy::Weighed {
                is_investment: keeping.is_investment,
                expected: keeping.expected,
            };
            (keeping.levels, keeping.keeps_state, policy)
        }
    };
    if observer.switch(&mut now.observed, &levels)? && !is_new {
        choice = now.choose(strategy)?;
    }
    let last = now.last_definition().cloned().unwrap_or_default();
    let mut job = Job {
        choice,
        observed: now.observed,
        costs: now.costs,
        definition,
        compiled,
        policy,
        missing: last.stateless.clone(),
        has_pruned,
        had_state: view.is_some() && !last.is_rebuilt,
    };
    (job.definition.stateless, job.definition.is_rebuilt) = (last.stateless, !keeps_state);
    if job.choice.work.is_some() {
        fit_plan(&observer, &mut job, forced.as_ref())?;
    }
    Ok(job)
}

/// Gives the job the plan and the work for what is kept from now on.
fn fit_plan(observer: &Observer, job: &mut Job, forced: Option<&Forced>) -> Result<()> {
    let (catalogs, keeps_state) = (&observer.sources.catalogs, !job.definition.is_rebuilt);
    let has_partials =
        |parts: Option<&Vec<String>>| parts.is_some_and(|it| it.iter().any(|it| it == PART));
    let wanted = Vec::from_iter(job.observed.looks.iter().map(|look| {
        let part = (look.record.level == Level::Partials && look.finding.kind != Kind::Other)
            .then(|| PART.to_string());
        Vec::from_iter(look.finding.folders.iter().cloned().chain(part))
    }));
    let is_recomputed = !keeps_state || !matches!(job.choice.work, Some(Work::Maintain(_)));
    let differs = |at| has_partials(wanted.get(at)) != has_partials(job.definition.parts.get(at));
    let before = job.compiled.signature.clone();
    if is_recomputed || (0..wanted.len()).any(differs) {
        let wanted = if wanted.iter().all(Vec::is_empty) {
            vec![]
        } else {
            wanted
        };
        if std::mem::replace(&mut job.definition.parts, wanted) != job.definition.parts {
            job.compiled = compiled(catalogs, &job.definition)?;
        }
    }
    let is_new_plan = job.compiled.signature != before;
    // The passes go by measures of the data, taken for new state and again once that has grown.
    let is_due = match job.choice.work {
        Some(Work::Create) => true,
        Some(Work::Refill) => job.has_grown(),
        _ => is_new_plan,
    };
    if keeps_state && is_due && job.observed.rows() >= large(LARGE_ROWS) {
        job.compiled = resize(catalogs, &mut job.definition)?;
    }
    if keeps_state && job.compiled.signature != before {
        let plan = &job.compiled.plan;
        Observer { plan, ..*observer }.revise(&mut job.observed, observer.plan)?;
    }
    if !keeps_state {
        job.choice.work = Some(Work::AsWritten(rebuild(job)));
    } else if job.compiled.signature != before {
        job.choice.create();
    }
    let plan = &job.compiled.plan;
    job.definition.stateless = match (&job.choice.work, forced) {
        (Some(Work::AsWritten(_)), _) => Default::default(),
        (_, Some(forced)) => forced.stateless(plan),
        (Some(Work::Maintain(_)), _) if matches!(job.policy, Policy::Weighed { .. }) => {
            job.costs.stateless(plan)
        }
        _ => Default::default(),
    };
    Ok(())
}

/// The query for all of a view's rows that needs no state.
fn rebuild(job: &Job) -> Query {
    let (plan, looks) = (&job.compiled.plan, &job.observed.looks);
    // Only our own form of the query can read files under other names, or fence off a cast.
    let is_aliased = looks.iter().any(|it| it.finding.is_aliased);
    match (is_aliased || job.compiled.has_zoned_cast) && !plan.is_volatile() {
        true => without_state(plan, looks.iter().map(|it| it.state.clone()).collect()),
        false => Query::text(&job.compiled.whole),
    }
}
