//! Finds the cut-off files that DuckDB would read as far as they go: gzip on 1.5, zstd, and a JSON
//! array that ends after a comma. Its readers refuse the other kinds themselves.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use flate2::bufread::MultiGzDecoder;

use super::{Local, is_remote};
use crate::error::Result;
use crate::session::Session;
use crate::session::is_duckdb_1;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
pub const BOM: &[u8] = b"\xef\xbb\xbf";
const BUFFER_BYTES: usize = 1 << 18;

/// Whether DuckDB decompresses a file of this name unasked.
pub fn is_compressed(name: &str) -> bool {
    let name = match name.split_once('?') {
        Some((url, _)) if is_remote(name) => url,
        _ => name,
    };
    let name = name.to_ascii_lowercase();
    name.ends_with(".gz") || name.ends_with(".zst")
}

/// `name` is a file that DuckDB has listed.
pub fn refuse_cut_off(session: &Session, name: &str, reader: TextReader) -> Result<()> {
    let TextReader { is_json, is_told } = reader;
    if !(is_json || is_told || is_compressed(name)) || !can_reread(name) {
        return Ok(());
    }
    let is_zstd = name.to_ascii_lowercase().ends_with(".zst");
    let fault = session.with_file(name, |file| {
        let size = file.size();
        let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
        let start = file.fill_buf()?;
        let last = if start.starts_with(GZIP) {
            let mut text = BufReader::new(MultiGzDecoder::new(file));
            match is_duckdb_1() {
                true => last_byte(text),
                false => match first_byte(&mut text) {
                    Ok(Some(b'[')) if is_json => last_byte(text),
                    other => other.map(|_| None),
                },
            }
        } else if start.starts_with(ZSTD) || (is_zstd && !is_told) {
            last_byte(BufReader::new(zstd::Decoder::with_buffer(file)?))
        } else if is_json && first_byte(&mut file)? == Some(b'[') {
            file.seek(SeekFrom::Start(size.saturating_sub(BUFFER_BYTES as u64)))?;
            last_byte(file)
        } else {
            Ok(None)
        };
        match last {
            Ok(Some(b',' | b'[')) if is_json => Ok(Some("its JSON array does not end")),
            Ok(_) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Ok(Some("its compressed stream does not end"))
            }
            Err(error) => Err(error),
        }
    })?;
    match fault {
        Some(fault) => bail!("{name} is cut off: {fault}; finish writing it, or copy it again"),
        None => Ok(()),
    }
}

/// The text of the file `name`, which is decompressed where DuckDB would.
pub fn decompressed<'a>(name: &str, file: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut file = BufReader::new(file);
    Ok(match file.fill_buf()? {
        _ if !is_compressed(name) => Box::new(file),
        start if start.starts_with(GZIP) => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        start if start.starts_with(ZSTD) => {
            Box::new(BufReader::new(zstd::Decoder::with_buffer(file)?))
        }
        _ => Box::new(file),
    })
}

/// A pipe can be read only once.
pub fn can_reread(name: &str) -> bool {
    is_remote(name) || Local::of(name).is_some()
}

/// The first that is not white space or a BOM. It is left to be read.
pub fn first_byte(text: &mut impl BufRead) -> io::Result<Option<u8>> {
    loop {
        let bytes = text.fill_buf()?;
        let rest = bytes.strip_prefix(BOM).unwrap_or(bytes).trim_ascii_start();
        if bytes.is_empty() || !rest.is_empty() {
            return Ok(rest.first().copied());
        }
        let blank = bytes.len();
        text.consume(blank);
    }
}

/// The last that is not white space.
fn last_byte(mut text: impl Read) -> io::Result<Option<u8>> {
    let (mut buffer, mut last) = (vec![0; BUFFER_BYTES], None);
    loop {
        match text.read(&mut buffer)? {
            0 => return Ok(last),
            read => last = buffer[..read].trim_ascii_end().last().copied().or(last),
        }
    }
}

/// A call of one of DuckDB's CSV and JSON readers.
#[derive(Clone, Copy)]
pub struct TextReader {
    pub(super) is_json: bool,
    /// Whether it was given a compression, so that a file's name says nothing.
    pub(super) is_told: bool,
}

impl TextReader {
    pub fn of(function: &str, is_told: bool) -> Option<Self> {
        let is_json = function.starts_with("read_json") || function.starts_with("read_ndjson");
        (is_json || function.starts_with("read_csv")).then_some(Self { is_json, is_told })
    }
}
