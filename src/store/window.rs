//! Queries over a Trickle's history. They need no extension, so stored views and macros use them.
//!
//! A merge Trickle logs only what follows its first run: the state at `f` is the table minus the
//! changes after `f`.

use super::objects::portable;
use super::{Freshness, Mode, Trickle};
use crate::error::{Result, bail};
use crate::session::duckdb_version;
use crate::sql::{Column, FRESHNESS, WEIGHT, fill, ident, list, names, zset};

/// Whether a window is the whole state rather than a change.
pub const FULL: &str = "_duckstring_full";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    ZSet,
    /// The rows now present.
    Upserts,
    /// The keys now gone; whole rows for a bag.
    Deletes,
}

/// The net change in `(previous_f, f]`, or the whole state at `f` when that cannot be read.
pub fn window(
    trickle: &Trickle,
    previous_f: Option<Freshness>,
    f: Option<Freshness>,
    shape: Shape,
) -> Result<String> {
    if let Some((previous_f, f)) = previous_f.zip(f).filter(|(since, until)| since > until) {
        bail!("previous_f ({previous_f}) is later than f ({f})");
    }
    let history = History::direct(trickle);
    let f = f.unwrap_or(trickle.latest_f());
    let spans_gap = |since| history.gaps().any(|gap| since < gap && gap <= f);
    let since = previous_f.filter(|since| *since >= trickle.floor_f && !spans_gap(*since));
    let change = match since {
        Some(since) => history.shown(&history.change(&since.sql(), &f.sql()), "false"),
        None => history.shown(&history.at_one(&history.state_at(f)?), "true"),
    };
    let (columns, key) = (&trickle.columns, trickle.key_columns());
    Ok(match shape {
        Shape::ZSet => change,
        Shape::Upserts => {
            let rows = zset::expand(columns, &format!("({change})"));
            format!(
                "SELECT *, CAST(1 AS BIGINT) AS {WEIGHT}, {} AS {FULL} FROM ({rows})",
                since.is_none()
            )
        }
        Shape::Deletes => {
            let gone = if key.is_empty() {
                let negated = zset::negated(columns, &format!("({change})"));
                zset::expand(columns, &format!("({negated})"))
            } else {
                let key = names(&key);
                sql!("SELECT {key} FROM ({change}) GROUP BY {key} HAVING sum({WEIGHT}) < 0")
            };
            format!("SELECT *, CAST(-1 AS BIGINT) AS {WEIGHT}, false AS {FULL} FROM ({gone})")
        }
    })
}

/// The user columns of the state at `f`.
pub fn as_of(trickle: &Trickle, f: Freshness) -> Result<String> {
    let history = History::direct(trickle);
    Ok(history.restored(&history.state_at(f)?))
}

/// Each version of each row, with the freshness at which it came and went in columns so `named`.
pub fn versions(trickle: &Trickle, named: [&str; 2]) -> String {
    let history = History::direct(trickle);
    let [from, to] = named.map(ident);
    format!(
        "SELECT {}, came AS {from}, went AS {to} FROM ({})",
        history.user_names(),
        history.versions()
    )
}

/// `columns`, to compare a table with its log. DuckDB 1.5's checkpoint may flip the sign of a zero
/// in either, so there, and wherever a key keeps rows apart, a float goes by SQL's equality.
pub(super) fn as_compared(trickle: &Trickle, columns: &[Column]) -> Vec<Column> {
    let is_tolerant = !trickle.key.is_empty() || duckdb_version().starts_with("v1.");
    let compared = |column: &Column| match is_tolerant && column.holds_floats() {
        true => Column::new(&column.name, "ANY"),
        false => column.clone(),
    };
    columns.iter().map(compared).collect()
}

/// Builds on columns named by position, since a user's `f` would clash with a macro parameter.
pub(super) struct History<'a> {
    trickle: &'a Trickle,
    columns: Vec<Column>,
    /// See [`as_compared`].
    compared: Vec<Column>,
    rows: String,
    log: String,
}

impl<'a> History<'a> {
    pub fn direct(trickle: &'a Trickle) -> Self {
        Self::over(
            trickle,
            &trickle.table().to_string(),
            &trickle.log().to_string(),
        )
    }

