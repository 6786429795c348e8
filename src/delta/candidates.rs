//! `P` in the clock's rule: conditions that hold for every row whose result a tick may change.

use crate::ir::{Comparison, Expr, Kind, Moved, Op, Symbols, Tick, formula};

/// Any of these conjunctions. An empty one holds for all rows.
type Cases = Vec<Vec<Expr>>;

pub(super) struct Candidates<'a> {
    tick: &'a Tick,
    symbols: &'a Symbols,
    pub cases: Cases,
    /// A test whose old and new results must be compared row by row.
    pub unbounded: Option<Expr>,
}

/// NULL where `expr` fails. The query may never evaluate it on that row.
fn tried(expr: &Expr) -> Expr {
    match expr.is_infallible() {
        true => expr.clone(),
        false => formula!("TRY({expr})", expr),
    }
}

impl<'a> Candidates<'a> {
    pub fn of(op: &Op, tick: &'a Tick, symbols: &'a Symbols) -> Self {
        let mut candidates = Self {
            tick,
            symbols,
            cases: vec![],
            unbounded: None,
        };
        for expr in op.expressions() {
            for case in candidates.of_condition(expr) {
                if !candidates.cases.contains(&case) {
                    candidates.cases.push(case);
                }
            }
        }
        candidates
    }

    fn sweeps(&self, expr: &Expr) -> bool {
        expr.sweeps(&|reading| self.tick.moved(reading).is_some())
    }

    fn of_condition(&mut self, condition: &Expr) -> Cases {
        match self.sweeps(condition) {
            true => self.compared(condition),
            false => self.of_value(condition),
        }
    }

    fn of_value(&mut self, expr: &Expr) -> Cases {
        if !self.tick.reaches(expr) {
            return vec![];
        } else if expr.is_reading() || self.sweeps(expr) {
            return vec![vec![]];
        } else if expr.is_test() && expr.operands().iter().any(|it| self.sweeps(it)) {
            return self.crossing(expr).unwrap_or_else(|| self.compared(expr));
        }
        // A row takes the same branch as before, or else an earlier case holds for it.
        let (mut cases, mut reached) = (vec![], vec![]);
        let given = |guards: &[Expr], cases: Cases| {
            Vec::from_iter(cases.into_iter().map(|case| [guards, &case].concat()))
        };
        for arm in expr
            .operands()
            .chunks(1 + usize::from(expr.kind() == Some(&Kind::Case)))
        {
            let (value, mut taken) = (&arm[arm.len() - 1], reached.clone());
            if let [when, _] = arm {
                cases.extend(given(&reached, self.of_condition(when)));
                taken.push(tried(when));
                reached.push(formula!("{when} IS NOT TRUE", when = tried(when)));
            } else if expr.kind() == Some(&Kind::Coalesce) {
                reached.push(formula!("{value} IS NULL", value = tried(value)));
            }
            cases.extend(given(&taken, self.of_value(value)));
        }
        cases
    }

    fn compared(&mut self, test: &Expr) -> Cases {
        if test.has_columns() {
            self.unbounded.get_or_insert_with(|| test.clone());
        }
        let old = test.at(&self.tick.before);
        vec![vec![formula!(
            "coalesce(TRY({old} IS DISTINCT FROM {test}), true)",
            old,
            test
        )]]
    }

    /// The rows that cross a bound, if `test` only compares readings with values that stay.
    fn crossing(&self, test: &Expr) -> Option<Cases> {
        match (test.kind()?, test.operands()) {
            (Kind::Compare(how), [a, b]) => self.between_bounds(a, *how, b, None),
            (Kind::Between, [value, low, high]) => {
                let low_cases =
                    self.between_bounds(value, Comparison::GreaterOrEqual, low, Some(high))?;
                let high_cases =
                    self.between_bounds(value, Comparison::LessOrEqual, high, Some(low))?;
                Some([low_cases, high_cases].concat())
            }
            _ => None,
        }
    }

    /// Where `a how b` changes. They are compared in a type that also holds `peer`.
    fn between_bounds(
        &self,
        a: &Expr,
        how: Comparison,
        b: &Expr,
        peer: Option<&Expr>,
    ) -> Option<Cases> {
        use Comparison::*;
        let (value, reading, is_flipped) = match (self.tick.reaches(a), self.tick.reaches(b)) {
            (false, false) => return Some(vec![]),
            (false, true) => (a, b, false),
            (true, false) => (b, a, true),
            (true, true) => return None,
        };
        let moved = self.tick.moved(reading).filter(|moved| moved.is_bound)?;
        let test = |how, bound: &Expr| {
            let typed = |peer| formula!("CASE WHEN true THEN {bound} ELSE {peer} END", bound, peer);
            Expr::compare(tried(value), how, peer.map_or(bound.clone(), typed))
        };
        // Only DuckDB knows which bound is the lower once it is cast, so both orders are tried.
        let old = reading.at(&self.tick.before);
        let case = |(low, high): (&Expr, &Expr)| {
            let (high, mut case) = match (how, is_flipped) {
                (Greater | LessOrEqual, false) | (Less | GreaterOrEqual, true) => {
                    (high, vec![test(Greater, low), test(LessOrEqual, high)])
                }
                (Greater | LessOrEqual | Less | GreaterOrEqual, _) => {
                    (high, vec![test(GreaterOrEqual, low), test(Less, high)])
                }
                (Equal | NotEqual | Distinct | NotDistinct, _) => (low, vec![test(Equal, low)]),
            };
            case.splice(..0, self.uncast_range(value, moved, low, high));
            case
        };
        Some(Vec::from_iter([(&old, reading), (reading, &old)].map(case)))
    }

    /// A scan cannot skip by a column that is cast. This is a wider range in the column's own type.
    fn uncast_range(&self, value: &Expr, moved: &Moved, low: &Expr, high: &Expr) -> Option<Expr> {
        let bound_type = moved.temporal_type.as_deref()?;
        let is_dated = value.kind() == Some(&Kind::Date);
        let column = if is_dated {
            value.operands().first()?
        } else {
            value
        }
        .unfenced();
        let ty = self.symbols.ty(column.as_column()?);
        let is_timestamp = ty.starts_with("TIMESTAMP") && !ty.ends_with(']');
        let [low, high] = if is_timestamp && is_dated || ty == "DATE" && bound_type != "DATE" {
            [
                formula!("CAST({low} AS DATE) - 2", low),
                formula!("CAST({high} AS DATE) + 3", high),
            ]
        } else if ty == "TIMESTAMP" && bound_type == "TIMESTAMP WITH TIME ZONE" {
            // The local time under each offset from UTC that is in force within a day.
            let local = |bound: &Expr| {
                let shifted = |hours: i32| {
                    let by = Expr::constant(format!("INTERVAL ({hours}) HOUR"));
                    formula!("CAST({bound} + {by} AS TIMESTAMP) - {by}", bound, by)
                };
                Vec::from([-25, 0, 25].map(shifted))
            };
            [
                Expr::call("least", local(low)),
                Expr::call("greatest", local(high)),
            ]
        } else {
            return None;
        };
        Some(formula!(
            "{column} BETWEEN {low} AND {high}",
            column,
            low = low.cast(ty),
            high = high.cast(ty)
        ))
    }
}
