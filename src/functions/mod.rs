//! The SQL functions: arguments in, rows out.

mod accumulate_query;
mod builders;
mod copy;

mod follow;

mod inlets;
mod inspect;
mod join_query;
mod options;
mod sync;
mod transfer;
mod upkeep;

mod tables;
mod target;

mod view;
mod window;

use crate::error::Result;
use crate::session::Registry;

pub fn register(registry: &Registry) -> Result<()> {
    for format in copy::formats() {
        registry.copy_function(format)?;
    }
    // What these write follows from nothing else that is stored.
    let writers = inlets::functions().into_iter().chain(upkeep::functions());
    for function in writers.chain([follow::function(), transfer::draw()]) {
        registry.table_function(function, true)?;
    }
    let views = view::functions().into_iter().chain(builders::functions());
    let readers = window::functions().into_iter().chain(inspect::functions());
    let mut others =
        views
            .chain(readers)
            .chain([tables::function(), transfer::publish(), sync::function()]);
    others.try_for_each(|function| registry.table_function(function, false))
}
