//! Queries over a Trickle's history. They need no extension, so stored views and macros use them.
//!
//! A merge Trickle logs only what follows its first run: the state at `f` is the table minus the
//! changes after `f`.

use super::names::portable;
use super::{Mode, Trickle};
use crate::collection::Freshness;
use crate::error::Result;
use crate::session::is_duckdb_1;
use crate::sql::{Column, FRESHNESS, Join, Query, WEIGHT, fill, ident, list, names, query, zset};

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
) -> Result<Query> {
    if let Some((previous_f, f)) = previous_f.zip(f).filter(|(since, until)| since > until) {
        bail!("previous_f ({previous_f}) is later than f ({f})");
    }
    let history = History::direct(trickle);
    let f = f.unwrap_or(trickle.latest_f());
    let spans_gap = |since| history.gaps().any(|gap| since < gap && gap <= f);
    let since = previous_f.filter(|since| *since >= trickle.floor_f && !spans_gap(*since));
    let change = match since {
        Some(since) => history.shown(&history.change(&since.sql(), &f.sql()), "false"),
        None => history.shown(&history.state_at(f)?.weighted(&history.columns, 1), "true"),
    };
    let (columns, key) = (&trickle.columns, names(&trickle.key_columns()));
    let (rows, weight, is_full) = match shape {
        Shape::ZSet => return Ok(change),
        Shape::Upserts => (change.expanded(columns), 1, since.is_none()),
        Shape::Deletes if key.is_empty() => (change.negated(columns).expanded(columns), -1, false),
        Shape::Deletes => {
            let keys = change.group_by(&key, &key);
            (keys.having(sql!("sum({WEIGHT}) < 0")), -1, false)
        }
    };
    Ok(rows.select(format!(
        "*, CAST({weight} AS BIGINT) AS {WEIGHT}, {is_full} AS {FULL}"
    )))
}

/// The user columns of the state at `f`.
pub fn as_of(trickle: &Trickle, f: Freshness) -> Result<Query> {
    let history = History::direct(trickle);
    Ok(history.restored(&history.state_at(f)?))
}

/// Each version of each row, with the freshness at which it came and went in columns so `named`.
pub fn versions(trickle: &Trickle, named: [&str; 2]) -> Query {
    let history = History::direct(trickle);
    let [from, to] = named.map(ident);
    let items = format!("{}, came AS {from}, went AS {to}", history.user_names());
    history.versions().select(items)
}

/// `columns`, to compare a table with its log. DuckDB 1.5's checkpoint may flip the sign of a zero
/// in either, so there, and wherever a key keeps rows apart, a float goes by SQL's equality.
pub(super) fn as_compared(trickle: &Trickle, columns: &[Column]) -> Vec<Column> {
    let is_tolerant = !trickle.key.is_empty() || is_duckdb_1();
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
    rows: Query,
    log: Query,
}

impl<'a> History<'a> {
    pub fn direct(trickle: &'a Trickle) -> Self {
        Self::over(trickle, trickle.state(), trickle.log().rows())
    }

    /// For a stored view or macro, which reads the table as `rows`.
    pub fn portable(trickle: &'a Trickle, rows: &str) -> Self {
        let log = Query::relation(portable(&trickle.log()));
        Self::over(trickle, Query::relation(rows), log)
    }

