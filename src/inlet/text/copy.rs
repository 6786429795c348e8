//! Copies of files in a temp folder, for text that DuckDB cannot read where it lies.

use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};

use encoding_rs::{DecoderResult, Encoding};
use tempfile::TempDir;

use super::ReaderOptions;
use crate::error::{Error, Result};
use crate::files::{BOM, can_reread, decompressed};
use crate::session::Session;
use crate::sql::{list, literal};

/// The UTF-8 copies of one load, each with the name of its original.
#[derive(Default)]
pub(super) struct Copies(Vec<(String, String, TempDir)>);

impl Copies {
    /// The path under which the file `name` is UTF-8.
    pub fn as_utf8(
        &mut self,
        session: &Session,
        name: &str,
        options: &ReaderOptions,
    ) -> Result<String> {
        if !can_reread(name) {
            return Ok(name.into());
        }
        let root = temp_root(session)?;
        session.with_file(name, |file| {
            let mut text = decompressed(name, file)?;
            let Some(encoding) = options.encoding_of(&mut text)? else {
                return Ok(name.into());
            };
            let (copies, folder) = folder_for(name, &root)?;
            let path = folder.join("text").to_string_lossy().to_string();
            decode(&mut text, encoding, &mut File::create_new(&path)?, true)?;
            self.0.push((path.clone(), name.into(), copies));
            Ok(path)
        })
    }

    /// SQL for the name of the file that was read under `path`.
    pub fn original(&self, path: &str) -> String {
        let pairs = self
            .0
            .iter()
            .map(|it| format!("({}, {})", literal(&it.0), literal(&it.1)));
        match self.0.is_empty() {
            true => path.into(),
            false => format!(
                "coalesce((SELECT c.name FROM (VALUES {}) AS c(path, name) WHERE c.path = {path}), {path})",
                list(pairs)
            ),
        }
    }

    pub fn explain(&self, mut error: Error) -> Error {
        self.0
            .iter()
            .for_each(|it| error.message = error.message.replace(&it.0, &it.1));
        error
    }
}

pub(super) fn malformed(encoding: &'static Encoding) -> String {
    format!(
        "is not {}; name its encoding, as in encoding := 'windows-1252'",
        encoding.name()
    )
}

/// Writes `text` as UTF-8, with a BOM so that it is never decoded again. Unless it `is_whole`, it
/// may end within a character.
pub fn decode(
    text: &mut impl BufRead,
    encoding: &'static Encoding,
    copy: &mut File,
    is_whole: bool,
) -> io::Result<()> {
    let (mut decoder, mut decoded) = (encoding.new_decoder(), vec![0; 1 << 16]);
    copy.write_all(BOM)?;
    loop {
        let bytes = text.fill_buf()?;
        let is_end = bytes.is_empty();
        let (outcome, read, written) =
            decoder.decode_to_utf8_without_replacement(bytes, &mut decoded, is_end && is_whole);
        text.consume(read);
        copy.write_all(&decoded[..written])?;
        match outcome {
            DecoderResult::Malformed(..) => {
                return Err(io::Error::other(format!("it {}", malformed(encoding))));
            }
            _ if is_end => return Ok(()),
            _ => {}
        }
    }
}

/// With no external access, DuckDB can still read its own temp directory.
pub fn temp_root(session: &Session) -> Result<PathBuf> {
    let is_confined = session.setting("enable_external_access")?.as_deref() == Some("false");
    let own = session.setting("temp_directory")?;
    let own = own.filter(|it| is_confined && !it.is_empty());
    Ok(own.map_or_else(std::env::temp_dir, PathBuf::from))
}

/// A new folder in `root`, and one in that which gives the same hive columns as that of the file `name`.
pub fn folder_for(name: &str, root: &Path) -> io::Result<(TempDir, PathBuf)> {
    fs::create_dir_all(root)?;
    let copies = TempDir::with_prefix_in("duckstring", root)?;
    let mut folders = name.split(['/', '\\']);
    folders.next_back();
    let mut folder = copies.path().to_path_buf();
    folder.extend(folders.filter(|it| it.contains('=')));
    fs::create_dir_all(&folder).map(|()| (copies, folder))
}
