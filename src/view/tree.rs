//! A plan as a tree for people to read: each operator, how it is maintained and what it keeps.

use crate::ir::{Col, Comparison, Expr, GroupForm, Kind, MatchKind, Obstacle, Op, Rel, SourceId};
use crate::physical::{Plan, Rule, Stage, StageId};
use crate::sql::{join, list};

/// With the borders of the CLI's table, this fits 80 columns.
const WIDTH: usize = 74;
/// More stages than this get a tree each, since one tree would leave no room for text.
const NESTED_STAGES: usize = 2;
/// More accumulators than this are counted and not named.
const NAMED_ACCUMULATORS: usize = 3;

/// An expression without the parentheses around it.
fn unwrapped(text: &str) -> &str {
    let stays_open = |inner: &&str| {
        let step = |open: usize, c| match c {
            ')' => open.checked_sub(1),
            _ => Some(open + usize::from(c == '(')),
        };
        inner.chars().try_fold(0, step).is_some()
    };
    let inner = text.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
    inner.filter(stays_open).unwrap_or(text)
}

/// What a source is, and a note on it.
pub type Described = (String, Option<String>);

/// `sources` are in the plan's order.
pub fn lines(title: String, plan: &Plan, sources: &[Described]) -> Vec<String> {
    let mut tree = Tree {
        plan,
        sources,
        shown: vec![],
        described: vec![],
        lines: vec![],
    };
    let root = Node {
        title,
        notes: Vec::from_iter(plan.root.obstacle().as_ref().map(recomputed)),
        children: tree.nodes(&plan.root),
    };
    tree.print(&root, "", "");
    if plan.stages.len() > NESTED_STAGES {
        for stage in plan.stages.iter().rev() {
            let node = tree.stage(stage);
            tree.lines.push(String::new());
            tree.print(&node, "", "");
        }
    }
    tree.lines
}

struct Node {
    title: String,
    notes: Vec<String>,
    children: Vec<Node>,
}

struct Tree<'a> {
    plan: &'a Plan,
    sources: &'a [Described],
    shown: Vec<StageId>,
    /// The sources whose note has been given.
    described: Vec<SourceId>,
    lines: Vec<String>,
}

fn recomputed(obstacle: &Obstacle) -> String {
    format!("recomputed and diffed: {}", obstacle.reason)
}