    fn over(trickle: &'a Trickle, table: Query, log: Query) -> Self {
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
            rows: table.alias("t").select(format!("{renamed}{stamp}")),
            log: log
                .alias("t")
                .select(format!("{renamed}, {WEIGHT}, {FRESHNESS}")),
        }
    }

    /// When rows changed in a way that the log may not tell: by an erasure, an expiry, or by hand.
    fn gaps(&self) -> impl Iterator<Item = Freshness> {
        let erasure = self.trickle.erasure.map(|it| it.f);
        let removals = erasure.into_iter().chain(self.trickle.expiries.f);
        removals.chain(self.trickle.edits.clone())
    }

    fn user_names(&self) -> String {
        let pairs = self.columns.iter().zip(self.trickle.columns.iter());
        list(pairs.map(|(from, to)| format!("{} AS {}", from.name, to.quoted())))
    }

    pub fn restored(&self, rows: &Query) -> Query {
        rows.select(self.user_names())
    }

    fn shown(&self, zset: &Query, full: &str) -> Query {
        zset.select(format!("{}, {WEIGHT}, {full} AS {FULL}", self.user_names()))
    }

    fn change(&self, since: &str, until: &str) -> Query {
        let within = format!("{FRESHNESS} > {since} AND {FRESHNESS} <= {until}");
        match self.trickle.mode {
            Mode::Merge => self.log.filter(within).consolidated(&self.columns),
            Mode::Append => self.rows.filter(within).weighted(&self.columns, 1),
        }
    }

    fn state_at(&self, f: Freshness) -> Result<Query> {
        let floor_f = self.trickle.floor_f;
        if f < floor_f {
            bail!("its state at {f} is not kept; the earliest is its floor_f, {floor_f}");
        }
        if f >= self.trickle.progress.changed_f && f >= self.trickle.f {
            return Ok(self.rows.select(names(&self.columns)));
        }
        Ok(self.state(&f.sql()))
    }

    /// Rows that no later change touches stream straight from the table.
    pub fn state(&self, until: &str) -> Query {
        let names = names(&self.columns);
        if self.trickle.mode == Mode::Append {
            let rows = self.rows.filter(format!("{FRESHNESS} <= {until}"));
            return rows.select(names);
        }
        let later = self.after(until).consolidated(&self.columns);
        Query::union_all([
            self.touched(Join::Anti, &later).select(names),
            self.before(&later).expanded(&self.columns),
        ])
    }

    fn after(&self, f: &str) -> Query {
        self.log.filter(format!("{FRESHNESS} > {f}"))
    }

    /// The table's rows that the Z-set `later` has, or has not.
    fn touched(&self, how: Join, later: &Query) -> Query {
        self.rows
            .against(how, later, zset::same_row(&self.compared, "t", "d"))
    }

    /// The state at `until`, as a Z-set, of the rows that later changes touch.
    pub fn touched_state(&self, until: &str) -> Query {
        self.before(&self.after(until).consolidated(&self.columns))
    }

    /// The rows that the Z-set `later` touches, as they were before it.
    fn before(&self, later: &Query) -> Query {
        let (columns, now) = (&self.columns, self.touched(Join::Semi, later));
        let exact = Query::sum(columns, [now.weighted(columns, 1), later.negated(columns)]);
        match self.compared == self.columns {
            true => exact,
            false => exact.consolidated(&self.compared),
        }
    }

    /// Rows that never changed stream straight from the table. Of the others, the nth copy to come
    /// is the nth to go.
    fn versions(&self) -> Query {
        let (names, floor) = (names(&self.columns), self.trickle.floor_f.sql());
        let since =
            |came: &str| format!("{names}, {came} AS came, CAST(NULL AS TIMESTAMPTZ) AS went");
        if self.trickle.mode == Mode::Append {
            return self.rows.select(since(FRESHNESS));
        }
        let later = Query::relation("later");
        let first = self
            .before(&later)
            .select(format!("*, {floor} AS {FRESHNESS}"));
        let events = Query::union_by_name([later.clone(), first]).select(sql!(
            "{names}, {FRESHNESS}, {WEIGHT} > 0 AS comes, unnest(range(abs({WEIGHT})))"
        ));
        let partition = zset::partition(&self.columns, &self.columns);
        let numbered = events.select(sql!(
            "*, row_number() OVER (PARTITION BY {partition}, comes ORDER BY {FRESHNESS}) AS nth"
        ));
        let changed = numbered.group_by(
            format!("{}, nth", list(zset::identity(&self.columns))),
            sql!("{names}, min({FRESHNESS}) FILTER (comes), min({FRESHNESS}) FILTER (NOT comes)"),
        );
        let unchanged = self.touched(Join::Anti, &later).select(since(&floor));
        let all = Query::union_all([unchanged, changed]).sql();
        let later = self.after(&floor).consolidated(&self.stamped());
        query!("WITH later AS {later} {all}")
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
        let whole = self.state(until).weighted(&self.columns, 1);
        let whole = whole.filter(&is_full);
        let change = self.change(since, until).filter(format!("NOT {is_full}"));
        Query::union_all([self.shown(&whole, "true"), self.shown(&change, "false")]).sql()
    }

    /// The body of `name__changelog`. Netting each run hides what a replay has taken back.
    pub fn changelog(&self, select_floor: &str) -> String {
        let floor = "_duckstring_floor";
        let floor_f = format!("(SELECT floor_f FROM {floor})");
        let first = self.state(&floor_f).weighted(&self.columns, 1);
        let first = first.filter(format!("(SELECT NOT trimmed FROM {floor})"));
        let later = self.after(&floor_f).consolidated(&self.stamped());
        let names = self.user_names();
        let all = Query::union_all([
            first.select(format!("{names}, {WEIGHT}, {floor_f} AS {FRESHNESS}")),
            later.select(format!("{names}, {WEIGHT}, {FRESHNESS}")),
        ]);
        format!("WITH {floor} AS ({select_floor}) {}", all.sql())
    }
}
