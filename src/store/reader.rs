//! One call of `trickle_window`, `trickle_as_of` or `trickle_versions`, as DuckDB has bound it.

use std::cell::RefCell;

use super::Trickle;
use super::window::{self, Shape};
use crate::collection::Freshness;
use crate::error::Result;
use crate::sql::{TableName, find, pick};

#[derive(Clone, Debug, PartialEq)]
pub struct ReaderCall {
    /// The `name` argument, and the table that it stands for.
    pub name: String,
    pub table: TableName,
    pub reader: Reader,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reader {
    Window {
        previous_f: Option<Freshness>,
        f: Option<Freshness>,
        shape: Shape,
    },
    AsOf(Freshness),
    Versions {
        /// The names of the two columns that it adds.
        validity: [String; 2],
        /// Those that it shows beside the key, unless that is all.
        columns: Option<Vec<String>>,
    },
}

thread_local! {
    /// DuckDB binds a statement on the thread that hands it over.
    static BOUND: RefCell<Option<Vec<ReaderCall>>> = const { RefCell::new(None) };
}

impl Reader {
    pub fn select(&self, trickle: &Trickle) -> Result<String> {
        let rows = match self {
            Self::Window {
                previous_f,
                f,
                shape,
            } => window::window(trickle, *previous_f, *f, *shape),
            Self::AsOf(f) => window::as_of(trickle, *f),
            Self::Versions {
                validity: [from, to],
                columns,
            } => {
                trickle.refuse_unlogged()?;
                let mut shown = trickle.clone();
                if let Some(names) = columns {
                    let others = pick("listed", names, &trickle.columns)?.into_iter();
                    let others = others.filter(|it| !trickle.key.contains(&it.name));
                    shown.columns = trickle.key_columns().into_iter().chain(others).collect();
                }
                if shown.columns.is_empty() {
                    bail!("it has no pk, so columns must name at least one column");
                }
                for (option, name) in [("valid_from", from), ("valid_to", to)] {
                    if find(&shown.columns, name).is_some() {
                        bail!(
                            "it has a column {name} of its own; choose another name with {option} :="
                        );
                    }
                }
                Ok(window::versions(&shown, [from, to]))
            }
        };
        Ok(rows?.sql())
    }

    /// [`Self::select`] for the table function, which was given `name`.
    pub fn bind(self, name: &str, trickle: &Trickle) -> Result<String> {
        let select = self.select(trickle);
        let call = ReaderCall {
            name: name.into(),
            table: trickle.table(),
            reader: self,
        };
        BOUND.with_borrow_mut(|bound| match bound {
            Some(calls) if !calls.contains(&call) => calls.push(call),
            _ => {}
        });
        select
    }
}

impl ReaderCall {
    /// Runs `work`, and lists the calls in the statements that it runs.
    pub fn during<T>(work: impl FnOnce() -> T) -> (T, Vec<Self>) {
        let outer = BOUND.replace(Some(vec![]));
        let result = work();
        (result, BOUND.replace(outer).unwrap_or_default())
    }
}
