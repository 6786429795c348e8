//! A view's plan as text: each operator, how it is maintained and what it keeps.

use std::cell::RefCell;

use super::catalogs::Catalogs;
use super::definition::Definition;
use super::run::{Output, Run};
use super::strategy::Decision;
use crate::delta::{Runner, SourceDelta};
use crate::error::Result;
use crate::query::Plan;
use crate::query::ir::{Col, Condition, MatchKind, Op, Operator, Rel, Source, StageId};
use crate::session::{Scratch, Session};
use crate::sql::{Column, ident, join, list};
use crate::store::{Mode, Trickle};

/// With the borders of the CLI's table, this fits 80 columns.
const WIDTH: usize = 74;

/// How DuckDB prints some operators, and how people write them.
const OPERATORS: [(&str, &str); 4] = [
    (" ~~ ", " LIKE "),
    (" !~~ ", " NOT LIKE "),
    (" ~~* ", " ILIKE "),
    (" !~~* ", " NOT ILIKE "),
];

/// An expression without the parentheses around it, unless they keep an `OR` together.
fn unwrapped(text: &str) -> &str {
    let stays_open = |inner: &&str| {
        let step = |open: usize, c| {
            if c == ')' {
                open.checked_sub(1)
            } else {
                Some(open + usize::from(c == '('))
            }
        };
        inner.chars().try_fold(0, step).is_some() && !inner.contains(" OR ")
    };
    let inner = text
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    inner.filter(stays_open).unwrap_or(text)
}

/// The view and then each view upstream of it, one line for each row. `with_sql` adds the
/// statements that a change to every source would run.
pub fn explain(session: &Session, view: &Trickle, with_sql: bool) -> Result<Vec<String>> {
    let (catalogs, mut views) = (Catalogs::new(session), vec![view.clone()]);
    let (mut blocks, mut next) = (vec![], 0);
    while let Some(view) = views.get(next) {
        let (lines, sources) = explain_one(&catalogs, view, with_sql)?;
        blocks.push(lines);
        next += 1;
        for source in sources.into_iter().flatten() {
            if source.view.is_some() && views.iter().all(|known| known.table() != source.table()) {
                views.push(source);
            }
        }
    }
    Ok(blocks.join(&String::new()))
}

/// The lines for one view, and those of its sources that are Trickles.
fn explain_one(
    catalogs: &Catalogs,
    view: &Trickle,
    with_sql: bool,
) -> Result<(Vec<String>, Vec<Option<Trickle>>)> {
    let plan = catalogs.plan(&Definition::of(view)?)?;
    let trickle = |source: &Source| {
        source
            .table
            .as_ref()
            .map_or(Ok(None), |table| catalogs.intact(table))
    };
    let sources: Vec<Option<Trickle>> = plan
        .graph
        .sources
        .iter()
        .map(trickle)
        .collect::<Result<_>>()?;
    let key = if view.key.is_empty() {
        "no key".into()
    } else {
        format!("key {}", list(&view.key))
    };
    let mut tree = Tree {
        plan: &plan,
        sources: &sources,
        shown: vec![],
        lines: vec![],
    };
    let root = Node {
        title: format!("{}: {} view, {key}", view.name, view.mode.as_str()),
        notes: recomputed(&plan.root),
        children: tree.nodes(&plan.root),
    };
    tree.print(&root, "", "");
    let mut lines = tree.lines;
    if with_sql {
        lines.extend([
            String::new(),
            "-- A refresh in which each source has a change, in \"δ source\":".into(),
        ]);
        lines.extend(statements(&plan, view, &sources)?);
    }
    Ok((lines, sources))
}

struct Node {
    title: String,
    notes: Vec<String>,
    children: Vec<Node>,
}

struct Tree<'a> {
    plan: &'a Plan,
    sources: &'a [Option<Trickle>],
    shown: Vec<StageId>,
    lines: Vec<String>,
}

fn recomputed(rel: &Rel) -> Vec<String> {
    rel.obstacle()
        .map(|obstacle| format!("recomputed and diffed: {}", obstacle.reason))
        .into_iter()
        .collect()
}

