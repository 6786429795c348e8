//! The steps that apply a change to a collection, and log it.

use super::stats::{StoredChange, Summary};
use super::step::Step;
use crate::error::Error;
use crate::sql::{
    Column, Join, Query, Statement, TableName, WEIGHT, all, find, large, list, named, names, shown,
    zset,
};

/// The text of fewer rows is compared in about the time that a second statement takes.
const MANY_ROWS: u64 = 20_000;

#[derive(Clone)]
pub struct Collection {
    pub table: TableName,
    /// The table's rows, or those of them that a change is judged against.
    pub rows: Query,
    /// How many rows the table has, if that is known.
    pub size: Option<u64>,
    pub columns: Vec<Column>,
    /// Empty for a bag.
    pub key: Vec<Column>,
    /// Whether a change is sure to keep the key unique.
    pub key_is_proven: bool,
    /// Unique columns that find a row of a table which has no key.
    pub inner_key: Vec<Column>,
    /// The columns that it is ordered by.
    pub cluster: Vec<Column>,
    /// Whether its text might compare under a collation.
    pub may_collate: bool,
    pub log: Option<Log>,
}

/// A table of changes.
#[derive(Clone)]
pub struct Log {
    pub table: TableName,
    /// The select items that say which write a row is from.
    pub stamp: String,
}

fn duplicate_key_error(key: &str) -> Error {
    error!(
        "duplicate key {key}; each key must occur once, so remove the duplicates or choose another pk"
    )
}

/// A query that shows each key which `rows` repeats.
pub fn duplicate_key(rows: &Query, key: &[Column]) -> Query {
    // A window sorts, and so gets by on less memory than a GROUP BY of distinct keys.
    let is_repeated = sql!("row_number() OVER (PARTITION BY {}) > 1", names(key));
    let repeats = rows.select(names(key)).qualify(is_repeated);
    repeats.alias("t").select(shown(key, "t")).order_by(1)
}

pub fn refuse_duplicate_keys(rows: &Query, key: &[Column]) -> Vec<Step> {
    let refusal = || Step::Refuse(duplicate_key(rows, key), duplicate_key_error);
    Vec::from_iter((!key.is_empty()).then(refusal))
}

impl Collection {
    pub fn new(table: &TableName, columns: &[Column], key: &[String]) -> Self {
        Self {
            table: table.clone(),
            rows: table.rows(),
            size: None,
            columns: columns.into(),
            key: named(columns, key),
            key_is_proven: true,
            inner_key: vec![],
            cluster: vec![],
            may_collate: true,
            log: None,
        }
    }

    /// Only the rows that pass `condition`.
    pub fn within(&self, condition: &str) -> Self {
        Self {
            rows: self.rows.filter(condition),
            size: None,
            ..self.clone()
        }
    }

    pub fn without_key(&self) -> Self {
        Self {
            key: vec![],
            inner_key: vec![],
            ..self.clone()
        }
    }

    /// The columns that tell its rows apart; none for a bag.
    fn unique(&self) -> &[Column] {
        if self.key.is_empty() {
            &self.inner_key
        } else {
            &self.key
        }
    }

    /// Matches its alias `t` with the alias `d` of a change: by key, or by every column of a bag.
    pub fn matching(&self, summary: &Summary) -> String {
        let equal = |column| summary.equal(column);
        if !self.unique().is_empty() {
            return all(self.unique().iter().map(equal));
        }
        let spellings = zset::same_spelling(&self.columns, "t", "d");
        all(self.columns.iter().map(equal).chain([spellings]))
    }

    /// Applies `change`, and logs it if there is a log.
    pub fn write(&self, change: &StoredChange) -> Vec<Step> {
        let logging = self.logging(&change.rows).filter(|_| change.size > 0);
        let logging = logging.map(|insert| Step::Counted(vec![insert], change.size));
        [self.apply(change), Vec::from_iter(logging)].concat()
    }

    pub fn logging(&self, change: &Query) -> Option<Statement> {
        let Log { table, stamp } = self.log.as_ref()?;
        Some(table.insert(&change.select(format!("{}, {WEIGHT}, {stamp}", names(&self.columns)))))
    }

    pub fn apply(&self, change: &StoredChange) -> Vec<Step> {
        self.apply_with(change, self.retract(change))
    }

    /// The same, by these steps that delete the rows of negative weight.
    pub fn apply_with(&self, change: &StoredChange, retraction: Vec<Step>) -> Vec<Step> {
        let summary = &change.summary;
        let mut steps = [self.refuse_repeated_keys(change), retraction].concat();
        if self.may_clash(summary) {
            steps.push(Step::Refuse(self.known_keys(change), duplicate_key_error));
        }
        steps.extend(self.insert(&self.added_rows(change), summary.added));
        steps
    }

    /// Whether a key that the change adds may be a stored one.
    pub fn may_clash(&self, summary: &Summary) -> bool {
        !self.key.is_empty() && !self.key_is_proven && summary.added > summary.updated
    }

    /// Adds `count` rows, which have its columns in order.
    pub fn insert(&self, rows: &Query, count: u64) -> Option<Step> {
        (count > 0).then(|| Step::Counted(vec![self.inserting(rows)], count))
    }

    pub fn inserting(&self, rows: &Query) -> Statement {
        Statement::Insert(self.table.clone(), Some(names(&self.columns)), rows.clone())
    }

    /// Deletes the `count` rows whose rowids are the `slot`s of `rows`.
    pub fn delete_slots(&self, rows: &Query, count: u64) -> Option<Step> {
        let is_listed = format!("rowid IN {}", rows.select("slot"));
        (count > 0).then(|| Step::Counted(vec![self.table.delete(is_listed)], count))
    }

