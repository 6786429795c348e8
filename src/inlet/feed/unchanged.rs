//! Markers that stand for a value which an event left as it was.
//!
//! An event carries a flag in place of each marker. Where a key's latest event has one, the row takes
//! the value of the latest event that has none; a deletion gives NULL. The feed remembers the
//! sequences of those two events, so that one which arrives between them can still take over.

use super::sequence::{self, KNOWN};
use crate::collection::{Executor, key_match};
use crate::error::Result;
use crate::inlet::input::{DELETES, Input};
use crate::inlet::keyed::with_keys;
use crate::session::Session;
use crate::sql::{
    Column, FRESHNESS, Join, Query, TableName, find, is_reserved, list, literal, names, zset,
};
use crate::store::{Feed, FeedTable, Trickle, Writer};

/// In the table of markers: the column's name in lower case, and whether the entry is for the event
/// with the marker or for the one with the value.
const COLUMN: &str = "_duckstring_column";
const IS_MARKER: &str = "_duckstring_is_marker";

fn flag(column: &Column) -> Column {
    Column::new(
        format!("_duckstring_same_{}", column.name.to_ascii_lowercase()),
        "BOOLEAN",
    )
}

/// `input` with NULL and a flag in place of each marker.
pub fn flagged(mut input: Input, feed: &Feed, key: &[String]) -> Input {
    let Some(marker) = &feed.unchanged else {
        return input;
    };
    let (mut items, mut flags) = (vec![], vec![]);
    for column in &input.columns {
        let (name, marker) = (column.quoted(), literal(marker));
        let is_identity = key
            .iter()
            .chain(&feed.sequence_by)
            .any(|it| it.eq_ignore_ascii_case(&column.name));
        let is_marker = match &*column.ty {
            _ if is_identity || is_reserved(&column.name) => None,
            "BLOB" => Some(sql!("{name} = encode({marker})")),
            "VARCHAR" => Some(sql!("encode({name}) = encode({marker})")),
            "JSON" => Some(sql!(
                "CAST({name} AS VARCHAR) = CAST(to_json({marker}) AS VARCHAR)"
            )),
            _ => None,
        };
        let Some(is_marker) = is_marker.map(|it| format!("coalesce({it}, false)")) else {
            items.push(name);
            continue;
        };
        items.push(column.item(format!("CASE WHEN NOT {is_marker} THEN {name} END")));
        flags.push((flag(column), is_marker));
    }
    items.extend(flags.iter().map(|(flag, is_marker)| flag.item(is_marker)));
    input.relation = input.relation.select(list(items));
    input.columns.extend(flags.into_iter().map(|it| it.0));
    input
}

/// For a feed with no sequence: the `batch`, which has `columns`, with the stored value for each flag.
pub fn over_stored(
    session: &Session,
    writer: &Writer,
    batch: &Query,
    columns: &[Column],
    key: &[Column],
) -> Result<Query> {
    let marked = Vec::from_iter(
        columns
            .iter()
            .filter(|it| find(columns, &flag(it).name).is_some()),
    );
    if marked.is_empty() || writer.is_new() {
        return Ok(batch.clone());
    }
    let stored = with_keys(session, writer, batch, key)?;
    Ok(marked.iter().fold(batch.clone(), |rows, it| {
        with_values(&rows, it, &stored, key)
    }))
}

/// `rows`, where each flagged `column` is that of the row of `values` with the same key.
fn with_values(rows: &Query, column: &Column, values: &Query, key: &[Column]) -> Query {
    let (name, flag) = (column.quoted(), flag(column).quoted());
    let value = column.item(format!(
        "CASE WHEN t.{flag} THEN d.{name} ELSE t.{name} END"
    ));
    let pairs = rows.against(Join::Left, values, zset::same_key(key, "t", "d"));
    pairs.select(format!("t.* REPLACE ({value})"))
}

/// The rows of a Trickle whose latest event has a marker, so that an earlier one can still change them.
pub fn marked_keys(
    session: &Session,
    trickle: &Trickle,
    identity: &[Column],
) -> Result<Option<Query>> {
    let table = trickle.remembered(session, FeedTable::Markers, identity)?;
    let same = zset::same_key(identity, "t", "d");
    Ok(table.map(|it| {
        trickle
            .state()
            .against(Join::Semi, &it.rows().filter(IS_MARKER), same)
    }))
}

/// The markers of the keys that one batch touches.
pub struct Markers<'a> {
    session: &'a Session,
    key: &'a [Column],
    identity: &'a [Column],
    /// The columns that have any, each with whether the batch has a flag for it.
    columns: Vec<(Column, bool)>,
    /// The table, and the entries that the last run to touch each key left there.
    known: Option<(TableName, Query)>,
}

