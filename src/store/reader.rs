//! One call of `trickle_window`, `trickle_as_of` or `trickle_versions`, as DuckDB has bound it.

use std::cell::RefCell;

use super::Trickle;
use super::window::{self, Shape};
use crate::collection::Freshness;
use crate::error::Result;
use crate::sql::TableName;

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
    /// The names of the two columns that it adds.
    Versions([String; 2]),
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
            Self::Versions([from, to]) => {
                trickle.refuse_unlogged()?;
                Ok(window::versions(trickle, [from, to]))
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
