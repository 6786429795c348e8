//! Queries as a tree, and its one printer. Scalar expressions are its leaves, as text.

use std::fmt::{self, Display};
use std::sync::Arc;

use super::{TableName, all, join};

/// Displays as SQL that can follow `FROM`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query(Arc<Node>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Node {
    Table(TableName),
    /// Text that can follow `FROM`, such as a user's source.
    Relation(String),
    /// The text of a whole `SELECT`.
    Text(String),
    Select(Select),
    /// With whether columns are matched by name.
    Union(Vec<Query>, bool),
    Product(Vec<Query>),
    Join(Query, Join, Query, String),
    Aliased(Query, String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Select {
    items: Option<String>,
    from: Query,
    /// In SQL's order.
    clauses: Vec<(Clause, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Clause {
    Where,
    GroupBy,
    Having,
    Qualify,
    OrderBy,
    Limit,
}

const CLAUSES: [&str; 6] = [
    "WHERE", "GROUP BY", "HAVING", "QUALIFY", "ORDER BY", "LIMIT",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Join {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    Asof,
    AsofLeft,
}

const JOINS: [&str; 8] = [
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "SEMI",
    "ANTI",
    "ASOF",
    "ASOF LEFT",
];

/// A [`Query`] from a template, for what the tree has no form for.
macro_rules! query {
    ($($template:tt)*) => {
        $crate::sql::Query::text(sql!($($template)*))
    };
}
pub(crate) use query;

impl TableName {
    pub fn rows(&self) -> Query {
        Query::of(Node::Table(self.clone()))
    }
}

impl Query {
    fn of(node: Node) -> Self {
        Self(Arc::new(node))
    }

    /// `text` is a name, a call of a table function, or a query in parentheses.
    pub fn relation(text: impl Into<String>) -> Self {
        Self::of(Node::Relation(text.into()))
    }

    pub fn text(select: impl Into<String>) -> Self {
        Self::of(Node::Text(select.into()))
    }

    pub fn union_all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::of(Node::Union(parts.into_iter().collect(), false))
    }

    pub fn union_by_name(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::of(Node::Union(parts.into_iter().collect(), true))
    }

    pub fn product(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::of(Node::Product(parts.into_iter().collect()))
    }

    pub fn alias(&self, name: impl Display) -> Self {
        Self::of(Node::Aliased(self.enclosed(), name.to_string()))
    }

    pub fn join(&self, how: Join, right: &Self, on: impl Display) -> Self {
        Self::of(Node::Join(self.clone(), how, right.clone(), on.to_string()))
    }

    /// Joins under the aliases `t` and `d`, by which conditions know a table and a change to it.
    pub fn against(&self, how: Join, other: &Self, on: impl Display) -> Self {
        self.alias("t").join(how, &other.alias("d"), on)
    }

    fn enclosed(&self) -> Self {
        match &*self.0 {
            Node::Product(_) | Node::Join(..) | Node::Aliased(..) => self.select("*"),
            _ => self.clone(),
        }
    }

    /// Itself if it is a `SELECT` that `fits`, or else one around it.
    fn as_select(&self, fits: impl Fn(&Select) -> bool) -> Select {
        match &*self.0 {
            Node::Select(select) if fits(select) => select.clone(),
            _ => Select {
                items: None,
                from: self.clone(),
                clauses: vec![],
            },
        }
    }

    /// The items see the aliases of a join, also through a filter.
    pub fn select(&self, items: impl Display) -> Self {
        let only_filters = |it: &Select| it.items.is_none() && it.ends_before(Clause::GroupBy);
        let items = Some(items.to_string());
        Self::of(Node::Select(Select {
            items,
            ..self.as_select(only_filters)
        }))
    }

    fn with(&self, clause: Clause, text: impl Display) -> Self {
        let mut select = self.as_select(|it| it.ends_before(clause));
        select.clauses.push((clause, text.to_string()));
        Self::of(Node::Select(select))
    }

    pub fn filter(&self, condition: impl Display) -> Self {
        let mut select = self.as_select(|it| it.items.is_none() && it.ends_before(Clause::GroupBy));
        let condition = match select.clauses.pop() {
            Some((_, earlier)) => all([earlier, condition.to_string()]),
            None => condition.to_string(),
        };
        select.clauses.push((Clause::Where, condition));
        Self::of(Node::Select(select))
    }

    /// With no `keys`, there is one group.
    pub fn group_by(&self, keys: impl Display, items: impl Display) -> Self {
        match keys.to_string() {
            keys if keys.is_empty() => self.select(items),
            keys => self.select(items).with(Clause::GroupBy, keys),
        }
    }

    /// This and the next three add to the `SELECT` that it ends with, and see what that sees.
    pub fn having(&self, condition: impl Display) -> Self {
        self.with(Clause::Having, condition)
    }

    pub fn qualify(&self, condition: impl Display) -> Self {
        self.with(Clause::Qualify, condition)
    }

    pub fn order_by(&self, terms: impl Display) -> Self {
        self.with(Clause::OrderBy, terms)
    }

    pub fn limit(&self, rows: u64) -> Self {
        self.with(Clause::Limit, rows)
    }

    /// A query for its number of rows.
    pub fn count(&self) -> Self {
        self.select(sql!("count(*)"))
    }

    /// It as a statement.
    pub fn sql(&self) -> String {
        match &*self.0 {
            Node::Text(text) => text.clone(),
            Node::Select(Select {
                items,
                from,
                clauses,
            }) => {
                let mut text = format!("SELECT {} FROM {from}", items.as_deref().unwrap_or("*"));
                for (clause, body) in clauses {
                    text += &format!(" {} {body}", CLAUSES[*clause as usize]);
                }
                text
            }
            Node::Union(parts, by_name) => {
                let parts = parts.iter().map(|part| format!("({})", part.sql()));
                let by_name = if *by_name { "BY NAME " } else { "" };
                join(parts, &format!(" UNION ALL {by_name}"))
            }
            _ => format!("SELECT * FROM {self}"),
        }
    }
}

impl Select {
    fn ends_before(&self, clause: Clause) -> bool {
        self.clauses.last().is_none_or(|(last, _)| *last < clause)
    }
}

impl Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Node::Table(table) => table.fmt(f),
            Node::Relation(text) => f.write_str(text),
            Node::Product(parts) => f.write_str(&join(parts, ", ")),
            Node::Join(left, how, right, on) => {
                write!(f, "{left} {} JOIN {right} ON {on}", JOINS[*how as usize])
            }
            Node::Aliased(inner, alias) => write!(f, "{inner} AS {alias}"),
            _ => write!(f, "({})", self.sql()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clause_joins_a_select_only_where_that_keeps_its_meaning() {
        let t = Query::relation("t");
        let fused = t.filter("a").filter("b").select("c").order_by("d").limit(1);
        assert_eq!(
            fused.sql(),
            "SELECT c FROM t WHERE (a) AND (b) ORDER BY d LIMIT 1"
        );
        let nested = t.limit(1).select("a").filter("b");
        assert_eq!(
            nested.sql(),
            "SELECT * FROM (SELECT a FROM (SELECT * FROM t LIMIT 1)) WHERE b"
        );
    }
}