impl Tree<'_> {
    fn labels(&self, columns: impl IntoIterator<Item = Col>) -> String {
        let label = |col| unwrapped(self.plan.symbols.label(col));
        list(columns.into_iter().map(label))
    }

    fn on(&self, conditions: &[Expr]) -> String {
        let text = |condition: &Expr| match condition.comparison() {
            Some((a, Comparison::Equal, b)) if self.readable(a) == self.readable(b) => {
                self.readable(a)
            }
            _ if conditions.len() > 1
                && matches!(
                    condition.kind(),
                    Some(Kind::Logic | Kind::Or | Kind::IsNull | Kind::Between)
                ) =>
            {
                self.plan.symbols.readable(condition)
            }
            _ => self.readable(condition),
        };
        join(conditions.iter().map(text), " and ")
    }

    fn readable(&self, expr: &Expr) -> String {
        unwrapped(&self.plan.symbols.readable(expr)).into()
    }

    /// The node for `rel`, or those of its input if it only passes columns on.
    fn nodes(&mut self, rel: &Rel) -> Vec<Node> {
        if let Some(stage) = self.plan.stage_of(rel) {
            let title = if self.plan.stages.len() > NESTED_STAGES {
                format!("Stage {}", stage.id)
            } else if self.shown.contains(&stage.id) {
                format!("Stage {}, as above", stage.id)
            } else {
                return vec![self.stage(stage)];
            };
            return vec![Node {
                title,
                notes: vec![],
                children: vec![],
            }];
        }
        let joined = |kind: &str, conditions| match self.on(conditions) {
            on if on.is_empty() => format!("{kind} of all rows"),
            on => format!("{kind} on {on}"),
        };
        let label = |at: usize| &self.plan.symbols.sources[at].label;
        let (title, note) = match &rel.op {
            Op::Scan { source, .. } => {
                let (kind, note) = &self.sources[source.0];
                let is_first = !self.described.contains(source);
                self.described.push(*source);
                let note = note.as_deref().filter(|_| is_first);
                (format!("{}: {kind}", label(source.0)), note)
            }
            Op::Opaque { sources, .. } => (
                format!("Query over {}", list(sources.iter().map(|id| label(id.0)))),
                None,
            ),
            Op::Map(computed) => {
                let new = computed.iter().filter(|it| it.1.as_column().is_none());
                match self.labels(new.map(|(col, _)| *col)) {
                    labels if labels.is_empty() => return self.nodes(rel.input()),
                    labels => (format!("Compute {labels}"), None),
                }
            }
            Op::Expand { call, .. } => (format!("Expand {}", self.readable(call)), None),
            Op::Filter(conditions) => (format!("Filter {}", self.on(conditions)), None),
            Op::Union => ("Union all".into(), None),
            Op::Join(conditions) => (
                joined("Inner join", conditions),
                Some("joins each change to the other inputs; no state"),
            ),
            Op::Match(kind, conditions) => {
                let kind = match kind {
                    MatchKind::Left => "Left join",
                    MatchKind::Full => "Full join",
                    MatchKind::Semi => "Semi join",
                    MatchKind::Anti => "Anti join",
                    MatchKind::Exists(_) | MatchKind::Any { .. } => "Exists",
                    MatchKind::Single(_) => "Scalar subquery",
                    MatchKind::Asof { .. } => "ASOF join",
                };
                let note = "rejoins the changed keys; no state";
                (joined(kind, conditions), Some(note))
            }
            Op::Unit(_) => ("One row".into(), None),
            Op::WorkingTable(_) => ("The rows of the iteration before".into(), None),
            op => unreachable!("the passes leave no {op:?} outside a stage"),
        };
        let is_timed = rel.op.reads_clock() && rel.op.swept_by(&|_| true).is_empty();
        let note =
            note.or(is_timed.then_some("when the clock moves, reads the rows that it affects"));
        let children = rel.inputs.iter().flat_map(|it| self.nodes(it)).collect();
        vec![Node {
            title,
            notes: Vec::from_iter(note.map(Into::into)),
            children,
        }]
    }

    fn stage(&mut self, stage: &Stage) -> Node {
        let (id, op) = (stage.id, &stage.rel.op);
        self.shown.push(id);
        let by = |word: &str| match op.keys() {
            [] => "over all rows".into(),
            keys => format!("{word} {}", self.labels(keys.iter().copied())),
        };
        let results = match op {
            Op::Accumulate { accumulators, .. } if accumulators.len() > NAMED_ACCUMULATORS => {
                format!("{} accumulators for each group", accumulators.len())
            }
            _ => self.labels(op.defines()),
        };
        let title = match op {
            Op::Accumulate {
                form: GroupForm::Partial,
                ..
            } => format!("Partial aggregate {}", by("by")),
            Op::Accumulate {
                form: GroupForm::Sets { sets, .. },
                ..
            } => {
                let set = |set: &Vec<Col>| format!("({})", self.labels(set.iter().copied()));
                format!("Group by {}", list(sets.iter().map(set)))
            }
            Op::Accumulate { .. } => format!("Group {}", by("by")),
            Op::Aggregate { .. } => format!("{results} {}", by("by")),
            Op::Window { .. } => format!("Window {results} {}", by("per")),
            Op::Top { order, count } => {
                let terms = order
                    .iter()
                    .map(|term| self.labels([term.col]) + &term.direction());
                format!("First {count} by {}", list(terms))
            }
            Op::Recursion {
                is_distinct: true, ..
            } => "Recursion without duplicates".into(),
            Op::Recursion { .. } => "Recursion".into(),
            Op::Materialize => "Stored".into(),
            op => unreachable!("{op:?} keeps no state"),
        };
        let place = if stage.state.is_in_view {
            "its result in the view's own table"
        } else {
            "its result"
        };
        let (how, keeps) = match stage.rule {
            Rule::Apply => ("applies the change", place.into()),
            Rule::Groups => ("merges the change into its groups", results),
            Rule::PartialAggregate => ("adds the change's own partial aggregates", results),
            Rule::Reread => ("reads its one row again", place.into()),
            Rule::Refold if matches!(op, Op::Window { .. }) => {
                ("refolds the changed partitions", place.into())
            }
            Rule::Refold => ("reads the changed groups again", place.into()),
            Rule::Band => (
                "computes again the stretch of each partition that the change reaches",
                place.into(),
            ),
            Rule::Resume => (
                "resumes at the tail; a late or removed row refolds its partition",
                format!("each partition's tail, and {place}"),
            ),
            Rule::GroupTopK => (
                "ranks new rows beside the kept ones; reads a partition again if a kept row goes",
                place.into(),
            ),
            Rule::Recursion => (
                "follows the removed and the added rows through the iterations",
                place.into(),
            ),
            Rule::Top => (
                "merges new rows; reads its input again if a kept row goes",
                "those rows".into(),
            ),
        };
        // What is computed only to be accumulated shows in what the stage keeps.
        let mut input = stage.rel.input();
        while matches!((op, &input.op), (Op::Accumulate { .. }, Op::Map(_)))
            && !input.op.reads_clock()
        {
            input = input.input();
        }
        Node {
            title: format!("Stage {id}: {title}"),
            notes: vec![
                stage.obstacle.as_ref().map_or(how.into(), recomputed),
                format!("keeps {keeps}"),
            ],
            children: self.nodes(input),
        }
    }

    fn print(&mut self, node: &Node, first: &str, rest: &str) {
        let stem = if node.children.is_empty() { ' ' } else { '│' };
        let under = format!("{rest}{stem} ");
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
