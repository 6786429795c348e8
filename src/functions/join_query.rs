//! Writes the `SELECT` that `trickle_join` stands for.

use serde_json::Value;

use crate::error::Result;
use crate::frontend::ast;
use crate::frontend::parse::{parse_expression, parse_select, render_expression};
use crate::session::Session;
use crate::sql::{Column, all, find, ident, is_reserved, list};

/// One side of a join.
pub struct Operand {
    /// What follows `FROM`, alias included.
    reference: String,
    alias: String,
}

impl Operand {
    pub fn new(relation: &str, alias: &str) -> Self {
        Self {
            reference: format!("{relation} AS {}", ident(alias)),
            alias: alias.into(),
        }
    }

    /// Reads one aliased table, such as `order_line o`.
    pub fn aliased(session: &Session, text: &str) -> Option<Self> {
        let query = parse_select(session, &format!("SELECT * FROM {text}")).ok()?;
        let table = &query["from_table"];
        let alias = ast::text(&query["from_table"], "alias");
        let is_alone =
            ast::is_only(&query, "from_table") && ast::kind(table) != "JOIN" && !text.contains(';');
        (is_alone && !alias.is_empty()).then(|| Self {
            reference: format!("{text}\n"),
            alias: alias.into(),
        })
    }

    fn column(&self, name: &str) -> String {
        format!("{}.{}", ident(&self.alias), ident(name))
    }
}

pub struct Join<'a> {
    pub left: Operand,
    pub right: Operand,
    /// Each column on the left with its match on the right.
    pub keys: Vec<(String, String)>,
    /// The SQL keyword.
    pub how: &'a str,
    pub mutate: Vec<(String, String)>,
    pub filter: Option<&'a str>,
    pub columns: Option<String>,
}

impl Join<'_> {
    pub fn query(&self, session: &Session) -> Result<String> {
        let mut mutated: Vec<(&str, Value)> = vec![];
        for (name, text) in &self.mutate {
            let mut expr = parse_expression(session, text)
                .map_err(|error| error.about(format!("mutate {name}")))?;
            put_in(&mut expr, &mutated);
            mutated.push((name, expr));
        }
        let mut everything = self.star();
        for (name, expr) in &mutated {
            everything += &format!(", {} AS {}", render_expression(session, expr)?, ident(name));
        }
        let columns = match &self.columns {
            None => everything,
            Some(text) => self
                .chosen(session, text, &mutated, &everything)
                .map_err(|error| error.about("columns"))?,
        };
        let mut query = format!(
            "SELECT {columns}\nFROM {} {} JOIN {} {}",
            self.left.reference,
            self.how,
            self.right.reference,
            self.condition()
        );
        if let Some(text) = self.filter {
            let mut filter =
                parse_expression(session, text).map_err(|error| error.about("filter"))?;
            put_in(&mut filter, &mutated);
            query = format!("{query}\nWHERE {}", render_expression(session, &filter)?);
        }
        refuse_repeated_names(
            session,
            &query,
            "choose the ones to keep with columns, as in columns := 's0.id, s1.id AS other_id'",
        )?;
        Ok(query)
    }

    fn chosen(
        &self,
        session: &Session,
        text: &str,
        mutated: &[(&str, Value)],
        everything: &str,
    ) -> Result<String> {
        let query = parse_select(session, &format!("SELECT {text}"))?;
        if !ast::is_only(&query, "select_list") {
            bail!("expected a list of columns or expressions, but found: {text}");
        }
        let mut items = vec![];
        for written in ast::items(&query, "select_list") {
            let mut item = written.clone();
            put_in(&mut item, mutated);
            let name = match ast::text(written, "alias") {
                "" if item != *written => ast::strings(written, "column_names")
                    .pop()
                    .map_or_else(|| render_expression(session, written), Ok)?,
                alias => alias.into(),
            };
            items.push(match render_expression(session, &item)? {
                sql if sql == "*" => everything.into(),
                sql if name.is_empty() => sql,
                sql => format!("{sql} AS {}", ident(&name)),
            });
        }
        Ok(list(items))
    }

    fn shared_keys(&self) -> Vec<&String> {
        let shared = self.keys.iter().filter(|(a, b)| a.eq_ignore_ascii_case(b));
        shared.map(|(left, _)| left).collect()
    }

    fn condition(&self) -> String {
        let keys = self.keys.iter();
        if self.shared_keys().len() == self.keys.len() {
            return format!("USING ({})", list(keys.map(|(name, _)| ident(name))));
        }
        let tests =
            keys.map(|(a, b)| format!("{} = {}", self.left.column(a), self.right.column(b)));
        format!("ON {}", all(tests))
    }

    /// Every column, with each shared key once.
    fn star(&self) -> String {
        let shared = self.shared_keys();
        if shared.is_empty()
            || shared.len() == self.keys.len()
            || matches!(self.how, "SEMI" | "ANTI")
        {
            return "*".into();
        }
        let merged = shared.iter().map(|key| {
            let (left, right) = (self.left.column(key), self.right.column(key));
            format!("coalesce({left}, {right}) AS {}", ident(key))
        });
        let replace = if matches!(self.how, "RIGHT" | "FULL") {
            format!(" REPLACE ({})", list(merged))
        } else {
            String::new()
        };
        format!(
            "{}.*{replace}, {}.* EXCLUDE ({})",
            ident(&self.left.alias),
            ident(&self.right.alias),
            list(shared.iter().map(|key| ident(key)))
        )
    }
}

/// Replaces the names of `mutated` columns by their expressions.
fn put_in(node: &mut Value, mutated: &[(&str, Value)]) {
    ast::name_fields(node);
    let parts = ast::strings(node, "column_names");
    let is_it = |name| matches!(&parts[..], [only] if only.eq_ignore_ascii_case(name));
    match mutated.iter().rfind(|(name, _)| is_it(name)) {
        Some((_, expr)) => drop(ast::replace(node, expr.clone())),
        None => ast::children_mut(node)
            .into_iter()
            .for_each(|child| put_in(child, mutated)),
    }
}

/// A view would keep two columns of one name apart by renaming one, which a builder must not do.
pub fn refuse_repeated_names(session: &Session, query: &str, remedy: &str) -> Result<()> {
    let tree = parse_select(session, query)?;
    // Resolving its tables first gives the right message for a temp table.
    let nodes = ast::objects(&tree).into_iter();
    for table in nodes.filter(|node| ast::kind(node) == "BASE_TABLE") {
        session.find(&ast::table_path(table))?;
    }
    let mut columns = session.describe(&crate::sql::Query::text(query))?;
    columns.retain(|column| !is_reserved(&column.name));
    for (at, Column { name, .. }) in columns.iter().enumerate() {
        if find(&columns[..at], name).is_some() {
            bail!("the result would have two columns named {name}; {remedy}");
        }
    }
    Ok(())
}
