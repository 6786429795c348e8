//! Scalar expressions: DuckDB's own tree, with what the passes reason about as structure.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::sql::{BUILT_IN, Column, built_in, list};

/// A column, numbered uniquely within a plan. Displays as quoted SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Col(pub usize);

pub type Columns = BTreeSet<Col>;

impl Col {
    pub fn name(self) -> String {
        format!("#{}", self.0)
    }

    /// The select list that gives each of `cols` the name of the matching column.
    pub fn renaming(cols: &[Self], columns: &[Column]) -> String {
        let item = |(col, column): (&Self, &Column)| format!("{col} AS {}", column.quoted());
        list(cols.iter().zip(columns).map(item))
    }
}

impl fmt::Display for Col {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"#{}\"", self.0)
    }
}

/// Displays as SQL that can be an operand of any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    Column(Col),
    Term(Arc<Term>),
}

/// One operator or function over its operands. With none, it is a constant or reads the clock.
#[derive(Debug, PartialEq, Eq)]
pub struct Term {
    kind: Kind,
    /// The SQL before, between and after the operands.
    text: Vec<String>,
    operands: Vec<Expr>,
    columns: Columns,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer(i64),
    Compare(Comparison),
    /// `AND`, `NOT`, `IN` and the like. Neither these nor the next three can fail.
    Logic,
    /// An `OR` that has all its operands.
    Or,
    IsNull,
    /// A `BETWEEN` that has all three of its operands.
    Between,
    /// A `CASE` that has all its operands: each condition and its value, and then the default.
    Case,
    Coalesce,
    /// A cast to `DATE`.
    Date,
    /// A time that `date_trunc` or `time_bucket` has rounded down.
    Truncation,
    /// A column whose least and greatest values DuckDB is not to know.
    OptimizerFence,
    /// Its operands may read its parameters, which are not columns.
    Lambda,
    /// `a * b`.
    Product,
    /// The time of the call, by the name that it was asked for.
    Clock(String),
    /// Anything else that may answer differently on the next run, by its name.
    Volatile(String),
    /// Turns one row into many.
    Unnest,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    NotDistinct,
    Distinct,
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
            Self::NotDistinct => "IS NOT DISTINCT FROM",
            Self::Distinct => "IS DISTINCT FROM",
        })
    }
}

/// An expression of our own: `formula!("{n} > 0", n)` or `formula!("{n} > 0", n = count)`.
macro_rules! formula {
    (@operand $name:ident) => { $name };
    (@operand $name:ident $value:expr) => { $value };
    ($template:tt $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        $crate::ir::Expr::formula(qualified!($template), &[$((
            stringify!($name),
            $crate::ir::Expr::from(&$crate::ir::formula!(@operand $name $($value)?)),
        )),*])
    };
}
pub(crate) use formula;

impl Expr {
    pub fn term(kind: Kind, text: Vec<String>, operands: Vec<Expr>) -> Self {
        assert_eq!(text.len(), operands.len() + 1);
        let columns = operands.iter().flat_map(Self::columns).collect();
        Self::Term(Arc::new(Term {
            kind,
            text,
            operands,
            columns,
        }))
    }

    /// SQL that reads no column of the plan.
    pub fn constant(sql: impl Into<String>) -> Self {
        Self::term(Kind::Other, vec![sql.into()], vec![])
    }

    pub fn integer(value: i64) -> Self {
        Self::term(Kind::Integer(value), vec![value.to_string()], vec![])
    }

    /// See [`formula!`].
    pub fn formula(template: &'static str, named: &[(&str, Expr)]) -> Self {
        let (mut text, mut operands) = (vec![], vec![]);
        for piece in format!("({template})").split('{') {
            let (name, rest) = piece.split_once('}').unwrap_or(("", piece));
            if !text.is_empty() {
                let found = named.iter().find(|(known, _)| *known == name);
                operands.push(found.expect("a formula names its operands").1.clone());
            }
            text.push(rest.into());
        }
        Self::term(Kind::Other, text, operands)
    }

    /// `operands` with commas, between two pieces of SQL.
    pub fn listed(kind: Kind, before: &str, operands: Vec<Expr>, after: &str) -> Self {
        let mut text = vec![before.to_string()];
        text.extend(
            (1..=operands.len()).map(|n| if n < operands.len() { ", " } else { "" }.into()),
        );
        *text.last_mut().expect("it starts with `before`") += after;
        Self::term(kind, text, operands)
    }

    /// A call of one of DuckDB's functions, or of ours.
    pub fn call(function: &str, arguments: Vec<Expr>) -> Self {
        let before = built_in(function) + "(";
        Self::listed(Kind::Other, &before, arguments, ")")
    }

