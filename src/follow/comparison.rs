//! Finds the keys in which a follower differs from its source, from a few of their columns.
//!
//! The source's values are cast to the stored types. One that does not fit is a difference.

use crate::collection::{Executor, Scratch};
use crate::error::Result;
use crate::inlet::expired::unexpired;
use crate::inlet::feed::{self, Truncation, sequence};
use crate::inlet::keyed::erased::ErasedKeys;
use crate::inlet::schema::{collated_like, fits};
use crate::inlet::{Input, OnSchemaChange, TRUNCATES, keyed};
use crate::session::Session;
use crate::sql::{Column, Join, Query, WEIGHT, all, find, large, list, named, names, query, zset};
use crate::store::{FeedTable, Mode, Trickle};

/// From this many rows, it pays to find first which buckets of keys differ.
const WORTH_BUCKETS: u64 = 50_000;
const FINGERPRINT: &str = "_duckstring_print";
const BUCKET: &str = "_duckstring_bucket";
const FITS: &str = "_duckstring_fits";

pub struct Comparison<'a> {
    pub session: &'a Session,
    pub trickle: &'a Trickle,
    /// The follower's rows.
    pub own: Query,
    pub source: &'a Input,
    /// Whether a second scan of the source costs less than a copy of the first.
    pub is_local: bool,
    pub erased: &'a ErasedKeys,
    pub policy: OnSchemaChange,
}

pub struct Differences {
    /// The keys that the source has other rows for, in its types.
    pub wanted: Scratch,
    /// The keys of the stored rows that the source does not have, in the stored types.
    pub stale: Option<Scratch>,
}

