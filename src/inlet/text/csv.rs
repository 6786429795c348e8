//! Reads the lines of CSV files, and refuses one that is damaged.

use super::layout::{HEAD_LINES, Layout};
use super::{Load, Syntax, known_names};
use crate::error::Result;
use crate::inlet::input::has_values;
use crate::session::Row;
use crate::session::Session;
use crate::sql::{Column, Query, all, any, find, join, labels, list, literal, query};
use crate::store::Writer;

/// Takes mixed line ends and lines of spaces, but also a lost field and an open quote.
const LENIENT: &str = ", strict_mode = false, null_padding = true, parallel = false";

pub fn is_csv(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let path = path.trim_end_matches(".gz").trim_end_matches(".zst");
    matches!(path.rsplit_once('.'), Some((_, "csv" | "tsv" | "txt")))
}

pub fn read(load: &mut Load, writer: &Writer) -> Result<()> {
    let (session, known) = (load.session, known_names(writer));
    let head_lines = HEAD_LINES.saturating_add(load.reader.skip.unwrap_or(0));
    let groups = load.grouped(|file| {
        let layout = match load.layouts.get(file) {
            Some(known) => Some(known.clone()),
            None => {
                let head = session.texts(&format!("{} LIMIT {head_lines}", lines(file)))?;
                Layout::of(&join(head, "\n"), load.reader, &known)
            }
        };
        if layout.iter().any(|it| it.skipped_records.is_none()) {
            bail!("a quote does not close in the lines of {file} that skip leaves out; correct it, or give another skip");
        } else if let Some(layout) = layout.as_ref().filter(|it| it.is_in_doubt) {
            bail!(
                "the first line of {file} ({}) may be a header or a row; say which with header := true or false",
                labels(&layout.columns)
            );
        }
        layout
            .map(|layout| Ok((leniency(session, file, &layout)?, layout)))
            .transpose()
    })?;
    let mut selects = Vec::new();
    for ((leniency, layout), files) in &groups {
        let columns = &layout.columns;
        let reader = layout.reader(files, &format!("{leniency}{}", load.options));
        let mut folders = session
            .describe(&query!("FROM {reader}"))?
            .split_off(columns.len());
        folders.retain(|folder| find(columns, &folder.name).is_none());
        let mut texts = Vec::from_iter(layout.fields());
        for text in texts.iter_mut().skip(1).filter(|_| layout.is_spaced) {
            *text = sql!("nullif(regexp_replace({text}, '^ ', ''), '')");
        }
        let values = texts.iter().zip(columns).map(|(text, c)| c.item(text));
        let values = list(values.chain(folders.iter().map(Column::quoted)));
        // A filter slows the reader, and the strict one takes spaces only for a lone column.
        let mut kept = Vec::from_iter(texts[1..].iter().map(|text| format!("{text} IS NOT NULL")));
        kept.push(match leniency.is_empty() && columns.len() > 1 {
            true => "true".into(),
            false => sql!("coalesce(trim(_duckstring_0) <> '', true)"),
        });
        selects.push(query!("SELECT {values} FROM {reader} WHERE {}", any(kept)));
    }
    session.scratch_as(load.rows.clone(), &Query::union_by_name(selects))?;
    let layouts = || groups.iter().map(|((_, layout), _)| layout);
    // An empty line is a NULL only where there is one column.
    if layouts().any(|layout| layout.columns.len() > 1) {
        let columns = layouts().flat_map(|layout| &layout.columns);
        let is_empty = all(columns.map(|column| column.quoted() + " IS NULL"));
        session.execute(load.rows.delete(is_empty))?;
    }

    let separators = layouts().map(|layout| layout.separator);
    let syntax = match separators.max_by_key(|it| *it == ';') {
        Some(';') => Syntax::Semicolons,
        Some(',') => Syntax::Commas,
        _ => Syntax::Tabs,
    };
    let columns = session.describe(&load.rows.rows())?;
    let header = list(groups[0].0.1.columns.iter().map(|column| &column.name));
    let advice = format!(
        "({header}); if that line is a title, leave it out with skip :=, and if it is a row, give header := false"
    );
    for (at, column) in columns.iter().enumerate() {
        let is_unnamed = layouts().any(|layout| layout.unnamed.contains(column));
        if is_unnamed && find(&writer.trickle().columns, &column.name).is_none() {
            if !has_values(session, &load.rows.rows(), column)? {
                continue;
            }
            // Data frames write their index first, with no name.
            if at > 0 {
                bail!("the header does not name all its columns {advice}");
            }
        }
        load.add_column(&column.name, syntax);
    }
    let mut key = writer.wanted_key().iter();
    match key.find(|name| find(&columns, name).is_none()) {
        Some(name) => bail!("the pk column {name} is not among the file's columns {advice}"),
        None => Ok(()),
    }
}