    /// For a stored view or macro, which reads the table as `rows`.
    pub fn portable(trickle: &'a Trickle, rows: &str) -> Self {
        Self::over(trickle, rows, &portable(&trickle.log()))
    }

    fn over(trickle: &'a Trickle, table: &str, log: &str) -> Self {
        let numbered =
            |(i, column): (usize, &Column)| Column::new(format!("_duckstring_{i}"), &column.ty);
        let columns: Vec<Column> = trickle.columns.iter().enumerate().map(numbered).collect();
        let pairs = trickle.columns.iter().zip(&columns);
        let renamed = list(pairs.map(|(from, to)| format!("t.{} AS {}", from.quoted(), to.name)));
        let stamp = match trickle.mode {
            Mode::Merge => String::new(),
            Mode::Append => format!(", {FRESHNESS}"),
        };
        Self {
            trickle,
            compared: as_compared(trickle, &columns),
            columns,
            rows: format!("(SELECT {renamed}{stamp} FROM {table} AS t)"),
            log: format!("(SELECT {renamed}, {WEIGHT}, {FRESHNESS} FROM {log} AS t)"),
        }
    }

    /// When rows changed in a way that the log may not tell: by an erasure, or by hand.
    fn gaps(&self) -> impl Iterator<Item = Freshness> {
        let erasure = self.trickle.erasure.map(|it| it.f);
        erasure
            .into_iter()
            .chain(self.trickle.edits.iter().copied())
    }

    fn user_names(&self) -> String {
        let pairs = self.columns.iter().zip(&self.trickle.columns);
        list(pairs.map(|(from, to)| format!("{} AS {}", from.name, to.quoted())))
    }

    pub fn restored(&self, query: &str) -> String {
        format!("SELECT {} FROM ({query})", self.user_names())
    }

    fn shown(&self, zset: &str, full: &str) -> String {
        format!(
            "SELECT {}, {WEIGHT}, {full} AS {FULL} FROM ({zset})",
            self.user_names()
        )
    }

    fn at_one(&self, query: &str) -> String {
        zset::weighted(&self.columns, &format!("({query})"), 1)
    }

    fn change(&self, since: &str, until: &str) -> String {
        let within = format!("{FRESHNESS} > {since} AND {FRESHNESS} <= {until}");
        match self.trickle.mode {
            Mode::Merge => {
                zset::consolidate(&self.columns, &format!("{} WHERE {within}", self.log))
            }
            Mode::Append => self.at_one(&format!("FROM {} WHERE {within}", self.rows)),
        }
    }

    fn state_at(&self, f: Freshness) -> Result<String> {
        let floor_f = self.trickle.floor_f;
        if f < floor_f {
            bail!("its state at {f} is not kept; the earliest is its floor_f, {floor_f}");
        }
        if f >= self.trickle.progress.changed_f && f >= self.trickle.f {
            return Ok(format!(
                "SELECT {} FROM {}",
                names(&self.columns),
                self.rows
            ));
        }
        Ok(self.state(&f.sql()))
    }

    /// Rows that no later change touches stream straight from the table.
    pub fn state(&self, until: &str) -> String {
        let (names, rows) = (names(&self.columns), &self.rows);
        if self.trickle.mode == Mode::Append {
            return format!("SELECT {names} FROM {rows} WHERE {FRESHNESS} <= {until}");
        }
        let touched = format!("({})", self.touched_state(until));
        format!(
            "(SELECT {names} FROM {rows} AS t ANTI JOIN ({}) AS later ON {}) UNION ALL ({})",
            self.change_after(until),
            zset::same_row(&self.compared, "t", "later"),
            zset::expand(&self.columns, &touched),
        )
    }

    fn change_after(&self, f: &str) -> String {
        zset::consolidate(
            &self.columns,
            &format!("{} WHERE {FRESHNESS} > {f}", self.log),
        )
    }

    /// The state at `until`, as a Z-set, of the rows that later changes touch.
    pub fn touched_state(&self, until: &str) -> String {
        self.before(&format!("({})", self.change_after(until)))
    }

