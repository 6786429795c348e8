//! Scalar functions, called a batch of rows at a time.

use std::ffi::CStr;

use libduckdb_sys as ffi;

use super::barrier::guard;
use super::output::Output;
use super::registry::Registry;
use super::types::{LogicalType, Type};
use super::vector::Vector;
use crate::error::Result;

/// A function that sees NULL arguments itself.
pub trait Scalar {
    const NAME: &CStr;
    const PARAMETERS: &[Type];
    /// The type of any number of further arguments.
    const REST: Option<Type> = None;
    const RETURNS: Type;
    /// Makes DuckDB call it exactly once for each row.
    const HAS_EFFECTS: bool = false;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()>;
}

impl Registry {
    pub fn scalar<F: Scalar>(&self) -> Result<()> {
        // SAFETY: DuckDB copies the name, the types and the function; the connection is open.
        unsafe {
            let mut function = ffi::duckdb_create_scalar_function();
            ffi::duckdb_scalar_function_set_name(function, F::NAME.as_ptr());
            for &parameter in F::PARAMETERS {
                ffi::duckdb_scalar_function_add_parameter(function, LogicalType::new(parameter).0);
            }
            if let Some(rest) = F::REST {
                ffi::duckdb_scalar_function_set_varargs(function, LogicalType::new(rest).0);
            }
            ffi::duckdb_scalar_function_set_return_type(function, LogicalType::new(F::RETURNS).0);
            ffi::duckdb_scalar_function_set_special_handling(function);
            if F::HAS_EFFECTS {
                ffi::duckdb_scalar_function_set_volatile(function);
            }
            ffi::duckdb_scalar_function_set_function(function, Some(evaluate::<F>));
            let registered = self.register(F::NAME, ffi::duckdb_register_scalar_function, function);
            ffi::duckdb_destroy_scalar_function(&mut function);
            registered
        }
    }
}

unsafe extern "C" fn evaluate<F: Scalar>(
    info: ffi::duckdb_function_info,
    input: ffi::duckdb_data_chunk,
    result: ffi::duckdb_vector,
) {
    // SAFETY: DuckDB flattens the input and gives a result vector of the declared type.
    unsafe {
        let outcome = guard(|| {
            let (arguments, rows) = Vector::columns(input);
            match rows {
                0 => Ok(()),
                _ => F::evaluate(&arguments, &mut Output::new(result, 0, rows)),
            }
        });
        if let Err(message) = outcome {
            ffi::duckdb_scalar_function_set_error(info, message.as_ptr());
        }
    }
}
