//! Reads a file that DuckDB has open, through DuckDB's own descriptor. Closing a second one would
//! release the lock that keeps other processes out of a database.

/// It may be kept for any time, and reads nothing once that descriptor is closed.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(unix), allow(dead_code))]
pub struct OpenFile {
    descriptor: i32,
    /// Its device and inode.
    identity: (u64, u64),
}

#[cfg(unix)]
impl OpenFile {
    pub fn find(path: &str) -> Option<Self> {
        let identity = identity(&std::fs::metadata(path).ok()?);
        let descriptors = std::fs::read_dir("/dev/fd").ok()?;
        let descriptors = descriptors.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        descriptors
            .map(|descriptor| Self {
                descriptor,
                identity,
            })
            .find(|file| file.with(|_| Some(())).is_some())
    }

    /// The bytes at `offset`.
    pub fn read<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        use std::os::unix::fs::FileExt;
        let mut bytes = [0; N];
        self.with(|file| file.read_exact_at(&mut bytes, offset).ok())?;
        Some(bytes)
    }

    fn with<T>(&self, work: impl FnOnce(&std::fs::File) -> Option<T>) -> Option<T> {
        use std::os::fd::FromRawFd;
        // SAFETY: it is never closed or written. If its number has come to mean another file,
        // that is only asked who it is.
        let file =
            std::mem::ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(self.descriptor) });
        (identity(&file.metadata().ok()?) == self.identity).then(|| work(&file))?
    }
}

#[cfg(unix)]
fn identity(metadata: &std::fs::Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (metadata.dev(), metadata.ino())
}

#[cfg(not(unix))]
impl OpenFile {
    pub fn find(_: &str) -> Option<Self> {
        None
    }

    pub fn read<const N: usize>(&self, _: u64) -> Option<[u8; N]> {
        None
    }
}