impl Comparison<'_> {
    /// Compares the key and `columns`, as they will be once the source's rows `fetched` are written.
    pub fn differences(&self, columns: &[Column], fetched: Option<&Query>) -> Result<Differences> {
        let key = self.trickle.key_columns();
        let sequence = named(&self.trickle.columns, &self.trickle.feed.sequence_by);
        if sequence.is_empty() {
            return self.other_rows(&key, columns, fetched);
        }
        Ok(Differences {
            wanted: self.wanted(&key, &self.later_events(&key, &sequence, fetched)?)?,
            stale: None,
        })
    }

    /// How many rows of `keys` have a key that the source lacks, and how many one that it has.
    pub fn absent_and_present(&self, keys: &Query) -> Result<[u64; 2]> {
        let matching = zset::same_key(&self.trickle.key_columns(), "t", "d");
        let theirs = keyed::as_stored_keys(self.trickle, self.source)?;
        let counts = self.session.query_row(&sql!(
            "SELECT (SELECT count(*) FROM {keys} AS t ANTI JOIN {theirs} AS d \
             ON {matching}), \
             (SELECT count(*) FROM {keys})"
        ))?;
        Ok([counts.count(0), counts.count(1) - counts.count(0)])
    }

    fn other_rows(
        &self,
        key: &[Column],
        columns: &[Column],
        fetched: Option<&Query>,
    ) -> Result<Differences> {
        let (session, is_merge) = (self.session, self.trickle.mode == Mode::Merge);
        let compared = with(key, columns);
        let others = compared[key.len()..].iter().map(Column::quoted);
        let others = list(others.chain([FITS.into()]));
        let side = |rows: &Query, weight: i64| {
            // A misfit's cast could pass for a stored value.
            query!(
                "SELECT * EXCLUDE ({others}), _duckstring_fingerprint({}, {FITS}) AS {FINGERPRINT}, \
                 {weight} AS {WEIGHT} FROM {rows}",
                names(&compared)
            )
        };
        let live = |relation: &Query| -> Result<Query> {
            let mut rows = self.rows_of(&unexpired(self.trickle, relation, &self.source.columns));
            if self.trickle.feed.delete_when.is_some() {
                rows = feed::survivors(session, self.trickle, rows, self.policy)?;
            }
            Ok(self.as_stored(&rows.relation, key, &compared))
        };
        let mut own = self.own.clone();
        if let Some(fetched) = fetched.filter(|_| is_merge) {
            let replaced = keyed::as_stored_keys(self.trickle, &self.rows_of(fetched))?;
            let matching = zset::same_key(key, "t", "d");
            own = own.against(Join::Anti, &replaced, matching);
        }
        let own = own.select(format!("{}, true AS {FITS}", names(&compared)));
        let mut sides = vec![side(&live(&self.source.relation)?, 1), side(&own, -1)];
        if let Some(fetched) = fetched {
            sides.push(side(&live(fetched)?, -1));
        }
        let is_large = self.trickle.rows > large(WORTH_BUCKETS);
        if is_large && !self.is_local {
            sides[0] = session.scratch(&sides[0])?.query();
        }
        let mut both = Query::union_by_name(sides);
        if is_large {
            both = self.in_differing_buckets(&both)?;
        }
        // An append Trickle keeps what its source has lost, and skips a row that comes twice.
        let differs = match is_merge {
            true => sql!("sum({WEIGHT} | 0) <> 0"),
            false => sql!("min({WEIGHT}) > 0"),
        };
        let as_given = (0..key.len()).map(given);
        let carried = key.iter().map(Column::quoted).chain(as_given);
        let differing = session.scratch(&query!(
            "SELECT {}, sum({WEIGHT} | 0) AS {WEIGHT} FROM {both} \
             GROUP BY {FINGERPRINT} HAVING {differs}",
            list(carried.map(|name| sql!("any_value({name}) AS {name}")))
        ))?;
        if differing.rows == 0 {
            return Ok(Differences {
                wanted: differing,
                stale: None,
            });
        }
        let stale = session.scratch(&differing.removed().select(names(key)))?;
        Ok(Differences {
            wanted: self.wanted(key, &differing.added())?,
            stale: (stale.rows > 0).then_some(stale),
        })
    }

    /// Sums up `both` in one scan that needs no memory, and keeps the rows that may differ.
    fn in_differing_buckets(&self, both: &Query) -> Result<Query> {
        let buckets = (self.trickle.rows / 256).clamp(16, 1 << 15);
        let mask = buckets.next_power_of_two() - 1;
        let bucket = format!("CAST({FINGERPRINT} & CAST({mask} AS UHUGEINT) AS SMALLINT)");
        let differing = self.session.scratch(&query!(
            "SELECT {bucket} AS {BUCKET} FROM {both} GROUP BY 1 \
             HAVING bit_xor({FINGERPRINT}) <> 0 OR sum({WEIGHT} | 0) <> 0"
        ))?;
        Ok(match differing.rows {
            0 => both.limit(0),
            _ => both.filter(format!("{bucket} IN {}", differing.select(BUCKET))),
        })
    }

    /// The source's events that neither a stored row nor a remembered deletion has overtaken.
    fn later_events(
        &self,
        key: &[Column],
        sequence: &[Column],
        fetched: Option<&Query>,
    ) -> Result<Query> {
        let identity = with(key, sequence);
        let theirs =
            |rows: &Query| collated_like(self.trickle, &self.as_stored(rows, key, &identity));
        let mut known = vec![self.own.clone()];
        // An event with a marker does not outdate those before it.
        let outdating = fetched.filter(|_| self.trickle.feed.unchanged.is_none());
        known.extend(outdating.map(|rows| theirs(rows).filter(FITS)));
        let deletions = self
            .trickle
            .remembered(self.session, FeedTable::Deletions, &identity)?;
        known.extend(deletions.map(|table| table.rows()));
        let known = known.iter().map(|rows| rows.select(names(&identity)));
        let ranks = sequence::ranks(sequence);
        let (mut ranked, mut is_overtaken) = ("*".to_string(), "true".to_string());
        for (at, value) in ranks.iter().enumerate().rev() {
            let rank = format!("_duckstring_rank_{at}");
            ranked += &format!(", {value} AS {rank}");
            is_overtaken =
                format!("(t.{rank} > d.{rank} OR (t.{rank} = d.{rank} AND {is_overtaken}))");
        }
        // The inlet refuses texts that it cannot order, so it must get to see them.
        let texts = sequence.iter().filter(|column| column.is_text());
        let is_ordered = all(texts.map(|column| {
            let [t, d] =
                ["t", "d"].map(|side| format!("CAST({side}.{} AS VARCHAR)", column.quoted()));
            sql!(
                "CASE WHEN length({t}) = length({d}) THEN true \
                 ELSE {} IS NOT NULL AND {} IS NOT NULL END",
                sequence::instant(&t),
                sequence::instant(&d)
            )
        }));
        let on = format!(
            "{} AND CASE WHEN d.{FITS} THEN {is_overtaken} AND {is_ordered} END",
            zset::same_key(key, "t", "d")
        );
        let events = theirs(&self.untruncated(sequence)?).select(&ranked);
        let known = Query::union_all(known).select(&ranked);
        let later = events.alias("d").join(Join::Anti, &known.alias("t"), on);
        // Any earlier event of a key with a marker may bring its value, so a run reads them all.
        let marked =
            feed::marked_keys(self.session, self.trickle, &identity)?.filter(|_| fetched.is_some());
        let earlier =
            marked.map(|it| events.against(Join::Semi, &it, zset::same_key(key, "t", "d")));
        Ok(Query::union_all([later].into_iter().chain(earlier)))
    }

    /// The source's events, less those that a remembered truncation has overtaken or is.
    fn untruncated(&self, sequence: &[Column]) -> Result<Query> {
        let (session, all) = (self.session, self.rows_of(&self.source.relation));
        let has_types = self
            .theirs(sequence)
            .iter()
            .zip(sequence)
            .all(|(a, b)| a.is_text() == b.is_text());
        let Some(truncation) =
            Truncation::highest(session, self.trickle, sequence, None)?.filter(|_| has_types)
        else {
            return Ok(all.relation);
        };
        let all = feed::with_verdicts(session, self.trickle, all, self.policy)?;
        Ok(all
            .relation
            .filter(format!("NOT {}", truncation.is_after_row(TRUNCATES))))
    }

    /// The source's own values for the keys of `rows`, less the erased ones.
    fn wanted(&self, key: &[Column], rows: &Query) -> Result<Scratch> {
        let keys = rows.select(list((0..).zip(key).map(|(at, it)| it.item(given(at)))));
        let keys = self.erased.others(&keys, &self.theirs(key));
        self.session.scratch(&keys)
    }

    /// The source's columns of these names, which it must have.
    pub fn theirs(&self, columns: &[Column]) -> Vec<Column> {
        let theirs = |column: &Column| find(&self.source.columns, &column.name).cloned();
        columns.iter().filter_map(theirs).collect()
    }

    fn rows_of(&self, relation: &Query) -> Input {
        Input {
            relation: relation.clone(),
            columns: self.source.columns.clone(),
        }
    }

    /// The source's `rows` in the stored `columns`, with whether they fit and their key as given.
    fn as_stored(&self, rows: &Query, key: &[Column], columns: &[Column]) -> Query {
        let (mut values, mut exact) = (vec![], vec![]);
        for (theirs, stored) in self.theirs(columns).iter().zip(columns) {
            let mut value = format!("s.{}", theirs.quoted());
            if !theirs.has_type_of(stored) {
                value = theirs.cast("TRY_CAST", &value, stored);
                exact.push(fits(theirs, stored));
            }
            values.push(stored.item(value));
        }
        let key = key.iter().enumerate();
        values.extend(key.map(|(at, column)| format!("s.{} AS {}", column.quoted(), given(at))));
        rows.alias("s")
            .select(format!("{}, {} AS {FITS}", list(values), all(exact)))
    }
}

/// The name under which a part of the key is carried as the source has it.
fn given(at: usize) -> String {
    format!("_duckstring_given_{at}")
}

/// `key`, and then those of `columns` that are not in it.
fn with(key: &[Column], columns: &[Column]) -> Vec<Column> {
    let others = columns.iter().filter(|column| !key.contains(column));
    key.iter().chain(others).cloned().collect()
}