impl<'a> Markers<'a> {
    /// `given` are the batch's columns, flags included.
    pub fn of(
        session: &'a Session,
        table: Option<TableName>,
        (batch, given): (&Query, &[Column]),
        keys: &Query,
        [key, identity, columns]: [&'a [Column]; 3],
    ) -> Result<Self> {
        let (mut known, mut marked) = (None, vec![]);
        if let Some(table) = table {
            let entries = table
                .rows()
                .against(Join::Semi, keys, key_match(session, keys, key)?);
            let is_last = sql!(
                "{FRESHNESS} = max({FRESHNESS}) OVER (PARTITION BY {})",
                names(key)
            );
            let entries = session.scratch(&entries.select("*").qualify(is_last))?;
            marked = session.texts(&entries.group_by(COLUMN, COLUMN).sql())?;
            known = Some((table, entries.query()));
        }
        let has_flag = |it: &Column| find(given, &flag(it).name).is_some();
        let flagged = Vec::from_iter(columns.iter().filter(|it| has_flag(it)));
        if !flagged.is_empty() {
            let tests = flagged
                .iter()
                .map(|it| sql!("bool_or({})", flag(it).quoted()));
            let found = session.query_row(&batch.select(list(tests)).sql())?;
            let found = flagged
                .iter()
                .enumerate()
                .filter(|(at, _)| found.is_true(*at));
            marked.extend(found.map(|(_, it)| it.name.to_ascii_lowercase()));
        }
        let columns = columns
            .iter()
            .filter(|it| marked.contains(&it.name.to_ascii_lowercase()));
        Ok(Self {
            columns: columns.map(|it| (it.clone(), has_flag(it))).collect(),
            session,
            key,
            identity,
            known,
        })
    }

    pub fn flags(&self) -> Vec<Column> {
        self.columns.iter().map(|it| flag(&it.0)).collect()
    }

    /// The batch, with all of [`Self::flags`].
    pub fn as_given(&self, batch: &Query) -> Query {
        let lacking = self
            .columns
            .iter()
            .filter(|it| !it.1)
            .map(|it| flag(&it.0).item("false"));
        batch.select(list(["*".into()].into_iter().chain(lacking)))
    }

    fn entries(&self, column: &Column, is_marker: bool) -> Option<Query> {
        let name = literal(&column.name.to_ascii_lowercase());
        Some(
            self.known
                .as_ref()?
                .1
                .filter(format!("{COLUMN} = {name} AND {IS_MARKER} = {is_marker}")),
        )
    }

    /// Whether the stored row `t` came from an event with a marker in `column`.
    fn was_marked(&self, column: &Column) -> String {
        self.entries(column, true)
            .map_or("false".into(), |entries| {
                format!(
                    "EXISTS {}",
                    entries
                        .alias("d")
                        .filter(zset::same_key(self.identity, "t", "d"))
                )
            })
    }

    /// The events that the `stored` rows came from.
    pub fn as_received(&self, stored: &Query) -> Query {
        self.columns
            .iter()
            .fold(stored.clone(), |rows, (column, _)| {
                let rows = rows.alias("t").select(format!(
                    "t.*, {}",
                    flag(column).item(self.was_marked(column))
                ));
                let value = format!(
                    "CASE WHEN NOT {} THEN {} END",
                    flag(column).quoted(),
                    column.quoted()
                );
                rows.select(format!("* REPLACE ({})", column.item(value)))
            })
    }

    /// For each column, the event that gives its value to each of the `winners` with a flag there.
    /// `standing` leaves out what was truncated.
    pub fn values(
        &self,
        events: &Query,
        winners: &Query,
        stored: Option<&Query>,
        sequence: &[Column],
        standing: impl Fn(&Query) -> Query,
    ) -> Result<Vec<Query>> {
        let (identity, same) = (names(self.identity), zset::same_key(self.key, "t", "d"));
        let of = |(column, _): &(Column, bool)| {
            let (name, flag) = (column.quoted(), flag(column).quoted());
            // A real event comes before what is remembered of it.
            let whole = events.filter(format!("{flag} IS NOT TRUE"));
            let mut all = vec![whole.select(format!("{identity}, {name}, true AS {KNOWN}"))];
            if let Some((entries, stored)) = self.entries(column, false).zip(stored) {
                let stored = stored.alias("t").filter(self.was_marked(column));
                let pairs = standing(&entries).against(Join::Inner, &stored, &same);
                let own = list(self.identity.iter().map(|it| format!("t.{}", it.quoted())));
                all.push(pairs.select(format!("{own}, d.{name}, false")));
            }
            let wanted = Query::union_all(all).against(Join::Semi, &winners.filter(flag), &same);
            let latest = sequence::latest(&wanted.select("*"), self.key, sequence);
            Ok(self.session.scratch(&latest)?.query())
        };
        self.columns.iter().map(of).collect()
    }

    pub fn filled(&self, winners: &Query, values: &[Query]) -> Query {
        let pairs = self.columns.iter().zip(values);
        pairs.fold(winners.clone(), |rows, ((column, _), values)| {
            with_values(&rows, column, values, self.key)
        })
    }

    /// Adds this run's entries. Of the earlier ones, it keeps those that a replay would start from.
    pub fn remember(&self, writer: &Writer, winners: &Query, values: &[Query]) -> Result<()> {
        if let Some((table, last)) = &self.known {
            let is_older = format!(
                "{} AND t.{FRESHNESS} < d.{FRESHNESS}",
                zset::same_key(self.key, "t", "d")
            );
            let last = last.select(format!("DISTINCT {}, {FRESHNESS}", names(self.key)));
            self.session
                .execute(table.delete_matches(&last, is_older))?;
        }
        let mut entries = vec![];
        for ((column, _), values) in self.columns.iter().zip(values) {
            let marked = winners.filter(format!("{} AND NOT {DELETES}", flag(column).quoted()));
            let (identity, name) = (
                names(self.identity),
                literal(&column.name.to_ascii_lowercase()),
            );
            entries.extend([(&marked, true), (values, false)].map(|(rows, is_marker)| {
                rows.select(format!(
                    "{identity}, {name} AS {COLUMN}, {is_marker} AS {IS_MARKER}"
                ))
            }));
        }
        let own = [
            Column::new(COLUMN, "VARCHAR"),
            Column::new(IS_MARKER, "BOOLEAN"),
        ];
        match entries.is_empty() {
            true => Ok(()),
            false => writer.remember(
                FeedTable::Markers,
                &[self.identity, &own].concat(),
                &Query::union_all(entries),
            ),
        }
    }
}