    /// The rows that the Z-set `later` touches, as they were before it.
    fn before(&self, later: &str) -> String {
        let (columns, same) = (&self.columns, zset::same_row(&self.compared, "t", "later"));
        let now = format!("{} AS t SEMI JOIN {later} AS later ON {same}", self.rows);
        let terms = [
            zset::weighted(columns, &now, 1),
            zset::negated(columns, later),
        ];
        let exact = zset::sum(columns, &terms);
        match self.compared == self.columns {
            true => exact,
            false => zset::consolidate(&self.compared, &format!("({exact})")),
        }
    }

    /// Rows that never changed stream straight from the table. Of the others, the nth copy to come
    /// is the nth to go.
    fn versions(&self) -> String {
        let (names, rows) = (names(&self.columns), &self.rows);
        let (floor, open) = (self.trickle.floor_f.sql(), "CAST(NULL AS TIMESTAMPTZ)");
        if self.trickle.mode == Mode::Append {
            return format!("SELECT {names}, {FRESHNESS} AS came, {open} AS went FROM {rows}");
        }
        let (stamped, same) = (self.stamped(), zset::same_row(&self.compared, "t", "later"));
        let later = format!("{} WHERE {FRESHNESS} > {floor}", self.log);
        let later = zset::consolidate(&stamped, &later);
        let events = sql!(
            "SELECT {names}, {FRESHNESS}, {WEIGHT} > 0 AS comes, \
             unnest(range(abs({WEIGHT}))) \
             FROM (FROM later UNION ALL BY NAME SELECT *, {floor} AS {FRESHNESS} FROM ({}))",
            self.before("later")
        );
        let identity = list(zset::identity(&self.columns));
        let partition = zset::partition(&self.columns, &self.columns);
        sql!(
            "WITH later AS ({later}) \
             SELECT {names}, {floor} AS came, {open} AS went FROM {rows} AS t ANTI JOIN later \
             ON {same} \
             UNION ALL SELECT {names}, min({FRESHNESS}) FILTER (comes), \
             min({FRESHNESS}) FILTER (NOT comes) \
             FROM (SELECT *, row_number() \
             OVER (PARTITION BY {partition}, comes ORDER BY {FRESHNESS}) AS nth \
             FROM ({events})) GROUP BY {identity}, nth"
        )
    }

    fn stamped(&self) -> Vec<Column> {
        let stamp = Column::new(FRESHNESS, "TIMESTAMP WITH TIME ZONE");
        [self.columns.clone(), vec![stamp]].concat()
    }

    /// The body of `name__window(previous_f, f)`. `floor` is a relation with its floor.
    pub fn window_macro(&self, floor: &str) -> String {
        let since = "CAST(previous_f AS TIMESTAMPTZ)";
        let until = "coalesce(CAST(f AS TIMESTAMPTZ), TIMESTAMPTZ 'infinity')";
        let spans = |gap: Freshness| format!(" OR ({since} < {0} AND {0} <= {until})", gap.sql());
        let or_gap = String::from_iter(self.gaps().map(spans));
        let is_full = fill(
            include_str!("../../sql/is_full_read.sql"),
            &[
                ("since", since),
                ("until", until),
                ("floor", floor),
                ("or_gap", &or_gap),
            ],
        );
        format!(
            "{} WHERE {is_full} UNION ALL {} WHERE NOT {is_full}",
            self.shown(&self.at_one(&self.state(until)), "true"),
            self.shown(&self.change(since, until), "false"),
        )
    }

    /// The body of `name__changelog`. Netting each run hides what a replay has taken back.
    pub fn changelog(&self, select_floor: &str) -> String {
        let floor = "_duckstring_floor";
        let floor_f = format!("(SELECT floor_f FROM {floor})");
        let later = format!("{} WHERE {FRESHNESS} > {floor_f}", self.log);
        format!(
            "WITH {floor} AS ({select_floor}) \
             SELECT {names}, {WEIGHT}, {floor_f} AS {FRESHNESS} FROM ({}) \
             WHERE (SELECT NOT trimmed FROM {floor}) \
             UNION ALL SELECT {names}, {WEIGHT}, {FRESHNESS} FROM ({})",
            self.at_one(&self.state(&floor_f)),
            zset::consolidate(&self.stamped(), &later),
            names = self.user_names(),
        )
    }
}
