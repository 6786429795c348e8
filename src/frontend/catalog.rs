//! What the frontend asks of DuckDB. Questions about the catalog are recorded with their answers:
//! a plan holds for as long as the same questions get the same answers.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ast;
use super::parse::{Parser, meaning};
use crate::error::Result;
use crate::sql::{Column, TableName};

pub trait Catalog {
    fn parser(&self) -> &dyn Parser;
    fn answer(&self, question: &Question) -> Result<Answer>;
    /// What kind of function the system catalog has under a name in lower case.
    fn builtin(&self, name: &str, arguments: usize) -> Result<Function>;
    fn setting(&self, name: &str) -> Option<String>;
    fn version(&self) -> String;
    /// The columns of a query, which must bind.
    fn describe(&self, select: &str) -> Result<Vec<Column>>;
    /// The columns of a query; `None` if DuckDB refuses it. An interrupt is no refusal.
    fn probe(&self, select: &str) -> Result<Option<Vec<Column>>>;
    /// The texts in the one row of a query that reads no table.
    fn evaluate(&self, select: &str) -> Result<Vec<Option<String>>>;
}

/// A name comes with the SQL views that it stands in, outermost first, since each looks in its
/// own schema first.
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    Relation(Vec<String>, Vec<TableName>),
    Macro(Vec<String>, Vec<TableName>),
    /// The columns of a file or table function.
    Shape(String),
    /// The same with this call's own writes, for a relation that binds and may read tables.
    Columns(String),
    /// What the name of a type stands for.
    Type(Vec<String>, Vec<TableName>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Nothing,
    Table(Table),
    View {
        name: TableName,
        /// Its list of column names, if it has one.
        aliases: String,
        query: String,
    },
    Macro(Vec<Macro>),
    Shape(Vec<Column>),
    Type {
        name: String,
        meaning: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// Empty unless it is enforced.
    pub key: Vec<String>,
    pub is_append: bool,
    /// Empty when no column has one.
    pub collations: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Scalar,
    Clock,
    /// It may answer differently on the next run, for another reason than the time.
    Volatile,
    Aggregate,
    /// One entry per overload.
    Macro(Vec<Macro>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Macro {
    pub parameters: Vec<String>,
    pub types: Vec<Option<String>>,
    /// Of the last parameters, as SQL.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub defaults: Vec<String>,
    pub body: String,
    pub is_table: bool,
}

/// Functions and keywords that read the clock, and those that read the session. DuckDB's own
/// stability flag does not single them out: 2.0 gives the same one to all that use the time zone.
const CLOCK: &str = "current_date current_localtime current_localtimestamp current_time \
    current_timestamp get_current_time get_current_timestamp localtime localtimestamp now today \
    transaction_timestamp";
const SESSION: &str = "current_catalog current_database current_schema current_schemas \
    current_setting getenv in_search_path txid_current version";

fn ambient(name: &str) -> Option<Function> {
    let is_in = |names: &str| names.split(' ').any(|known| known == name);
    (is_in(CLOCK).then_some(Function::Clock)).or(is_in(SESSION).then_some(Function::Volatile))
}

/// What a bare name, such as `current_date`, reads besides the data.
pub fn ambient_keyword(name: &str) -> Option<Function> {
    let name = name.to_ascii_lowercase();
    ambient(&name).filter(|_| name.starts_with("current_") || name.starts_with("local"))
}

#[derive(Clone, Debug, Default)]
pub struct Assumptions(Vec<(Question, Answer)>);

impl Assumptions {
    pub fn still_hold(&self, catalog: &dyn Catalog) -> Result<bool> {
        for (question, answer) in &self.0 {
            if catalog.answer(question)? != *answer {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The SQL views and macros that were seen through, each under its name. Their parse trees
    /// stay the same when DuckDB reprints a text.
    pub fn definitions(&self, parser: &dyn Parser) -> Result<Value> {
        let mut meanings = vec![];
        for (name, answer) in self.bound() {
            match answer {
                Answer::View { aliases, query, .. } => {
                    meanings.push(json!([name, aliases, meaning(parser, query)?]))
                }
                Answer::Macro(overloads) => {
                    for it in overloads {
                        let clause = if it.is_table { "" } else { "SELECT " };
                        let body = meaning(parser, &format!("{clause}{}", it.body))?;
                        let head = json!([it.parameters, it.types, it.defaults, it.is_table]);
                        meanings.push(json!([name, head, body]));
                    }
                }
                _ => {}
            }
        }
        Ok(sorted(meanings.into_iter()))
    }

    /// Each relation and macro, after its name and the SQL views in which that stands.
    fn bound(&self) -> impl Iterator<Item = (Value, &Answer)> {
        self.0.iter().filter_map(|(question, answer)| {
            let (Question::Relation(name, views) | Question::Macro(name, views)) = question else {
                return None;
            };
            let views = Vec::from_iter(views.iter().map(|view| [&view.schema, &view.name]));
            Some((json!([name, views]), answer))
        })
    }

    /// The user's types that the query names.
    pub fn types(&self) -> Value {
        self.summary(|answer| match answer {
            Answer::Type { name, meaning } => Some(json!([name, meaning])),
            _ => None,
        })
    }

    /// The sources' columns. Like [`Self::definitions`], it names no database.
    pub fn shapes(&self) -> Value {
        self.summary(|answer| match answer {
            Answer::Table(t) => Some(json!([
                t.name.schema,
                t.name.name,
                t.columns,
                t.key,
                t.collations
            ])),
            Answer::Shape(columns) => Some(json!(columns)),
            _ => None,
        })
    }

    pub fn have_collations(&self) -> bool {
        let collates =
            |answer: &Answer| matches!(answer, Answer::Table(t) if !t.collations.is_empty());
        self.0.iter().any(|(_, answer)| collates(answer))
    }

    fn summary(&self, describe: impl Fn(&Answer) -> Option<Value>) -> Value {
        sorted(self.0.iter().filter_map(|(_, answer)| describe(answer)))
    }
}

fn sorted(parts: impl Iterator<Item = Value>) -> Value {
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_cached_key(Value::to_string);
    parts.dedup();
    parts.into()
}

/// Asks each question once, and keeps the answers.
pub struct Lookups<'a> {
    catalog: &'a dyn Catalog,
    /// The SQL views that are being seen through.
    pub views: Vec<TableName>,
    pub assumptions: Assumptions,
}

impl<'a> Lookups<'a> {
    pub fn new(catalog: &'a dyn Catalog) -> Self {
        Self {
            catalog,
            views: vec![],
            assumptions: Assumptions::default(),
        }
    }

    pub fn relation(&mut self, table: &Value) -> Result<Answer> {
        self.ask(Question::Relation(
            ast::table_path(table),
            self.views.clone(),
        ))
    }

    /// The overloads of the user's macro that `call` names, if it names one.
    pub fn user_macro(&mut self, call: &Value) -> Result<Option<Vec<Macro>>> {
        if call["is_operator"] == true {
            return Ok(None);
        }
        let question = Question::Macro(ast::function_path(call), self.views.clone());
        Ok(match self.ask(question)? {
            Answer::Macro(overloads) => Some(overloads),
            _ => None,
        })
    }

    pub fn function(&mut self, call: &Value) -> Result<Function> {
        if let Some(overloads) = self.user_macro(call)? {
            return Ok(Function::Macro(overloads));
        }
        let name = ast::function_name(call);
        if name == "getvariable" {
            bail!(
                "getvariable() cannot see the caller's variables here; concatenate the value into \
                 the query text"
            );
        }
        let builtin = || self.catalog.builtin(&name, ast::arguments(call).len());
        ambient(&name).map_or_else(builtin, Ok)
    }

    pub fn ask(&mut self, question: Question) -> Result<Answer> {
        let known = &mut self.assumptions.0;
        if let Some((_, answer)) = known.iter().find(|(asked, _)| *asked == question) {
            return Ok(answer.clone());
        }
        let answer = self.catalog.answer(&question)?;
        known.push((question, answer.clone()));
        Ok(answer)
    }
}
