//! The clock in a plan.
//!
//! A *reading* is a largest expression of the clock and of no column, such as `current_date` or
//! `now() - INTERVAL 30 DAY`. The readings are the one row of the source that the clock is.

use std::collections::BTreeMap;

use super::expr::Pace;
use super::{Expr, Kind, Obstacle, Op, Origin, Rel, Source, SourceId, Symbols};
use crate::sql::Column;

/// What each of the clock's functions gave at one run: an SQL literal, by the function's name.
pub type Moment = BTreeMap<String, String>;

/// The change to the clock.
#[derive(Clone, Debug)]
pub struct Tick {
    pub before: Moment,
    pub moved: Vec<Moved>,
}

#[derive(Clone, Debug)]
pub struct Moved {
    pub reading: Expr,
    /// Whether its old and new values are neither NULL nor nested, and so bound a range.
    pub is_bound: bool,
    /// Its type, if that is a date or a timestamp of the Gregorian calendar.
    pub temporal_type: Option<String>,
}

impl Tick {
    /// One that moves every reading of a plan.
    pub fn of_all(symbols: &Symbols, root: &Rel) -> Self {
        let readings = symbols.readings(root);
        let names = readings
            .iter()
            .flat_map(Expr::clock_terms)
            .map(|(name, _)| name);
        let previous = |name: &str| (name.into(), crate::sql::ident(&format!("previous {name}")));
        let moved = |reading: &Expr| Moved {
            reading: reading.clone(),
            is_bound: true,
            temporal_type: None,
        };
        Self {
            before: names.map(previous).collect(),
            moved: readings.iter().map(moved).collect(),
        }
    }

    pub fn moved(&self, reading: &Expr) -> Option<&Moved> {
        self.moved.iter().find(|moved| moved.reading == *reading)
    }

    pub fn reaches(&self, expr: &Expr) -> bool {
        expr.readings().iter().any(|it| self.moved(it).is_some())
    }
}

impl Expr {
    pub fn clock(name: &str) -> Self {
        Self::term(Kind::Clock(name.into()), vec![name.into()], vec![])
    }

    /// The clock's own functions and keywords in it, each with its name.
    pub fn clock_terms(&self) -> Vec<(&str, &Expr)> {
        match self.kind() {
            Some(Kind::Clock(name)) => vec![(name, self)],
            _ => self.operands().iter().flat_map(Self::clock_terms).collect(),
        }
    }

    pub fn reads_clock(&self) -> bool {
        let is_clock = |kind: &Kind| matches!(kind, Kind::Clock(_)).then_some(());
        self.find(&is_clock).is_some()
    }

    /// Outside a lambda, whose parameters are no columns.
    pub fn is_reading(&self) -> bool {
        !self.has_columns()
            && self.kind() != Some(&Kind::Lambda)
            && self.reads_clock()
            && self.volatile().is_none()
            && !self.expands()
    }

    pub fn readings(&self) -> Vec<&Expr> {
        match self.kind() {
            Some(Kind::Lambda) => self.bare_readings(),
            _ if self.is_reading() => vec![self],
            _ => self.operands().iter().flat_map(Self::readings).collect(),
        }
    }

    /// The clock and its date, which are sure to read no parameter of a lambda.
    fn bare_readings(&self) -> Vec<&Expr> {
        let is_clock = |expr: &Expr| matches!(expr.kind(), Some(Kind::Clock(_)));
        let is_date = self.kind() == Some(&Kind::Date) && self.operands().iter().any(is_clock);
        match is_clock(self) || is_date {
            true => vec![self],
            false => self
                .operands()
                .iter()
                .flat_map(Self::bare_readings)
                .collect(),
        }
    }

    /// The same with the clock stopped.
    pub fn at(&self, moment: &Moment) -> Self {
        self.replaced(&mut |expr| match expr.kind()? {
            Kind::Clock(name) => Some(Self::constant(moment.get(name)?)),
            _ => None,
        })
    }

    pub fn pace(&self) -> Pace {
        match self.kind() {
            Some(Kind::Clock(name)) => Pace::of(name),
            Some(Kind::Date) if !self.has_columns() => Pace::Daily,
            _ => self
                .operands()
                .iter()
                .map(Self::pace)
                .min()
                .unwrap_or(Pace::Daily),
        }
    }

