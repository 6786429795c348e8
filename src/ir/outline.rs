//! A plan as indented text, one operator to a line, with nothing left out.

use std::cell::RefCell;
use std::collections::HashMap;

use super::{AggregateCall, Col, Expr, GroupForm, MatchKind, Op, Ordering, Rel, RelId, Symbols};
use crate::sql::{join, list};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// For people: a column has its label and its number in generated SQL.
    Labelled,
    /// For telling plans apart: columns are numbered as they occur.
    Exact,
}

pub struct Outline<'a> {
    symbols: &'a Symbols,
    notation: Notation,
    numbers: RefCell<HashMap<Col, usize>>,
    /// The relations that are not printed again, and what stands for each.
    named: HashMap<RelId, String>,
    pub lines: Vec<String>,
}

impl<'a> Outline<'a> {
    pub fn new(symbols: &'a Symbols, notation: Notation) -> Self {
        Self {
            symbols,
            notation,
            numbers: RefCell::default(),
            named: HashMap::new(),
            lines: vec![],
        }
    }

    /// Prints `rel` under a heading. Wherever it occurs later, `name` stands for it.
    pub fn section(&mut self, name: &str, heading: &str, rel: &Rel) {
        let mut uses = HashMap::<RelId, usize>::new();
        for input in rel.graph().into_iter().flat_map(|rel| &rel.inputs) {
            *uses.entry(input.id()).or_default() += 1;
        }
        self.lines.push(format!("{name}: {heading}"));
        self.print(rel, 1, &uses);
        self.named.entry(rel.id()).or_insert(name.into());
    }

    fn print(&mut self, rel: &Rel, depth: usize, uses: &HashMap<RelId, usize>) {
        let indent = "  ".repeat(depth);
        if let Some(name) = self.named.get(&rel.id()) {
            return self.lines.push(format!("{indent}{name}"));
        }
        let mut line = self.operator(rel);
        if uses.get(&rel.id()) > Some(&1) && !rel.inputs.is_empty() {
            let name = format!("[{}]", self.named.len() + 1);
            line = format!("{name} = {line}");
            self.named.insert(rel.id(), name);
        }
        self.lines.push(format!("{indent}{}", line.trim_end()));
        for input in &rel.inputs {
            self.print(input, depth + 1, uses);
        }
    }

    fn column(&self, col: Col) -> String {
        if self.notation == Notation::Labelled {
            // A long label is an expression, which stands where the column is defined.
            let label = self.symbols.label(col);
            let is_name = label.chars().all(|c| c.is_alphanumeric() || c == '_');
            return format!("{}{}", if is_name { label } else { "" }, col.name());
        }
        let mut numbers = self.numbers.borrow_mut();
        let next = numbers.len();
        format!("#{}", numbers.entry(col).or_insert(next))
    }

    pub fn columns(&self, columns: &[Col]) -> String {
        list(columns.iter().map(|col| self.column(*col)))
    }

    fn expr(&self, expr: &Expr) -> String {
        expr.spelt(&|col| self.column(col))
    }

    fn defined(&self, col: Col, value: String) -> String {
        format!("{} := {value}", self.column(col))
    }

    fn sets(&self, sets: &[Vec<Col>]) -> String {
        list(sets.iter().map(|set| format!("({})", self.columns(set))))
    }

    fn calls(&self, calls: &[AggregateCall]) -> String {
        list(
            calls
                .iter()
                .map(|call| self.defined(call.output, self.expr(&call.whole))),
        )
    }

    fn order(&self, order: &[Ordering]) -> String {
        list(
            order
                .iter()
                .map(|term| self.column(term.col) + &term.direction()),
        )
    }

    fn kind(&self, kind: &MatchKind) -> String {
        match kind {
            MatchKind::Exists(output) => format!("Exists as {}", self.column(*output)),
            MatchKind::Single(value) => format!("Single {}", self.column(*value)),
            MatchKind::Asof { outer } => format!("Asof{}", if *outer { " left" } else { "" }),
            MatchKind::Any {
                output,
                value,
                how,
                column,
            } => {
                let test = format!("{} {how} any {}", self.expr(value), self.column(*column));
                self.defined(*output, test)
            }
            _ => format!("{kind:?}"),
        }
    }

