//! What a connection keeps private: its interrupt flag, and the database that it has written to.
//!
//! A `duckdb_client_context` points to the address of a `ClientContext`. Each field is found by
//! watching it change on a connection of ours, so that no offset depends on the C++ library.

use std::sync::atomic::{AtomicU8, Ordering};

use libduckdb_sys as ffi;

use super::barrier::borrowed_text;
use super::connection::Connection;
use super::context::Context;

/// How far to search a `ClientContext` and a `MetaTransaction`.
const CONTEXT_WORDS: usize = 128;
const TRANSACTION_WORDS: usize = 48;

/// A C++ object, as words.
#[derive(Clone, Copy)]
pub(super) struct Object(pub *const usize);

/// Each method needs a live object that is longer than `index` words.
impl Object {
    pub unsafe fn word(self, index: usize) -> usize {
        unsafe { self.0.add(index).read_volatile() }
    }

    pub unsafe fn follow(self, index: usize) -> Option<Self> {
        let target = unsafe { self.0.add(index).cast::<*const usize>().read_volatile() };
        (!target.is_null()).then_some(Self(target))
    }

    /// The first byte of a word.
    pub unsafe fn flag(self, index: usize) -> u8 {
        unsafe { AtomicU8::from_ptr(self.0.add(index).cast_mut().cast()) }.load(Ordering::Relaxed)
    }
}

fn client_context(context: &Context) -> Object {
    // SAFETY: the handle is live, and is a wrapper around one reference.
    Object(unsafe { *context.0.cast() })
}

/// The word of a `ClientContext` right after its `shared_ptr<DatabaseInstance>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterruptFlag(usize);

impl InterruptFlag {
    /// Also proves that `instance` is the address of the connection's `DatabaseInstance`.
    pub fn find(connection: &Connection, instance: usize) -> Option<Self> {
        let interrupt = || connection.interrupter().interrupt();
        // SAFETY: a `ClientContext` is far longer than six words.
        unsafe { Self::find_in(client_context(connection.context()), instance, interrupt) }
    }

    unsafe fn find_in(context: Object, instance: usize, interrupt: impl FnOnce()) -> Option<Self> {
        unsafe {
            let index = (0..4).find(|&index| context.word(index) == instance)? + 2;
            let before = context.flag(index);
            interrupt();
            (before == 0 && context.flag(index) == 1).then_some(Self(index))
        }
    }

    pub fn is_set(self, context: &Context) -> bool {
        // SAFETY: the index was proved on another context of this library.
        unsafe { client_context(context).flag(self.0) == 1 }
    }
}

/// The transaction that a connection's statement runs in.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    /// Whether it was opened by `BEGIN`, and is not only that of the running statement.
    pub is_explicit: bool,
    /// The one stored database that it has written to.
    pub written: Option<String>,
}

#[derive(Clone, Copy)]
pub struct TransactionFields {
    /// In a `ClientContext`: it follows a reference back to the context, and the next word points
    /// to the `MetaTransaction`.
    auto_commit: usize,
    /// In a `MetaTransaction`: it lies between the `vector` of databases and `is_read_only`.
    modified_database: usize,
}

impl TransactionFields {
    /// # Safety
    /// This DuckDB is a tested release.
    pub unsafe fn find(connection: &Connection) -> Option<Self> {
        let context = client_context(connection.context());
        // SAFETY: on a tested release each search ends at its field, inside the object.
        unsafe {
            let auto_commit = (1..CONTEXT_WORDS).find(|&index| {
                context.word(index - 1) == context.0 as usize
                    && context.flag(index) == 1
                    && context.word(index + 1) == 0
            })?;
            let search = |is_read_only: u8| {
                connection.context().entry("temp", "main", "_").ok()?;
                let transaction = context.follow(auto_commit + 1)?;
                if context.flag(auto_commit) != 0 || transaction.word(0) != context.0 as usize {
                    return None;
                }
                (3..TRANSACTION_WORDS).find(|&index| {
                    let [begin, end, limit] = [3, 2, 1].map(|back| transaction.word(index - back));
                    (begin < end && end <= limit && limit - begin <= 16 * size_of::<usize>())
                        && transaction.word(index) == 0
                        && transaction.flag(index + 1) == is_read_only
                })
            };
            let [writable, read_only] =
                [("BEGIN", 0), ("BEGIN TRANSACTION READ ONLY", 1)].map(|(begin, is_read_only)| {
                    connection.run(begin).ok()?;
                    let found = search(is_read_only);
                    connection.run("ROLLBACK").ok().and(found)
                });
            Some(Self {
                auto_commit,
                modified_database: writable.filter(|_| writable == read_only)?,
            })
        }
    }

    pub fn read(self, context: &Context) -> Transaction {
        let context = client_context(context);
        // SAFETY: the fields were proved on another context of this library. The transaction keeps
        // its database alive, which is a catalog entry, and an entry's handle is one reference.
        unsafe {
            let transaction = context.follow(self.auto_commit + 1);
            let name = |mut entry: Object| {
                borrowed_text(ffi::duckdb_catalog_entry_get_name(
                    (&raw mut entry.0).cast(),
                ))
            };
            Transaction {
                is_explicit: context.flag(self.auto_commit) == 0,
                written: transaction
                    .and_then(|it| it.follow(self.modified_database))
                    .map(name),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    const INSTANCE: usize = 0x1000;

    /// Probes a made-up context in which an interrupt sets the word `flag`.
    fn probe(words: [usize; 6], flag: usize) -> Option<InterruptFlag> {
        let words = words.map(AtomicUsize::new);
        let interrupt = || words[flag].store(1_usize.to_le(), Ordering::Relaxed);
        // SAFETY: there are six words.
        unsafe { InterruptFlag::find_in(Object(words.as_ptr().cast()), INSTANCE, interrupt) }
    }

    #[test]
    fn the_probe_accepts_only_the_layout_that_it_can_prove() {
        assert_eq!(probe([8, 8, INSTANCE, 8, 0, 0], 4), Some(InterruptFlag(4)));
        assert_eq!(probe([8, 8, INSTANCE + 8, 8, 0, 0], 4), None);
        assert_eq!(probe([8, 8, INSTANCE, 8, 0, 0], 5), None);
        assert_eq!(probe([8, 8, INSTANCE, 8, 1, 0], 4), None);
    }
}