    pub fn compare(left: Expr, how: Comparison, right: Expr) -> Self {
        let text = ["(".into(), format!(" {how} "), ")".into()];
        Self::term(Kind::Compare(how), text.into(), vec![left, right])
    }

    pub fn cast(&self, ty: &str) -> Self {
        let after = format!(" AS {ty})");
        Self::listed(Kind::Other, "CAST(", vec![self.clone()], &after)
    }

    pub fn null(ty: &str) -> Self {
        match ty {
            super::NULL_TYPE => Self::constant("NULL"),
            _ => Self::constant("NULL").cast(ty),
        }
    }

    pub fn fenced(col: Col) -> Self {
        Self::listed(Kind::OptimizerFence, "TRY(", vec![col.into()], ")")
    }

    pub fn unfenced(&self) -> &Self {
        match self.kind() {
            Some(Kind::OptimizerFence) => &self.operands()[0],
            _ => self,
        }
    }

    pub fn as_column(&self) -> Option<Col> {
        match self {
            Self::Column(col) => Some(*col),
            Self::Term(_) => None,
        }
    }

    pub fn kind(&self) -> Option<&Kind> {
        match self {
            Self::Column(_) => None,
            Self::Term(term) => Some(&term.kind),
        }
    }

    pub fn as_integer(&self) -> Option<i64> {
        match self.kind()? {
            Kind::Integer(value) => Some(*value),
            _ => None,
        }
    }

    pub fn operands(&self) -> &[Expr] {
        match self {
            Self::Column(_) => &[],
            Self::Term(term) => &term.operands,
        }
    }