    fn operator(&self, rel: &Rel) -> String {
        let all = |tests: &[Expr]| join(tests.iter().map(|test| self.expr(test)), " and ");
        let keys = self.columns(rel.op.keys());
        match &rel.op {
            Op::Scan { source, names } => {
                let names = names.iter().map(|(col, name)| match self.notation {
                    Notation::Labelled => self.column(*col),
                    _ => self.defined(*col, name.clone()),
                });
                format!(
                    "Scan {}: {}",
                    self.symbols.sources[source.0].label,
                    list(names)
                )
            }
            Op::Unit(_) => "One row".into(),
            Op::Opaque {
                outputs, obstacle, ..
            } => {
                format!("Opaque ({}): {}", obstacle.reason, self.columns(outputs))
            }
            Op::Map(computed) if computed.is_empty() => {
                format!("Only {}", self.columns(&rel.columns))
            }
            Op::Map(computed) => {
                let items = computed
                    .iter()
                    .map(|(col, e)| self.defined(*col, self.expr(e)));
                format!("Map {}", list(items))
            }
            Op::Expand {
                call,
                outputs,
                outer,
            } => {
                let how = if *outer { "Expand or keep" } else { "Expand" };
                format!("{how} {} := {}", self.columns(outputs), self.expr(call))
            }
            Op::Filter(tests) => format!("Filter {}", all(tests)),
            Op::Join(tests) => format!("Join {}", all(tests)),
            Op::Match(kind, tests) => format!("Match ({}) {}", self.kind(kind), all(tests)),
            Op::Lateral(kind, tests) => {
                let kind = kind.as_ref().map_or("Inner".into(), |kind| self.kind(kind));
                format!("Lateral ({kind}) {}", all(tests))
            }
            Op::Aggregate { calls, .. } => format!("Aggregate by ({keys}) {}", self.calls(calls)),
            Op::GroupingSets {
                sets,
                calls,
                groupings,
                ..
            } => {
                let sets = self.sets(sets);
                let masks = groupings.iter().map(|(col, asked)| {
                    format!(
                        ", {}",
                        self.defined(*col, format!("grouping({})", self.columns(asked)))
                    )
                });
                format!(
                    "Aggregate by {sets} {}{}",
                    self.calls(calls),
                    join(masks, "")
                )
            }
            Op::Accumulate {
                accumulators, form, ..
            } => {
                let described = |a: &super::Accumulator| a.described().spelt(&|c| self.column(c));
                let items = accumulators
                    .iter()
                    .map(|(col, a)| self.defined(*col, described(a)));
                let groups = match form {
                    GroupForm::Whole => format!("Accumulate by ({keys})"),
                    GroupForm::Partial => format!("Subtotals by ({keys})"),
                    GroupForm::Sets { mask, sets } => {
                        let mask = self.defined(*mask, format!("grouping({keys})"));
                        format!("Accumulate by {} {mask},", self.sets(sets))
                    }
                };
                format!("{groups} {}", list(items))
            }
            Op::Window { calls, .. } => {
                let calls = calls.iter().map(|(col, call)| {
                    let over = format!(
                        "{} {}",
                        self.order(&call.order),
                        self.expr(&call.frame.clause)
                    );
                    let bound = call.last_rank.map(|last| format!(" up to {last}"));
                    let (head, bound) = (self.expr(&call.head), bound.unwrap_or_default());
                    self.defined(*col, format!("{head} over ({}){bound}", over.trim()))
                });
                format!("Window by ({keys}) {}", list(calls))
            }
            Op::Top { order, count } => format!("Top {count} by {}", self.order(order)),
            Op::Limit {
                order,
                count,
                offset,
                ..
            } => {
                let count = count.map_or("all".into(), |count| count.to_string());
                format!(
                    "Limit {count} after {offset} per ({keys}) by {}",
                    self.order(order)
                )
            }
            Op::SetOperation {
                intersects,
                keeps_duplicates,
            } => {
                let all = if *keeps_duplicates { " all" } else { "" };
                format!("{}{all}", if *intersects { "Intersect" } else { "Except" })
            }
            Op::Subquery { is_reused } => {
                format!("Subquery{}", if *is_reused { ", reused" } else { "" })
            }
            Op::WorkingTable(columns) => format!("Working table {}", self.columns(columns)),
            Op::Recursion {
                working,
                is_distinct,
            } => {
                let all = if *is_distinct { "" } else { " all" };
                format!(
                    "Recursive union{all} of {} as {}",
                    self.columns(&rel.columns),
                    self.columns(working)
                )
            }
            Op::Union => "Union all".into(),
            Op::Materialize => "Materialize".into(),
        }
    }
}
