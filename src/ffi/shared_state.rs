//! Keeps DuckDB 1.5 from overrunning an aggregate's array of states.
//!
//! Under `OVER ()` or `ORDER BY`, 1.5 passes a C API aggregate one state for a whole batch, and
//! the callback cannot tell that from a state per row. DuckDB's own aggregates escape through a
//! hook, `simple_update`, that the C API does not set. This module sets it, so it relies on the
//! order of the callbacks in 1.5's `AggregateFunction`, and checks that order before it writes.
//! Generated SQL uses neither form, so nothing is lost if the check fails.
//!
//! The hook also has 1.5 plan an ungrouped aggregate, which frees its bind data before its states.
//! The C API's destructor reads that data, so it is replaced by one that does not.

use std::ffi::c_void;
use std::sync::OnceLock;

use libduckdb_sys as ffi;

use super::barrier::handle;
use super::library::version;
use super::types::{LogicalType, Type};

handle!(
    AggregateHandle,
    duckdb_aggregate_function,
    duckdb_destroy_aggregate_function
);
handle!(VectorHandle, duckdb_vector, duckdb_destroy_vector);

/// Which callbacks a new function has: `state_size`, `initialize`, `update`, `combine`,
/// `finalize`, `simple_update`, two for windows, and `bind`. The destructor comes next.
const IS_SET: [bool; 9] = [true, true, true, true, true, false, false, false, true];
const UPDATE: usize = 2;
const SIMPLE_UPDATE: usize = 5;
const DESTRUCTOR: usize = IS_SET.len();
const MAX_WORDS: usize = 64;

/// Inputs, bind data, the number of inputs, the state or states, and the number of rows.
/// It reports an error by throwing.
type Update<State> = unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, u64, State, u64);

/// The states, their bind data and their number.
pub type Destructor = unsafe extern "C" fn(ffi::duckdb_vector, *mut c_void, u64);

struct Callbacks {
    /// In words from the start of the function.
    position: usize,
    update: Update<ffi::duckdb_vector>,
}

static CALLBACKS: OnceLock<Option<Callbacks>> = OnceLock::new();

/// Gives `function` a `simple_update`, and `destructor`, if this DuckDB needs them.
pub fn allow(function: &AggregateHandle, destructor: Option<Destructor>) {
    if let Some(callbacks) = CALLBACKS.get_or_init(find_callbacks) {
        // SAFETY: the position was proved on another function of this library.
        unsafe {
            let slots = function.0.cast::<Update<*mut c_void>>();
            slots
                .add(callbacks.position + SIMPLE_UPDATE)
                .write(simple_update);
            let slot = slots.add(callbacks.position + DESTRUCTOR);
            slot.cast::<Option<Destructor>>().write(destructor);
        }
    }
}

fn find_callbacks() -> Option<Callbacks> {
    unsafe extern "C" fn ignore(_: *mut ffi::duckdb_aggregate_state, _: ffi::idx_t) {}

    // SAFETY: the search stops at the destructor, which is inside the function.
    unsafe {
        if !version().starts_with("v1.5.") {
            return None;
        }
        let word =
            |function: &AggregateHandle, at| function.0.cast::<usize>().add(at).read_volatile();
        let (probe, destructor) = (IS_SET.len()..MAX_WORDS).find_map(|at| {
            let probe = AggregateHandle(ffi::duckdb_create_aggregate_function());
            let before = word(&probe, at);
            ffi::duckdb_aggregate_function_set_destructor(probe.0, Some(ignore));
            (word(&probe, at) != before).then_some((probe, at))
        })?;
        let position = destructor - IS_SET.len();
        let is_set = (position..destructor).map(|at| word(&probe, at) != 0);
        is_set.eq(IS_SET).then(|| Callbacks {
            position,
            update: probe.0.cast::<Update<_>>().add(position + UPDATE).read(),
        })
    }
}

/// Calls the ordinary update with `state` repeated for each row.
unsafe extern "C-unwind" fn simple_update(
    inputs: *mut c_void,
    bind: *mut c_void,
    input_count: u64,
    state: *mut c_void,
    rows: u64,
) {
    let Some(Some(callbacks)) = CALLBACKS.get() else {
        return;
    };
    // SAFETY: the vector has room for `rows` pointers, and the other arguments are DuckDB's own.
    unsafe {
        let states = VectorHandle(ffi::duckdb_create_vector(
            LogicalType::new(Type::Int).0,
            rows.max(1),
        ));
        if states.0.is_null() {
            // Memory is exhausted, and no error can be raised from here.
            std::process::abort();
        }
        let pointers = ffi::duckdb_vector_get_data(states.0).cast::<*mut c_void>();
        (0..rows as usize).for_each(|row| pointers.add(row).write(state));
        (callbacks.update)(inputs, bind, input_count, states.0, rows);
    }
}
