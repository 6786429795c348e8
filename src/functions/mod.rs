//! One thin file per SQL function: arguments in, rows out.

mod accumulate_query;
mod builders;
mod copy;
mod draw;
mod drop;
mod erase;
mod explain;
mod follow;
mod history;
mod inlets;
mod join_query;
mod options;
mod publish;
mod repair;
mod tables;
mod target;
mod verify;
mod view;
mod window;

use crate::error::Result;
use crate::session::Registry;

pub fn register(registry: &Registry) -> Result<()> {
    for format in copy::formats() {
        registry.copy_function(format)?;
    }
    // What these write follows from nothing else that is stored.
    let writers = [
        inlets::merge(),
        inlets::append(),
        inlets::upsert(),
        inlets::delete(),
        inlets::apply(),
        follow::function(),
        draw::function(),
        erase::function(),
        repair::function(),
        drop::function(),
    ];
    let others = [
        view::view(),
        builders::join_function(),
        builders::accumulate_function(),
        view::refresh(),
        explain::function(),
        window::window(),
        window::as_of(),
        window::versions(),
        tables::function(),
        history::function(),
        verify::function(),
        publish::function(),
    ];
    for function in writers {
        registry.table_function(function, true)?;
    }
    others
        .into_iter()
        .try_for_each(|function| registry.table_function(function, false))
}
