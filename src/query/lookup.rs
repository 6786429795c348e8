//! Every question the compiler asks of the catalog, recorded with its answer. A plan holds for
//! as long as the same questions get the same answers.

use serde_json::{Value, json};

use super::builtins::{self, Function, Macro};
use super::{ast, no_rule};
use crate::error::{Result, bail};
use crate::session::{self, RelationKind, SearchPath, Session, Shape};
use crate::sql::{Column, TableName};

/// Finds the enforced key of a table, and whether it is an append Trickle.
pub type TrickleFacts<'a> = &'a dyn Fn(&TableName) -> Result<(Vec<String>, bool)>;

#[derive(Clone, Debug, PartialEq)]
enum Question {
    Relation(Vec<String>, SearchPath),
    Macro(Vec<String>, SearchPath),
    /// The columns of a file or table function.
    Shape(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Nothing,
    Table {
        name: TableName,
        columns: Vec<Column>,
        key: Vec<String>,
        is_append: bool,
        /// Of a plain table. A Trickle's change only when it is rebuilt.
        collations: String,
    },
    View {
        name: TableName,
        /// Its list of column names, if it has one.
        aliases: String,
        query: String,
    },
    Macro(Vec<Macro>),
    Shape(Vec<Column>),
}

#[derive(Clone, Debug, Default)]
pub struct Assumptions(Vec<(Question, Answer)>);

impl Assumptions {
    pub fn still_hold(&self, session: &Session, facts: TrickleFacts) -> bool {
        self.0
            .iter()
            .all(|(question, answer)| ask(session, facts, question).is_ok_and(|now| now == *answer))
    }

    /// The SQL views and macros that were seen through.
    pub fn definitions(&self) -> Value {
        self.summary(|answer| match answer {
            Answer::View { aliases, query, .. } => Some(json!([aliases, query])),
            Answer::Macro(overloads) => Some(json!(overloads)),
            _ => None,
        })
    }

    /// The sources' columns. Like [`Self::definitions`], it names no database.
    pub fn shapes(&self) -> Value {
        self.summary(|answer| match answer {
            Answer::Table {
                name,
                columns,
                key,
                collations,
                ..
            } => Some(json!([name.schema, name.name, columns, key, collations])),
            Answer::Shape(columns) => Some(json!(columns)),
            _ => None,
        })
    }

    fn summary(&self, describe: impl Fn(&Answer) -> Option<Value>) -> Value {
        let mut parts: Vec<Value> = self
            .0
            .iter()
            .filter_map(|(_, answer)| describe(answer))
            .collect();
        parts.sort_by_cached_key(Value::to_string);
        parts.dedup();
        parts.into()
    }
}

pub struct Lookups<'a> {
    pub session: &'a Session,
    facts: TrickleFacts<'a>,
    /// Where unqualified names are looked for; inside an SQL view, its own schema comes first.
    pub path: SearchPath,
    pub assumptions: Assumptions,
}

impl<'a> Lookups<'a> {
    pub fn new(session: &'a Session, facts: TrickleFacts<'a>) -> Self {
        Self {
            session,
            facts,
            path: session.search_path(),
            assumptions: Assumptions::default(),
        }
    }

    pub fn relation(&mut self, table: &Value) -> Result<Answer> {
        self.remembered(Question::Relation(
            ast::table_path(table),
            self.path.clone(),
        ))
    }

    pub fn shape(&mut self, relation: &str) -> Result<Vec<Column>> {
        match self.remembered(Question::Shape(relation.into())) {
            Ok(Answer::Shape(columns)) => Ok(columns),
            _ => Err(no_rule("a table function depends on the rest of the query")),
        }
    }

    /// The overloads of the user's macro that `call` names, if it names one.
    pub fn user_macro(&mut self, call: &Value) -> Result<Option<Vec<Macro>>> {
        if call["is_operator"] == true {
            return Ok(None);
        }
        Ok(
            match self.remembered(Question::Macro(ast::function_path(call), self.path.clone()))? {
                Answer::Macro(overloads) => Some(overloads),
                _ => None,
            },
        )
    }

    pub fn function(&mut self, call: &Value) -> Result<Function> {
        if let Some(overloads) = self.user_macro(call)? {
            return Ok(Function::Macro(overloads));
        }
        let name = ast::function_name(call);
        if name == "getvariable" {
            bail!(
                "getvariable() cannot see the caller's variables here; concatenate the value into the query text"
            );
        }
        builtins::classify(self.session, &name, ast::arguments(call).len())
    }

