//! `trickle_view` and `trickle_refresh`, and what every function that defines a view shares.

use super::options::{
    self, CONFLICTS, EXISTING, KEY, Parameters, REPORT_COLUMNS, RUN, warned_rows,
};
use super::target;
use crate::error::{Result, bail};
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type, Value, parse_name};
use crate::store::Mode;
use crate::view::{self, Options, RunOptions, StrategyOption, Threshold};

const STRATEGY: Parameters = &[("strategy", Type::Text)];
const SHAPE: Parameters = &[
    ("mode", Type::Text),
    ("p", Type::Any),
    ("changelog", Type::Bool),
];

pub fn view() -> TableFunction {
    declare(
        "trickle_view",
        &[("name", Type::Text), ("query", Type::Text)],
        &[],
        |session, arguments| {
            define(session, arguments, &|| {
                Ok(arguments.required_text("query")?.into())
            })
        },
    )
}

pub fn refresh() -> TableFunction {
    TableFunction {
        name: "trickle_refresh",
        positional: &[],
        named: [&[("name", Type::Text)], STRATEGY, &RUN[..1]].concat(),
        body: Body::Rows {
            columns: REPORT_COLUMNS,
            run: run_refresh,
        },
    }
}

/// A function that takes the view options besides its `own`.
pub fn declare(
    name: &'static str,
    positional: Parameters,
    own: Parameters,
    run: fn(&Session, &Arguments) -> Result<Vec<Row>>,
) -> TableFunction {
    let named = [own, RUN, KEY, CONFLICTS, STRATEGY, SHAPE, EXISTING].concat();
    TableFunction {
        name,
        positional,
        named,
        body: Body::Rows {
            columns: REPORT_COLUMNS,
            run,
        },
    }
}

/// Defines and runs the view of the query that `write_query` gives inside the transaction.
pub fn define(
    session: &Session,
    arguments: &Arguments,
    write_query: &dyn Fn() -> Result<String>,
) -> Result<Vec<Row>> {
    let name = parse_name(arguments.required_text("name")?)?;
    let spec = options::spec(session, arguments)?;
    let options = Options {
        pk: spec.key,
        mode: arguments
            .choice("mode", &[("merge", Mode::Merge), ("append", Mode::Append)])?
            .unwrap_or_default(),
        strategy: policy(arguments)?.unwrap_or_default(),
        p: threshold(arguments)?,
        fail_on_conflict: spec.fail_on_conflict,
        log_drops: spec.log_drops,
        is_p_given: arguments.value("p").is_some(),
        is_unlogged: arguments.bool("changelog")? == Some(false),
    };
    if options.is_unlogged && options.mode == Mode::Append {
        bail!("changelog := false is for mode 'merge'; an append view's rows are its history");
    }
    let run = RunOptions {
        f: spec.f,
        retention: spec.retention,
        cluster_by: spec.cluster_by,
        strategy: None,
        on_existing: spec.on_existing,
    };
    session.refuse_uncommitted_writes()?;
    let reports = view::define(session, &name, &options, &run, write_query)?;

    Ok(warned_rows(session, reports))
}

fn run_refresh(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let spec = options::spec(session, arguments)?;
    let run = RunOptions {
        f: spec.f,
        retention: spec.retention,
        cluster_by: spec.cluster_by,
        strategy: policy(arguments)?,
        on_existing: spec.on_existing,
    };
    let name = arguments.text("name")?;
    let find = || name.map(|name| target::recorded(session, name)).transpose();
    session.refuse_uncommitted_writes()?;
    let reports = view::refresh(session, &run, &find)?;

    Ok(warned_rows(session, reports))
}

fn policy(arguments: &Arguments) -> Result<Option<StrategyOption>> {
    arguments.choice(
        "strategy",
        &[
            ("auto", StrategyOption::Auto),
            ("incremental", StrategyOption::Incremental),
            ("full", StrategyOption::Full),
        ],
    )
}

fn threshold(arguments: &Arguments) -> Result<Threshold> {
    Ok(match arguments.value("p") {
        None => Threshold::default(),
        Some(Value::Struct(sources)) => Threshold::PerSource(
            sources
                .iter()
                .map(|(name, value)| Ok((name.clone(), share(value)?)))
                .collect::<Result<_>>()?,
        ),
        Some(value) => Threshold::All(share(value)?),
    })
}

fn share(value: &Value) -> Result<f64> {
    let number = match value {
        Value::Int(number) => Some(*number as f64),
        Value::Double(number) => Some(*number),
        Value::Text(text) => text.parse().ok(),
        _ => None,
    };
    match number.filter(|number| (0.0..=1.0).contains(number)) {
        Some(share) => Ok(share),
        None => bail!(
            "p must be a number from 0 to 1, or one for each source, like {{order_line: 0.5}}"
        ),
    }
}