    pub fn columns(&self) -> impl Iterator<Item = Col> + '_ {
        let inner = match self {
            Self::Column(_) => None,
            Self::Term(term) => Some(term.columns.iter().copied()),
        };
        self.as_column()
            .into_iter()
            .chain(inner.into_iter().flatten())
    }

    pub fn has_columns(&self) -> bool {
        self.columns().next().is_some()
    }

    pub fn is_within(&self, columns: &[Col]) -> bool {
        self.columns().all(|col| columns.contains(&col))
    }

    /// The first thing that `pick` takes from a term, outermost first.
    pub fn find<'a, T>(&'a self, pick: &impl Fn(&'a Kind) -> Option<T>) -> Option<T> {
        pick(self.kind()?).or_else(|| self.operands().iter().find_map(|e| e.find(pick)))
    }

    /// The name of something in it that may answer differently on the next run, the clock aside.
    pub fn volatile(&self) -> Option<&str> {
        self.find(&|kind| match kind {
            Kind::Volatile(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn expands(&self) -> bool {
        let unnest = |kind: &Kind| (*kind == Kind::Unnest).then_some(());
        self.find(&unnest).is_some()
    }

    pub fn is_constant(&self) -> bool {
        !self.has_columns() && self.volatile().is_none() && !self.reads_clock() && !self.expands()
    }

    /// Whether it only compares columns and constants, and so raises no error on any row.
    pub fn is_infallible(&self) -> bool {
        match self.kind() {
            _ if self.is_test() => self.operands().iter().all(Self::is_infallible),
            None | Some(Kind::OptimizerFence) => true,
            Some(_) => !self.has_columns(),
        }
    }

    /// Its sides, if it compares two expressions that both read columns.
    pub fn comparison(&self) -> Option<(&Expr, Comparison, &Expr)> {
        match (self.kind()?, self.operands()) {
            (Kind::Compare(how), [a, b]) if a.has_columns() && b.has_columns() => {
                Some((a, *how, b))
            }
            _ => None,
        }
    }

    /// The sides of a comparison between `near` and `far` columns, in that order.
    pub fn sides(&self, near: &[Col], far: &[Col]) -> Option<(&Expr, &Expr)> {
        let (left, _, right) = self.comparison()?;
        [(left, right), (right, left)]
            .into_iter()
            .find(|(a, b)| a.is_within(near) && b.is_within(far))
    }

    pub fn equality(&self, near: &[Col], far: &[Col]) -> Option<Equality> {
        let ((_, how, _), (near, far)) = (self.comparison()?, self.sides(near, far)?);
        matches!(how, Comparison::Equal | Comparison::NotDistinct).then(|| Equality {
            near: near.clone(),
            how,
            far: far.clone(),
        })
    }

    /// The same expression over other columns.
    pub fn renamed(&self, rename: &impl Fn(Col) -> Col) -> Self {
        self.replaced(&mut |expr| match expr.as_column() {
            Some(col) => Some(rename(col).into()),
            None => (!expr.has_columns()).then(|| expr.clone()),
        })
    }

    /// The same with each largest part replaced for which `with` gives something.
    pub fn replaced(&self, with: &mut impl FnMut(&Expr) -> Option<Expr>) -> Self {
        with(self).unwrap_or_else(|| match self {
            Self::Term(term) if !term.operands.is_empty() => {
                let operands = term.operands.iter().map(|e| e.replaced(with));
                Self::term(term.kind.clone(), term.text.clone(), operands.collect())
            }
            _ => self.clone(),
        })
    }

    /// Its SQL for display, with each column as `name` spells it, and no function's schema.
    pub fn spelt(&self, name: &dyn Fn(Col) -> String) -> String {
        let mut sql = String::new();
        self.spell(name, &[], &mut sql);
        sql.replace(BUILT_IN, "")
    }

    /// The same, with operators as people write them.
    pub fn worded(&self, name: &dyn Fn(Col) -> String) -> String {
        let words = [
            (" ~~ ", " LIKE "),
            (" !~~ ", " NOT LIKE "),
            (" ~~* ", " ILIKE "),
            (" !~~* ", " NOT ILIKE "),
        ];
        let mut text = String::new();
        self.spell(name, &words, &mut text);
        text.replace(BUILT_IN, "")
    }

    fn spell(&self, name: &dyn Fn(Col) -> String, words: &[(&str, &str)], sql: &mut String) {
        match self {
            Self::Column(col) => *sql += &name(*col),
            Self::Term(term) => {
                *sql += &term.text[0];
                for (operand, after) in term.operands.iter().zip(&term.text[1..]) {
                    operand.spell(name, words, sql);
                    let worded = |(printed, word): &(&str, &str)| {
                        Some(format!("{word}{}", after.strip_prefix(printed)?))
                    };
                    *sql += words.iter().find_map(worded).as_ref().unwrap_or(after);
                }
            }
        }
    }
}

impl From<Col> for Expr {
    fn from(col: Col) -> Self {
        Self::Column(col)
    }
}

impl<T: Clone + Into<Expr>> From<&T> for Expr {
    fn from(value: &T) -> Self {
        value.clone().into()
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sql = String::new();
        self.spell(&|col| col.to_string(), &[], &mut sql);
        f.write_str(&sql)
    }
}

/// An equality between an expression of one relation and an expression of another.
#[derive(Clone, Debug)]
pub struct Equality {
    pub near: Expr,
    /// `Equal` or `NotDistinct`.
    pub how: Comparison,
    pub far: Expr,
}

/// The equalities between `near` and `far` columns among `conditions`.
pub fn equalities<'a>(
    conditions: impl IntoIterator<Item = &'a Expr>,
    near: &[Col],
    far: &[Col],
) -> Vec<Equality> {
    let equality = |condition: &Expr| condition.equality(near, far);
    conditions.into_iter().filter_map(equality).collect()
}

/// How often a reading can move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    Continuous,
    Daily,
}

impl Pace {
    /// That of a function or keyword, by the name in its [`Kind::Clock`].
    pub fn of(name: &str) -> Self {
        match name.trim_end_matches("()") {
            "current_date" | "today" => Self::Daily,
            _ => Self::Continuous,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_knows_the_columns_that_it_reads_and_not_those_in_its_text() {
        let (a, text) = (Col(1), Expr::constant("'\"#7\" {a}'"));
        let sum = formula!("{a} || {text} || {b}", a, text, b = Col(12));
        assert_eq!(Vec::from_iter(sum.columns()), [Col(1), Col(12)]);
        let moved = sum.renamed(&|col| Col(col.0 + 1));
        assert_eq!(moved.to_string(), r##"("#2" || '"#7" {a}' || "#13")"##);
    }

    #[test]
    fn the_clock_is_found_at_any_depth() {
        let now = Expr::clock("now()");
        let test = Expr::compare(Col(0).into(), Comparison::Greater, now.cast("DATE"));
        assert!(test.reads_clock() && test.volatile().is_none());
        assert!(test.is_infallible() && !test.operands()[1].is_constant());
    }

    #[test]
    fn an_equality_is_read_from_either_side() {
        let test = Expr::compare(
            Col(0).into(),
            Comparison::Equal,
            formula!("{x} + 1", x = Col(1)),
        );
        let found = test.equality(&[Col(1)], &[Col(0)]).unwrap();
        assert_eq!(found.far, Col(0).into());
        assert!(test.equality(&[Col(0)], &[Col(2)]).is_none() && !test.is_infallible());
    }
}