/// The lines of `file` in order, however they end. An empty one is a space.
fn lines(file: &str) -> String {
    sql!(
        "SELECT coalesce(line, ' ') AS line FROM read_csv({file}, auto_detect = false, \
         columns = struct_pack(line := 'VARCHAR'), \
         delim = '\x01', quote = '', escape = '', \
         strict_mode = false, parallel = false, hive_partitioning = false, \
         buffer_size = 4194304)"
    )
}

/// The options that `file` needs beyond its layout.
fn leniency(session: &Session, file: &str, layout: &Layout) -> Result<&'static str> {
    // Past a title or header whose line ends are mixed, the strict reader finds nothing.
    let count = sql!("SELECT count(*) FROM {}", layout.reader(file, ""));
    let has_rows = |rows: Vec<Row>| rows[0].count(0) > 0;
    if layout.skip == 0 && session.probe_query(&count).is_ok_and(has_rows) {
        return Ok("");
    }
    refuse_damage(session, file, layout).map(|()| LENIENT)
}

/// Fails on what the lenient reader would overlook.
fn refuse_damage(session: &Session, file: &str, layout: &Layout) -> Result<()> {
    let (between, quote, escape) = (layout.separator, layout.quote, layout.escape);
    let (skip, width) = (layout.skip, layout.columns.len());
    let quoted = format!(r"{quote}([^{quote}\{escape}]|\{escape}[{quote}\{escape}])*{quote}");
    let field = format!(r" *({quoted} *|[^{quote}{between}\n ][^{between}\n]*)?");
    let record = join(vec![field; width], &format!("[{between}]"));
    let sound = literal(&format!(r"^(({record}|[ \t{between}]*)\n)*"));
    let [between, quote] = [between, quote].map(|mark| literal(&mark.to_string()));
    // A line with the right fields and no quote is sound wherever it is.
    let doubtful = sql!(
        "(SELECT line, row_number() OVER () AS place FROM ({})) WHERE place > {skip} \
         AND (contains(line, {quote}) \
         OR len(string_split(line, {between})) <> {width})",
        lines(file)
    );
    // Only values of several lines make it necessary to hold them all at once.
    let unsound = sql!(r"FROM {doubtful} AND NOT regexp_full_match(line || e'\n', {sound})");
    if session.query(&format!("{unsound} LIMIT 1"))?.is_empty() {
        return Ok(());
    }
    let damage = session.query(&sql!(
        r"SELECT place, left(line, 100), contains(line, {quote})
        FROM {doubtful} QUALIFY row_number() OVER (ORDER BY place) = (
        SELECT len(string_split(regexp_extract(
        string_agg(line || e'\n', '' ORDER BY place), {sound}), e'\n')) FROM {doubtful})"
    ))?;
    let Some(row) = damage.first() else {
        return Ok(());
    };
    let (or_quote, option) = match row.bool(2) {
        Some(true) => (
            ", or a quote that does not close its field",
            "quote or escape",
        ),
        _ => ("", "null_padding"),
    };
    bail!(
        "line {} of {file} ({}) has another number of fields than the header{or_quote}; \
         correct it, give skip := if the header is further down, or read it in a query with DuckDB's {option}",
        row.count(0),
        row.str(1)
    )
}
