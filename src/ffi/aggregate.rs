//! Aggregate functions, whose states live in DuckDB's own rows.

use std::ffi::{CStr, c_void};
use std::slice;

use libduckdb_sys as ffi;

use super::barrier::guard;
use super::output::Output;
use super::registry::Registry;
use super::shared_state::{self, AggregateHandle};
use super::types::{LogicalType, Type};
use super::vector::Vector;
use crate::error::Result;

/// The state of an aggregate that sees NULL arguments itself. The default is that of no rows.
pub trait Aggregate: Default + Send + Sync {
    const NAME: &CStr;
    const PARAMETERS: &[Type];
    const RETURNS: Type;

    fn update(&mut self, arguments: &[Vector], row: usize);

    /// Takes in the rows of `later`, which follow this state's own.
    fn combine(&mut self, later: &Self);

    /// `scratch` is a buffer that is reused from row to row.
    fn finish(&self, output: &mut Output, row: usize, scratch: &mut Vec<u8>) -> Result<()>;
}

impl Registry {
    pub fn aggregate<A: Aggregate>(&self) -> Result<()> {
        const { assert!(align_of::<A>() <= 8, "DuckDB aligns states to 8 bytes") };
        // SAFETY: DuckDB copies the name, the types and the function; the connection is open.
        unsafe {
            let handle = AggregateHandle(ffi::duckdb_create_aggregate_function());
            let function = handle.0;
            ffi::duckdb_aggregate_function_set_name(function, A::NAME.as_ptr());
            for &parameter in A::PARAMETERS {
                ffi::duckdb_aggregate_function_add_parameter(
                    function,
                    LogicalType::new(parameter).0,
                );
            }
            ffi::duckdb_aggregate_function_set_return_type(
                function,
                LogicalType::new(A::RETURNS).0,
            );
            ffi::duckdb_aggregate_function_set_special_handling(function);
            ffi::duckdb_aggregate_function_set_functions(
                function,
                Some(size::<A>),
                Some(initialize::<A>),
                Some(update::<A>),
                Some(combine::<A>),
                Some(finish::<A>),
            );
            let needs_drop = std::mem::needs_drop::<A>();
            if needs_drop {
                ffi::duckdb_aggregate_function_set_destructor(function, Some(destroy::<A>));
            }
            shared_state::allow(&handle, needs_drop.then_some(destroy_vector::<A>));
            self.register(A::NAME, ffi::duckdb_register_aggregate_function, function)
        }
    }
}

type States = *mut ffi::duckdb_aggregate_state;

/// # Safety
/// `states` points to `count` pointers to states of type `A`.
unsafe fn pointers<'a, A>(states: States, count: usize) -> &'a [*mut A] {
    if count == 0 {
        return &[];
    }
    unsafe { slice::from_raw_parts(states.cast(), count) }
}

/// Runs `work`, and reports its error or panic as the function's.
unsafe fn guarded(info: ffi::duckdb_function_info, work: impl FnOnce() -> Result<()>) {
    if let Err(message) = guard(work) {
        unsafe { ffi::duckdb_aggregate_function_set_error(info, message.as_ptr()) }
    }
}

unsafe extern "C" fn size<A>(_: ffi::duckdb_function_info) -> ffi::idx_t {
    size_of::<A>().next_multiple_of(8) as ffi::idx_t
}

unsafe extern "C" fn initialize<A: Aggregate>(
    _: ffi::duckdb_function_info,
    state: ffi::duckdb_aggregate_state,
) {
    // SAFETY: DuckDB has set aside `size` bytes.
    unsafe { state.cast::<A>().write(A::default()) }
}

unsafe extern "C" fn update<A: Aggregate>(
    info: ffi::duckdb_function_info,
    input: ffi::duckdb_data_chunk,
    states: States,
) {
    // SAFETY: DuckDB flattens the input and gives a state for each row.
    unsafe {
        guarded(info, || {
            let (arguments, rows) = Vector::columns(input);
            let arguments = &arguments[..A::PARAMETERS.len()];
            for (row, &state) in pointers::<A>(states, rows).iter().enumerate() {
                (*state).update(arguments, row);
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn combine<A: Aggregate>(
    info: ffi::duckdb_function_info,
    sources: States,
    targets: States,
    count: ffi::idx_t,
) {
    // SAFETY: both arrays hold `count` states, and no state is combined with itself.
    unsafe {
        guarded(info, || {
            let mut sources = pointers::<A>(sources, count as usize);
            // In a window, neighbouring rows take in the same run of segment tree nodes.
            let (mut last_run, mut folded) = (&[][..], A::default());
            for targets in pointers::<A>(targets, count as usize).chunk_by(|a, b| a == b) {
                let run;
                (run, sources) = sources.split_at(targets.len());
                if let [source] = run {
                    (*targets[0]).combine(&**source);
                    continue;
                }
                if run != last_run {
                    (last_run, folded) = (run, A::default());
                    run.iter().for_each(|&source| folded.combine(&*source));
                }
                (*targets[0]).combine(&folded);
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn finish<A: Aggregate>(
    info: ffi::duckdb_function_info,
    states: States,
    result: ffi::duckdb_vector,
    count: ffi::idx_t,
    offset: ffi::idx_t,
) {
    // SAFETY: there are `count` states, and room for their results from `offset` on.
    unsafe {
        guarded(info, || {
            let mut output = Output::new(result, offset as usize, count as usize);
            let mut scratch = Vec::new();
            for (row, &state) in pointers::<A>(states, count as usize).iter().enumerate() {
                (*state).finish(&mut output, row, &mut scratch)?;
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn destroy<A: Aggregate>(states: States, count: ffi::idx_t) {
    // SAFETY: there are `count` states. Each is left empty, so a second visit frees nothing.
    unsafe {
        for &state in pointers::<A>(states, count as usize) {
            *state = A::default();
        }
    }
}

unsafe extern "C" fn destroy_vector<A: Aggregate>(
    states: ffi::duckdb_vector,
    _freed_bind_data: *mut c_void,
    count: ffi::idx_t,
) {
    // SAFETY: the vector holds `count` pointers to states.
    unsafe { destroy::<A>(ffi::duckdb_vector_get_data(states).cast(), count) }
}
