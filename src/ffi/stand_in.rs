//! Gives DuckDB back the worker thread that a call blocks.
//!
//! DuckDB may run a call on one of its workers while the caller's thread sits idle. Our statements
//! then have a thread less, which on two cores doubles their time.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use libduckdb_sys as ffi;

use super::caller::Caller;
use super::database::Lease;
use super::exceptions::attempt;

/// The call that blocks for a task cannot be woken, so the queue is polled.
const IDLE: Duration = Duration::from_micros(100);
/// After this it is taken to be in another query's task, and is left to end with that.
const PATIENCE: Duration = Duration::from_millis(50);
const STACK_BYTES: usize = 8 << 20;

/// A thread that runs DuckDB's tasks until this is dropped.
pub struct StandIn {
    stop: Option<Sender<()>>,
    stopped: Receiver<()>,
}

impl StandIn {
    /// `None` only costs time.
    pub fn start(caller: &Caller) -> Option<Self> {
        let connection = caller.connect().ok()?;
        // SAFETY: the state refers to the instance, which the connection keeps alive.
        let create = |database| unsafe { ffi::duckdb_create_task_state(database) };
        let state = caller.database().with_handle(create)?;
        let work = Work {
            state,
            _keeps_database_alive: connection,
        };
        let ((stop, stopping), (stopped_sender, stopped)) = (channel(), channel());
        let thread = thread::Builder::new().stack_size(STACK_BYTES);
        let run = move || {
            work.run(&stopping);
            drop::<Sender<()>>(stopped_sender);
        };
        thread.spawn(run).ok()?;
        Some(Self {
            stop: Some(stop),
            stopped,
        })
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.stop.take();
        self.stopped.recv_timeout(PATIENCE).ok();
    }
}

struct Work {
    state: ffi::duckdb_task_state,
    _keeps_database_alive: Lease,
}

// SAFETY: a task state is meant for a thread of its own.
unsafe impl Send for Work {}

impl Work {
    fn run(self, stopping: &Receiver<()>) {
        let mut pause = Duration::ZERO;
        while stopping.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            // SAFETY: the state and its database are alive.
            let Ok(done) = (unsafe { attempt!(duckdb_execute_n_tasks_state(self.state, 1)) })
            else {
                return;
            };
            pause = if done == 0 { IDLE } else { Duration::ZERO };
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        // SAFETY: the state is ours, and no longer in use.
        unsafe { ffi::duckdb_destroy_task_state(self.state) }
    }
}
