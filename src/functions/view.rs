//! `trickle_view` and `trickle_refresh`, and what every function that defines a view shares.

use super::options::{self, CONFLICTS, EXISTING, KEY, RUN, STRATEGY, warned_rows, writer};
use super::target;
use crate::error::Result;
use crate::session::{Arguments, Row, Session, TableFunction, Type, Value, parse_name};
use crate::session::{Parameters, Run};
use crate::store::Mode;
use crate::view::{self, Options, RunOptions, StrategyOption, Threshold};

const SHAPE: Parameters = &[
    ("mode", Type::Text),
    ("p", Type::Any),
    ("changelog", Type::Bool),
    ("freeze", Type::Text),
];

pub fn functions() -> [TableFunction; 2] {
    let query = &[("name", Type::Text), ("query", Type::Text)];
    let options = [
        &[("name", Type::Any), ("on_error", Type::Text)],
        STRATEGY,
        &RUN[..1],
    ];
    let view: Run = |session, arguments| {
        define(session, arguments, &|| {
            Ok(arguments.required_text("query")?.into())
        })
    };
    [
        declare("trickle_view", query, &[], view),
        writer("trickle_refresh", &[], &options, refresh),
    ]
}

/// A function that takes the view options besides its `own`.
pub fn declare(
    name: &'static str,
    positional: Parameters,
    own: Parameters,
    run: Run,
) -> TableFunction {
    let named = [own, RUN, KEY, CONFLICTS, STRATEGY, SHAPE, EXISTING];
    writer(name, positional, &named, run)
}

/// Defines and runs the view of the query that `write_query` gives inside the transaction.
pub fn define(
    session: &Session,
    arguments: &Arguments,
    write_query: &dyn Fn() -> Result<String>,
) -> Result<Vec<Row>> {
    let name = parse_name(arguments.name()?)?;
    let spec = options::spec(session, arguments)?;
    let options = Options {
        pk: spec.key.clone(),
        mode: options::mode(arguments)?,
        strategy: policy(arguments)?.unwrap_or_default(),
        p: threshold(arguments)?,
        fail_on_conflict: spec.fail_on_conflict,
        log_drops: spec.log_drops,
        is_p_given: arguments.value("p").is_some(),
        is_unlogged: arguments.bool("changelog")? == Some(false),
        freeze: arguments.text("freeze")?.map(Into::into),
    };
    if options.is_unlogged && options.mode == Mode::Append {
        bail!("changelog := false is for mode 'merge'; an append view's rows are its history");
    }
    let run = RunOptions::of(spec, None);
    session.refuse_uncommitted_writes()?;
    let reports = view::define(session, &name, &options, &run, write_query)?;

    Ok(warned_rows(session, reports))
}

fn refresh(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let spec = options::spec(session, arguments)?;
    let mut run = RunOptions::of(spec, policy(arguments)?);
    run.continues =
        arguments.choice("on_error", &[("fail", false), ("continue", true)])? == Some(true);
    let names = arguments
        .names("name")
        .map_err(|_| error!("name must be the name of a Trickle, or a list of names"))?;
    session.refuse_uncommitted_writes()?;
    let reports = match names {
        Some(names) => view::refresh_named(session, &run, &names, &|name| {
            target::recorded(session, name)
        })?,
        None => view::refresh_all(session, &run)?,
    };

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
        Some(Value::Struct(sources)) => {
            let shares = sources
                .iter()
                .map(|(name, it)| Ok((name.clone(), share(it)?)));
            Threshold::PerSource(shares.collect::<Result<_>>()?)
        }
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