    /// Deletes the rows of negative weight.
    pub fn retract(&self, change: &StoredChange) -> Vec<Step> {
        let (table, Summary { added, removed, .. }) = (&self.table, &change.summary);
        let gone = change.rows.removed();
        let numbered = gone.select(sql!("*, row_number() OVER () AS _duckstring_row"));
        let copy = sql!("row_number() OVER (PARTITION BY d._duckstring_row)");
        let copies = |on: &str, items: &str, how: &str| {
            let pairs = table.rows().against(Join::Inner, &numbered, on);
            let pairs = pairs.select(items);
            pairs.qualify(format!("{copy} {how} -d.{WEIGHT}"))
        };
        let deletes = match self.searches(change).into_iter() {
            _ if *removed == 0 => return vec![],
            _ if *removed > 1 && self.size == Some(*removed) => vec![table.delete(true)],
            _ if change.has_slots && added + removed == change.size => {
                return Vec::from_iter(self.delete_slots(&gone, *removed));
            }
            each if !self.unique().is_empty() => {
                each.map(|on| table.delete_matches(&gone, on)).collect()
            }
            each if find(&self.columns, "rowid").is_none() => {
                let delete =
                    |on: String| table.delete(format!("rowid IN {}", copies(&on, "t.rowid", "<=")));
                let short_cut = self
                    .delete_by_narrow_columns(change)
                    .filter(|_| each.len() == 1);
                short_cut.into_iter().chain(each.map(delete)).collect()
            }
            // A column hides the real rowid, so every copy goes and those that stay are put back.
            _ => {
                let (on, kept) = (self.matching(&change.summary), TableName::temp(u64::MAX));
                let stored = list(self.columns.iter().map(|it| format!("t.{}", it.quoted())));
                let statements = [
                    kept.create(&copies(&on, &stored, ">")),
                    table.delete_matches(&gone, on),
                    self.inserting(&kept.rows()),
                    format!("DROP TABLE {kept}").into(),
                ];
                return statements.map(Step::Write).into();
            }
        };
        vec![Step::Counted(deletes, *removed)]
    }

    /// Deletes the retracted rows of a large bag without reading its text, if its other columns
    /// match no more rows than those. Otherwise it deletes none.
    fn delete_by_narrow_columns(&self, change: &StoredChange) -> Option<Statement> {
        let is_narrow = |it: &&Column| !it.is_text() && !it.is_nested() && it.ty != "BLOB";
        let narrow = Vec::from_iter(self.columns.iter().filter(is_narrow));
        if narrow.is_empty() || narrow.len() == self.columns.len() || self.size? < large(MANY_ROWS)
        {
            return None;
        }
        let (removed, on) = (
            change.summary.removed,
            narrow.iter().map(|it| change.summary.equal(it)),
        );
        let matches = self
            .table
            .rows()
            .against(Join::Semi, &change.rows.removed(), all(on));
        let matches = matches.select("t.rowid AS slot").limit(removed + 1);
        let slots = matches
            .select("slot")
            .qualify(sql!("count(*) OVER () = {removed}"));
        Some(self.table.delete(format!("rowid IN {slots}")))
    }

    /// Conditions that each find some of the retracted rows, and let the scan skip the most.
    fn searches(&self, change: &StoredChange) -> Vec<String> {
        let summary = &change.summary;
        let ordered = self.cluster.iter().filter(|column| !column.is_nested());
        let matching = [self.matching(summary)]
            .into_iter()
            .chain(ordered.map(|it| summary.equal(it)));
        let matching = all(self.sieve(change).into_iter().chain(matching));
        let leading = self.cluster.first().or(self.unique().first());
        let leading = leading.unwrap_or(&self.columns[0]);
        let ranges = summary.stats(leading).clusters(leading, summary.removed);
        if ranges.is_empty() {
            return vec![matching];
        }
        let within = |range| format!("{matching} AND t.{} {range}", leading.quoted());
        ranges.iter().map(within).collect()
    }

    /// A condition on one column of a bag, which spares the scan hashing all of them in most rows.
    fn sieve(&self, change: &StoredChange) -> Option<String> {
        let is_plain = |it: &&Column| !it.is_nested() && !change.summary.stats(it).has_null;
        let name = self.columns.iter().find(is_plain)?.quoted();
        (self.unique().is_empty() && self.columns.len() > 2)
            .then(|| format!("t.{name} IN {}", change.rows.removed().select(&name)))
    }

    /// The rows of positive weight, each as many times as its weight.
    pub fn added_rows(&self, change: &StoredChange) -> Query {
        match change.summary.repeats {
            true => change.rows.expanded(&self.columns),
            false => change.rows.added().select(names(&self.columns)),
        }
    }

    /// Refuses a key that the change adds more than once.
    pub fn refuse_repeated_keys(&self, change: &StoredChange) -> Vec<Step> {
        let twice = change
            .rows
            .select(sql!("* REPLACE (least({WEIGHT}, 2) AS {WEIGHT})"));
        match change.summary.repeats {
            true => refuse_duplicate_keys(&twice.expanded(&self.columns), &self.key),
            false => vec![],
        }
    }

    /// A query that shows each stored key which the change adds again.
    pub fn known_keys(&self, change: &StoredChange) -> Query {
        let (added, matching) = (change.rows.added(), self.matching(&change.summary));
        let pairs = self.rows.against(Join::Inner, &added, matching);
        pairs.select(shown(&self.key, "d"))
    }
}