    pub fn is_test(&self) -> bool {
        matches!(
            self.kind(),
            Some(Kind::Compare(_) | Kind::Logic | Kind::Or | Kind::IsNull | Kind::Between)
        )
    }

    /// Whether it changes in every row when the readings that `moves` picks do. A test changes only
    /// in the rows that cross its bound, and a branch only in those that take it.
    pub fn sweeps(&self, moves: &impl Fn(&Expr) -> bool) -> bool {
        let (sweeps, operands) = (|expr: &Expr| expr.sweeps(moves), self.operands());
        match self.kind() {
            _ if self.expands() => self.readings().into_iter().any(moves),
            _ if self.is_test() => false,
            _ if self.is_reading() => moves(self),
            Some(Kind::Lambda) => self.readings().into_iter().any(moves),
            Some(Kind::Coalesce) => operands.first().is_some_and(sweeps),
            Some(Kind::Case) => operands.chunks(2).all(|arm| arm.last().is_some_and(sweeps)),
            _ => operands.iter().any(sweeps),
        }
    }
}

impl Op {
    pub fn reads_clock(&self) -> bool {
        self.expressions().into_iter().any(Expr::reads_clock)
    }

    /// Those of its expressions for which no rule can tell which rows a move of the clock affects.
    pub fn swept_by(&self, moves: &impl Fn(&Expr) -> bool) -> Vec<&Expr> {
        let mut swept = self.expressions();
        swept.retain(|expr| match self {
            Self::Filter(_) => false,
            Self::Map(_) => expr.sweeps(moves),
            _ => expr.readings().into_iter().any(moves),
        });
        swept
    }

    pub(super) fn clock_obstacle(&self) -> Option<Obstacle> {
        let swept = self.reads_clock().then(|| self.swept_by(&|_| true))?;
        let expr = swept.into_iter().min_by_key(|expr| expr.pace())?;
        let (name, _) = expr.clock_terms()[0];
        Some(Obstacle {
            reason: match self {
                Self::Map(_) | Self::Expand { .. } => format!("{name} is in every row"),
                _ => format!("{name} is in a condition on both sides of a join"),
            },
            volatile: false,
            pace: Some(expr.pace()),
        })
    }
}

impl Symbols {
    pub fn clock(&mut self) -> SourceId {
        self.source(Source {
            relation: sql!("(SELECT now() AS _duckstring_clock)"),
            label: "the clock".into(),
            table: None,
            columns: vec![Column::new("_duckstring_clock", "TIMESTAMP WITH TIME ZONE")],
            key: vec![],
            collations: String::new(),
            origin: Origin::Clock,
            placement: Default::default(),
            parts: vec![],
        })
    }

    /// Every reading in a plan, once. An opaque query that has the clock for a source reads its date.
    pub fn readings(&self, root: &Rel) -> Vec<Expr> {
        let is_clock = |source: &SourceId| self.sources[source.0].origin == Origin::Clock;
        let (date, mut found) = (Expr::clock("current_date"), vec![]);
        for rel in root.graph() {
            let own = match &rel.op {
                Op::Opaque { sources, .. } if sources.iter().any(is_clock) => vec![&date],
                op => op
                    .expressions()
                    .into_iter()
                    .flat_map(Expr::readings)
                    .collect(),
            };
            for reading in own {
                if !found.contains(reading) {
                    found.push(reading.clone());
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Col, Comparison, formula};

    #[test]
    fn only_a_test_or_a_later_branch_keeps_the_clock_from_every_row() {
        let seen = Expr::from(Col(0));
        let bound = formula!("{t} - 1", t = Expr::clock("now()"));
        let coalesce = |operands| Expr::listed(Kind::Coalesce, "coalesce(", operands, ")");
        for (expr, sweeps) in [
            (
                Expr::compare(seen.clone(), Comparison::Less, bound.clone()),
                false,
            ),
            (coalesce(vec![seen.clone(), bound.clone()]), false),
            (coalesce(vec![bound.clone(), seen.clone()]), true),
            (formula!("{bound} - {seen}", bound, seen), true),
        ] {
            assert_eq!(
                (expr.readings(), expr.sweeps(&|_| true)),
                (vec![&bound], sweeps)
            );
            assert!(!expr.sweeps(&|_| false));
        }
    }
}
