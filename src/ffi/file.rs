//! A file read through DuckDB's file systems, under a connection's secrets and access settings.

use std::io::{self, Read, Seek, SeekFrom};
use std::marker::PhantomData;
use std::ptr;

use libduckdb_sys as ffi;

use super::barrier::{borrowed_text, c_string, handle};
use super::context::Context;
use crate::error::{Error, Result};

handle!(FileSystem, duckdb_file_system, duckdb_destroy_file_system);
handle!(
    Options,
    duckdb_file_open_options,
    duckdb_destroy_file_open_options
);
handle!(Handle, duckdb_file_handle, duckdb_destroy_file_handle);
handle!(ErrorData, duckdb_error_data, duckdb_destroy_error_data);

/// Its bytes as they are stored, up to the size that it had when it was opened.
pub struct File<'a> {
    handle: Handle,
    size: u64,
    position: u64,
    context: PhantomData<&'a Context>,
}

impl ErrorData {
    fn message(&self) -> String {
        // SAFETY: the error owns the text.
        unsafe { borrowed_text(ffi::duckdb_error_data_message(self.0)) }
    }
}

impl Context {
    /// Secrets are found only while the connection is in a transaction.
    pub fn open_file(&self, path: &str) -> Result<File<'_>> {
        let path = c_string(path)?;
        let mut handle = Handle(ptr::null_mut());
        // SAFETY: the context is live, and these functions catch their exceptions. The file
        // refers to the context's file system, and not to our handle on that.
        let size = unsafe {
            let system = FileSystem(ffi::duckdb_client_context_get_file_system(self.0));
            let options = Options(ffi::duckdb_create_file_open_options());
            let read = ffi::duckdb_file_flag_DUCKDB_FILE_FLAG_READ;
            ffi::duckdb_file_open_options_set_flag(options.0, read, true);
            let opened =
                ffi::duckdb_file_system_open(system.0, path.as_ptr(), options.0, &mut handle.0);
            if opened != ffi::DuckDBSuccess {
                let error = ErrorData(ffi::duckdb_file_system_error_data(system.0));
                return Err(Error::new(error.message()));
            }
            ffi::duckdb_file_handle_size(handle.0)
        };
        Ok(File {
            size: u64::try_from(size).map_err(|_| Error::new(handle.error().to_string()))?,
            handle,
            position: 0,
            context: PhantomData,
        })
    }
}

impl Handle {
    fn error(&self) -> io::Error {
        // SAFETY: the handle is open.
        let error = ErrorData(unsafe { ffi::duckdb_file_handle_error_data(self.0) });
        io::Error::other(error.message())
    }
}

impl File<'_> {
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Read for File<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.size.saturating_sub(self.position)).min(buffer.len() as u64) as i64;
        if wanted == 0 {
            return Ok(0);
        }
        // SAFETY: the handle is open, and the buffer holds `wanted` bytes.
        let read = unsafe {
            ffi::duckdb_file_handle_read(self.handle.0, buffer.as_mut_ptr().cast(), wanted)
        };
        let read = usize::try_from(read).map_err(|_| self.handle.error())?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for File<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(offset) => self.size.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        // SAFETY: the handle is open.
        let sought = unsafe { ffi::duckdb_file_handle_seek(self.handle.0, position as i64) };
        if sought != ffi::DuckDBSuccess {
            return Err(self.handle.error());
        }
        self.position = position;
        Ok(position)
    }
}