    fn remembered(&mut self, question: Question) -> Result<Answer> {
        if let Some((_, answer)) = self
            .assumptions
            .0
            .iter()
            .find(|(asked, _)| *asked == question)
        {
            return Ok(answer.clone());
        }
        let answer = ask(self.session, self.facts, &question)?;
        self.assumptions.0.push((question, answer.clone()));
        Ok(answer)
    }
}

fn ask(session: &Session, facts: TrickleFacts, question: &Question) -> Result<Answer> {
    Ok(match question {
        Question::Shape(relation) => {
            Answer::Shape(session.probe(&format!("SELECT * FROM {relation}"))?)
        }
        Question::Relation(parts, path) => match session.resolve(parts, path)? {
            Some((name, RelationKind::Table)) => {
                let (key, is_append) = facts(&name)?;
                let shape = session.shape(&name)?;
                let is_plain_text =
                    |s: &Shape| !s.is_marked && s.columns.iter().any(Column::is_text);
                Answer::Table {
                    collations: match shape.as_ref().is_some_and(is_plain_text) {
                        true => session.collations(&name)?,
                        false => String::new(),
                    },
                    columns: shape.map_or_else(|| session.columns(&name), |s| Ok(s.columns))?,
                    name,
                    key,
                    is_append,
                }
            }
            Some((name, RelationKind::View)) => {
                let sql = format!(
                    "SELECT sql FROM duckdb_views() WHERE NOT internal AND {}",
                    session.listing_of("view", &name)?
                );
                match session
                    .query(&sql)?
                    .first()
                    .and_then(|row| view_parts(row.text(0)?))
                {
                    Some((aliases, query)) => Answer::View {
                        name,
                        aliases,
                        query,
                    },
                    None => Answer::Nothing,
                }
            }
            None => Answer::Nothing,
        },
        Question::Macro(parts, path) => match session.find_function(parts, path)? {
            Some(name) => {
                let stored = session
                    .macros()?
                    .iter()
                    .filter(|stored| stored.name == name);
                Answer::Macro(stored.map(|stored| overload(session, stored)).collect())
            }
            None => Answer::Nothing,
        },
    })
}

fn overload(session: &Session, stored: &session::Macro) -> Macro {
    Macro {
        parameters: stored.parameters.clone(),
        types: stored.types.clone(),
        defaults: defaults(session, stored).unwrap_or_default(),
        body: stored.definition.clone(),
        is_table: stored.is_table,
    }
}

/// DuckDB shows a macro's default values only when it refuses a call, as `name(x, n := 1)`.
fn defaults(session: &Session, stored: &session::Macro) -> Option<Vec<String>> {
    let clause = if stored.is_table { "FROM" } else { "SELECT" };
    let call = format!("{clause} {}(_duckstring_unknown := NULL)", stored.name);
    let refusal = session.probe(&call).err()?.message;
    let (_, candidates) = refusal.split_once("Candidate macros:")?;
    candidates.split("\n\t").find_map(|candidate| {
        let (_, mut rest) = candidate
            .trim_end()
            .strip_suffix(')')?
            .split_at_checked(stored.name.name.len() + 1)?;
        let mut values = vec![];
        for (at, parameter) in stored.parameters.iter().enumerate().rev() {
            let ty = stored.types.get(at).cloned().flatten();
            let head = format!(
                "{}{parameter}{}",
                if at == 0 { "" } else { ", " },
                ty.map(|ty| format!(" {ty}")).unwrap_or_default()
            );
            rest = match rest.rsplit_once(&format!("{head} := ")) {
                Some((before, value)) => {
                    values.insert(0, value.to_string());
                    before
                }
                None => rest.strip_suffix(&head)?,
            };
        }
        rest.is_empty().then_some(values)
    })
}

/// The column list and the query in a `CREATE VIEW` as DuckDB prints it. No function gives the
/// query alone, and only identifiers come before it, quoted if they are keywords or hold spaces.
fn view_parts(statement: &str) -> Option<(String, String)> {
    let is_unquoted = |at: &usize| statement[..*at].matches('"').count().is_multiple_of(2);
    let first = |text| {
        statement
            .match_indices(text)
            .map(|(at, _)| at)
            .find(is_unquoted)
    };
    let end = first(" AS ")?;
    let start = first("(").map_or(end, |start| start.min(end));
    Some((
        statement[start..end].into(),
        statement[end + " AS ".len()..].into(),
    ))
}
