//! Lets a query read the history that its own transaction has written.
//!
//! `trickle_versions` and its kin run on another connection, which sees only what is committed. So
//! for the length of a run, temp macros stand in for them on ours.

use std::collections::BTreeMap;

use super::reads::Reads;
use crate::collection::Freshness;
use crate::error::Result;
use crate::lookup::scanned;
use crate::source::Sources;
use crate::sql::{TableName, all, join, list, literal};
use crate::store::window::Shape;
use crate::store::{Reader, ReaderCall, hidden};

/// The names of the macros that stand in.
pub struct StandIns(Vec<&'static str>);

impl StandIns {
    /// Readies the history of the Trickles that this transaction has `written` in `database`.
    pub fn put_up(
        sources: &Sources,
        reads: &Reads,
        database: &str,
        written: &[TableName],
    ) -> Result<Self> {
        let (session, catalogs) = (sources.session, &sources.catalogs);
        if reads.indirect.iter().any(|it| written.contains(it)) {
            catalogs.of(database)?.store_floors(session)?;
            sources.written(&hidden(database, "catalog"), true);
        }
        if !reads.calls.iter().any(|it| written.contains(&it.table)) {
            return Ok(Self(vec![]));
        }
        let mut branches = BTreeMap::<_, Vec<String>>::new();
        for call in &reads.calls {
            let head = head(&call.reader);
            let is_alike =
                |it: &&ReaderCall| self::head(&it.reader) == head && it.name == call.name;
            let mut conditions = vec![format!("name = {}", literal(&call.name))];
            // A macro does not take `option = value`, so options are left unread where they can be.
            if reads.calls.iter().filter(is_alike).count() > 1 {
                conditions.extend(options(&call.reader));
            }
            let catalog = catalogs.of(&call.table.database)?;
            let Some(trickle) = catalog.get(&call.table) else {
                bail!("{} is no longer a Trickle", call.name);
            };
            let select = call.reader.select(trickle);
            let select = select.map_err(|error| error.about(&call.name))?;
            let branch = format!("WHEN {} THEN {}", all(conditions), literal(&select));
            branches.entry(head).or_default().push(branch);
        }
        for ((function, parameters), branches) in &branches {
            let remedy = literal(&format!("give the options of {function} with :="));
            session.execute(sql!(
                "CREATE TEMP MACRO {function}({parameters}) AS TABLE \
                 FROM query(CASE {} ELSE error({remedy}) END)",
                join(branches, " ")
            ))?;
        }
        if let Some(compiled) = &reads.compiled {
            let whole = format!("({})", compiled.whole);
            let (bound, missed) = ReaderCall::during(|| scanned(session, &whole));
            bound?;
            if let Some(call) = missed.iter().find(|it| written.contains(&it.table)) {
                bail!(
                    "it would read {} as it was before this call; write {} without a schema",
                    call.name,
                    head(&call.reader).0
                );
            }
        }
        Ok(Self(branches.into_keys().map(|it| it.0).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// After an error, the rollback does this.
    pub fn take_down(self, sources: &Sources) -> Result<()> {
        for function in self.0 {
            (sources.session).execute(format!("DROP MACRO TABLE temp.main.{function}"))?;
        }
        Ok(())
    }
}

/// The function's name and parameters.
fn head(reader: &Reader) -> (&'static str, &'static str) {
    match reader {
        Reader::Window { .. } => (
            "trickle_window",
            "name, previous_f := NULL, f := NULL, shape := NULL, token := NULL",
        ),
        Reader::AsOf(_) => ("trickle_as_of", "name, f"),
        Reader::Versions { .. } => (
            "trickle_versions",
            "name, valid_from := NULL, valid_to := NULL, \"columns\" := NULL",
        ),
    }
}

/// The conditions under which the macro's arguments mean `reader`.
fn options(reader: &Reader) -> Vec<String> {
    let moment = |option: &str, f: Option<Freshness>| match f {
        None => format!("{option} IS NULL"),
        Some(f) => format!(
            "TRY_CAST(CAST({option} AS VARCHAR) AS TIMESTAMPTZ) = {}",
            f.sql()
        ),
    };
    let text = |option: &str, default: &str, value: &str| {
        let given = format!("coalesce(CAST({option} AS VARCHAR), '{default}')");
        format!("{given} = {}", literal(value))
    };
    match reader {
        Reader::Window {
            previous_f,
            f,
            shape,
        } => {
            let shape = match shape {
                Shape::ZSet => "zset",
                Shape::Upserts => "upserts",
                Shape::Deletes => "deletes",
            };
            vec![
                moment("previous_f", *previous_f),
                moment("f", *f),
                text(qualified!("lower(CAST(shape AS VARCHAR))"), "zset", shape),
            ]
        }
        Reader::AsOf(f) => vec![moment("f", Some(*f))],
        Reader::Versions {
            validity: [from, to],
            columns,
        } => vec![
            match columns {
                None => "\"columns\" IS NULL".into(),
                Some(names) => {
                    let listed = sql!(
                        "CAST(list_value({}) AS VARCHAR)",
                        list(names.iter().map(|it| literal(it)))
                    );
                    format!(
                        "CAST(\"columns\" AS VARCHAR) IN ({listed}, {})",
                        literal(&list(names))
                    )
                }
            },
            text("valid_from", "valid_from", from),
            text("valid_to", "valid_to", to),
        ],
    }
}