impl Tree<'_> {
    fn labels(&self, columns: impl IntoIterator<Item = Col>) -> String {
        list(
            columns
                .into_iter()
                .map(|col| self.plan.graph.columns[col.0].label.clone()),
        )
    }

    fn on(&self, conditions: &[Condition]) -> String {
        let text = |condition: &Condition| match &condition.comparison {
            Some(c) => match (self.readable(&c.left.sql), self.readable(&c.right.sql)) {
                (left, right) if left == right && c.operator == "=" => left,
                (left, right) => format!("{left} {} {right}", c.operator),
            },
            None => self.readable(&condition.expr.sql),
        };
        join(conditions.iter().map(text), " and ")
    }

    fn readable(&self, sql: &str) -> String {
        let text = self.plan.graph.readable(sql);
        let text = OPERATORS.iter().fold(text, |text, (printed, written)| {
            text.replace(printed, written)
        });
        unwrapped(&text).into()
    }

    /// The node for `rel`, or those of its input if it only passes columns on.
    fn nodes(&mut self, rel: &Rel) -> Vec<Node> {
        let joined = |kind: &str, on: String| {
            if on.is_empty() {
                format!("{kind} of all rows")
            } else {
                format!("{kind} on {on}")
            }
        };
        let (title, note) = match &rel.op {
            Op::Stored { stage, .. } => return vec![self.stage(*stage)],
            Op::Scan { source, .. } => self.source(source.0),
            Op::Unit => ("One row".into(), ""),
            Op::Opaque { sources, .. } => (
                format!(
                    "Query over {}",
                    list(
                        sources
                            .iter()
                            .map(|id| &self.plan.graph.sources[id.0].label)
                    )
                ),
                "",
            ),
            Op::Map { input, computed } => match self.labels(
                computed
                    .iter()
                    .filter(|(_, e)| e.as_column().is_none())
                    .map(|(col, _)| *col),
            ) {
                labels if labels.is_empty() => return self.nodes(input),
                labels => (format!("Compute {labels}"), ""),
            },
            Op::Expand { call, .. } => (format!("Expand {}", self.readable(&call.sql)), ""),
            Op::Filter { conditions, .. } => (format!("Filter {}", self.on(conditions)), ""),
            Op::Union { .. } => ("Union all".into(), ""),
            Op::Join { conditions, .. } => (
                joined("Inner join", self.on(conditions)),
                "joins each change to the other inputs; no state",
            ),
            Op::Match {
                kind, conditions, ..
            } => {
                let kind = match kind {
                    MatchKind::Left => "Left join",
                    MatchKind::Full => "Full join",
                    MatchKind::Semi => "Semi join",
                    MatchKind::Anti => "Anti join",
                    MatchKind::Exists(_) => "Exists",
                    MatchKind::Single { .. } => "Scalar subquery",
                    MatchKind::Asof { .. } => "ASOF join",
                };
                (
                    joined(kind, self.on(conditions)),
                    "rejoins the changed keys; no state",
                )
            }
        };
        let children = rel
            .inputs()
            .into_iter()
            .flat_map(|input| self.nodes(input))
            .collect();
        vec![Node {
            title,
            notes: (!note.is_empty())
                .then(|| note.into())
                .into_iter()
                .collect(),
            children,
        }]
    }

    fn source(&self, at: usize) -> (String, &'static str) {
        let label = &self.plan.graph.sources[at].label;
        match &self.sources[at] {
            Some(trickle) => (format!("{label}: {}", trickle.kind()), ""),
            None => (
                format!("{label}: not a Trickle"),
                "any change to it recomputes the view",
            ),
        }
    }

    fn stage(&mut self, id: StageId) -> Node {
        if self.shown.contains(&id) {
            return Node {
                title: format!("Stage {}, as above", id.0 + 1),
                notes: vec![],
                children: vec![],
            };
        }
        self.shown.push(id);
        let stage = &self.plan.graph.stages[id.0];
        let by = |word: &str| match stage.operator.keys() {
            [] => "over all rows".into(),
            keys => format!("{word} {}", self.labels(keys.iter().copied())),
        };
        let place = if self.plan.shown_stage == Some(id) {
            "its result in the view's own table"
        } else {
            "its result"
        };
        let (title, how, keeps) = match &stage.operator {
            Operator::Keep => ("Stored".into(), "applies the change", place.into()),
            Operator::Accumulate { accumulators, .. } => (
                format!("Group {}", by("by")),
                "merges the change into its groups",
                self.labels(accumulators.iter().map(|(col, _)| *col)),
            ),
            Operator::Regroup { calls, .. } => (
                format!(
                    "{} {}",
                    self.labels(calls.iter().map(|(col, _)| *col)),
                    by("by")
                ),
                "reads the changed groups again",
                place.into(),
            ),
            Operator::Window { calls, .. } => {
                let title = format!(
                    "Window {} {}",
                    self.labels(calls.iter().map(|(col, _)| *col)),
                    by("per")
                );
                match stage.operator.resumable_order() {
                    Some(_) => (
                        title,
                        "resumes at the tail; a late or removed row refolds its partition",
                        format!("each partition's tail, and {place}"),
                    ),
                    None => (title, "refolds the changed partitions", place.into()),
                }
            }
            Operator::Top { order, limit } => {
                let order = list(
                    order
                        .iter()
                        .map(|term| self.readable(term.to_string().trim())),
                );
                (
                    format!("First {limit} by {order}"),
                    "merges new rows; reads its input again if a kept row goes",
                    "those rows".into(),
                )
            }
        };
        let mut notes = recomputed(&stage.input);
        if notes.is_empty() {
            notes.push(how.into());
        }
        notes.push(format!("keeps {keeps}"));
        Node {
            title: format!("Stage {}: {title}", id.0 + 1),
            notes,
            children: self.nodes(&stage.input),
        }
    }

    fn print(&mut self, node: &Node, first: &str, rest: &str) {
        let under = format!(
            "{rest}{}",
            if node.children.is_empty() {
                "  "
            } else {
                "│ "
            }
        );
        self.wrap(&node.title, first, &format!("{under}  "));
        for note in &node.notes {
            self.wrap(note, &format!("{under}· "), &format!("{under}  "));
        }
        for (at, child) in node.children.iter().enumerate() {
            let (branch, stem) = if at + 1 == node.children.len() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            self.print(child, &format!("{rest}{branch}"), &format!("{rest}{stem}"));
        }
    }

    fn wrap(&mut self, text: &str, first: &str, rest: &str) {
        let mut line = first.to_string();
        for (at, word) in text.split_whitespace().enumerate() {
            if at > 0 && line.chars().count() + word.chars().count() >= WIDTH {
                self.lines.push(std::mem::replace(&mut line, rest.into()));
            } else if at > 0 {
                line.push(' ');
            }
            line.push_str(word);
        }
        self.lines.push(line);
    }
}

