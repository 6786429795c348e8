//! Finds where the last line of a CSV or JSON file starts, if it has no line end yet.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use csv::ByteRecord;
use serde::de::IgnoredAny;

use super::layout::Layout;
use crate::files::{BOM, first_byte};
use crate::sql::join;

const HEAD_BYTES: u64 = 1 << 22;
/// Follows a file's text, and is a record of its own unless a quote was left open.
const END: &[u8] = b"\n\x01\n";

/// [`Layout::of`] for one load.
pub type LayoutOf<'a> = &'a dyn Fn(&str) -> Option<Layout>;

pub struct LastLine {
    pub start: u64,
    pub kind: Kind,
}

pub enum Kind {
    Blank,
    Header,
    /// It lacks a field, a closing quote or bracket, or the end of a character.
    Malformed,
    /// A CSV line that may be a row, and how a file of just that line is read.
    Row(Vec<u8>, Layout),
}

pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// `None` unless `file` ends within a JSON record on a line of its own. A whole one cannot grow.
pub fn of_json(mut file: &File) -> io::Result<Option<LastLine>> {
    file.rewind()?;
    if first_byte(&mut BufReader::new(file))? == Some(b'[') {
        return Ok(None);
    }
    let start = line_start(file)?;
    let line = from(file, start)?;
    let line = line.strip_prefix(BOM).unwrap_or(&line);
    let is_cut = line.starts_with(b"{")
        && serde_json::from_slice::<IgnoredAny>(line).is_err_and(|error| error.is_eof());
    Ok(is_cut.then_some(LastLine {
        start,
        kind: Kind::Malformed,
    }))
}

/// A quoted value may have line ends in it, so the line is the file's last record.
pub fn of_csv(mut file: &File, layout_of: LayoutOf) -> io::Result<LastLine> {
    let (start, size) = (line_start(file)?, file.metadata()?.len());
    let earlier = layout_of(&head(file, start)?);
    let is_first = earlier.is_none();
    let Some(layout) = earlier.or(layout_of(&head(file, size)?)) else {
        let kind = Kind::Blank;
        return Ok(LastLine { start, kind });
    };
    if is_first && layout.has_header {
        let kind = Kind::Header;
        return Ok(LastLine { start, kind });
    }
    file.rewind()?;
    let mut reader = layout.records(file.chain(END));
    // Where the last two records start, and how many fields each has.
    let (mut record, mut last_two) = (ByteRecord::new(), [(0, 0); 2]);
    let mut is_closed = false;
    while reader.read_byte_record(&mut record)? {
        let at = record.position().map_or(0, |it| it.byte());
        last_two = [last_two[1], (at, record.len())];
        is_closed = record.as_slice() == END.trim_ascii();
    }
    let (at, width) = last_two[usize::from(!is_closed)];
    let mut line = from(file, at)?;
    let blank = line.iter().take_while(|it| is_line_end(**it)).count();
    line.drain(..blank);
    // After a separator and a space, only DuckDB's reader knows a quote.
    let fits = width == layout.columns.len() || (layout.is_spaced && width > layout.columns.len());
    let kind = match str::from_utf8(&line) {
        Ok(text) if text.trim().is_empty() => Kind::Blank,
        Ok(_) if is_closed && fits => Kind::Row(line, layout.below_header()),
        _ => Kind::Malformed,
    };
    let start = at + blank as u64;
    Ok(LastLine { start, kind })
}

/// The lines of the first `size` bytes, as [`Layout::of`] takes them.
fn head(mut file: &File, size: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(size.min(HEAD_BYTES)).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(bytes.strip_prefix(BOM).unwrap_or(&bytes));
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines = text.lines().map(|it| if it.is_empty() { " " } else { it });
    Ok(join(lines, "\n"))
}

fn line_start(mut file: &File) -> io::Result<u64> {
    file.rewind()?;
    let (mut text, mut read, mut start) = (BufReader::new(file), 0, 0);
    loop {
        let bytes = text.fill_buf()?;
        if bytes.is_empty() {
            return Ok(start);
        }
        if let Some(at) = bytes.iter().rposition(|it| is_line_end(*it)) {
            start = read + at as u64 + 1;
        }
        let length = bytes.len();
        read += length as u64;
        text.consume(length);
    }
}

fn from(mut file: &File, start: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