/// Writes statements down instead of running them, and answers so that no step is left out.
#[derive(Default)]
struct Transcript(RefCell<Vec<String>>);

impl Runner for Transcript {
    fn scratch(&self, select: &str) -> Result<Scratch> {
        let name = format!("step_{}", self.0.borrow().len() + 1);
        self.execute(&format!("CREATE TEMP TABLE {name} AS {select}"))
            .map(|rows| Scratch { name, rows })
    }

    fn execute(&self, statement: &str) -> Result<u64> {
        self.0.borrow_mut().push(format!("{statement};"));
        Ok(1)
    }

    fn flags(&self, select: &str, count: usize) -> Result<Vec<bool>> {
        self.execute(select).map(|_| vec![true; count])
    }

    fn apply(&self, table: &str, _: &[Column], _: &[Column], delta: &Scratch) -> Result<()> {
        self.0
            .borrow_mut()
            .push(format!("-- apply {} to {table}", delta.name));
        Ok(())
    }
}

fn statements(plan: &Plan, view: &Trickle, sources: &[Option<Trickle>]) -> Result<Vec<String>> {
    let change = |source: &Option<Trickle>| {
        let source = source.as_ref()?;
        Some(SourceDelta {
            relation: ident(&format!("δ {}", source.name)),
            inserts_only: source.mode == Mode::Append,
            consolidated: true,
        })
    };
    let transcript = Transcript::default();
    let outcome = Run::new(plan, &transcript, view)
        .carry_out(Decision::Maintain(sources.iter().map(change).collect()))?;
    let mut lines = transcript.0.take();
    match outcome.output {
        Output::Change(change, _) => lines.push(format!(
            "-- apply {} to {} and log it",
            change.name, view.name
        )),
        Output::Rows(rows) => lines.extend([
            format!("-- write to {} what differs from:", view.name),
            format!("{rows};"),
        ]),
        Output::Unchanged => {}
    }
    Ok(lines)
}
