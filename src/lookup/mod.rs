//! Answers the frontend's questions from a session.

mod bindings;
mod builtins;
mod parser;
mod region;
mod scanned;

use std::cell::RefCell;

use crate::error::{Cause, Result, unless_refused};
use crate::frontend::{Answer, Catalog, Function, Macro, Parser, Question, Table};
use crate::session::{self, RelationKind, SearchPath, Session};
use crate::sql::{Column, Query, TableName, digest, ident, join};
use crate::store::{Catalogs, Mode};

pub use bindings::{Bindings, Described};
pub use builtins::Builtins;
pub use region::region;
pub use scanned::scanned;

/// The names that DuckDB 2.0's parser gives the commonest types, which no user can redefine.
const BUILT_IN_TYPES: &str = "array bigint blob boolean date decimal double float hugeint integer \
    interval json list map smallint struct text time timestamp timestamptz tinyint uuid varchar";

pub struct Lookup<'a> {
    session: &'a Session,
    catalogs: &'a Catalogs<'a>,
    stored: &'a Builtins,
    used: RefCell<Builtins>,
    /// The answers to give with no word to DuckDB, and all that were given.
    remembered: Option<&'a Described>,
    described: RefCell<Described>,
}

impl Catalog for Lookup<'_> {
    fn parser(&self) -> &dyn Parser {
        self.session
    }

    fn answer(&self, question: &Question) -> Result<Answer> {
        let answer = match question {
            Question::Relation(parts, views) => {
                match self.session.resolve(parts, &self.path(views))? {
                    Some((name, RelationKind::Table)) => Some(self.table(name)?),
                    Some((name, RelationKind::View)) => self.view(name)?,
                    None => None,
                }
            }
            Question::Macro(parts, views) => {
                let name = self.session.find_function(parts, &self.path(views))?;
                match name {
                    Some(name) if !self.is_window_macro(&name)? => Some(self.overloads(&name)?),
                    _ => None,
                }
            }
            Question::Shape(relation) => self
                .probe(&format!("SELECT * FROM {relation}"))?
                .map(Answer::Shape),
            Question::Columns(relation) => Some(Answer::Shape(
                self.describe(&format!("SELECT * FROM {relation}"))?,
            )),
            Question::Type(parts, views) => self.named_type(parts, views)?,
        };
        Ok(answer.unwrap_or(Answer::Nothing))
    }

    fn builtin(&self, name: &str, arguments: usize) -> Result<Function> {
        self.used
            .borrow_mut()
            .classify(self.session, self.stored, name, arguments)
    }

    fn setting(&self, name: &str) -> Option<String> {
        self.session.settings().get(name).map(Into::into)
    }

    fn version(&self) -> String {
        session::duckdb_version()
    }

    fn describe(&self, select: &str) -> Result<Vec<Column>> {
        let columns = self.recalled(select, Option::is_some, || {
            self.session.describe(&Query::text(select)).map(Some)
        })?;
        Ok(columns.unwrap_or_default())
    }

    fn probe(&self, select: &str) -> Result<Option<Vec<Column>>> {
        self.recalled(
            select,
            |_| true,
            || unless_refused(self.session.probe(select)),
        )
    }

    fn evaluate(&self, select: &str) -> Result<Vec<Option<String>>> {
        let row = self.session.query_row(select)?;
        Ok(row
            .0
            .iter()
            .map(|it| it.as_text().map(Into::into))
            .collect())
    }
}

impl<'a> Lookup<'a> {
    pub fn new(
        catalogs: &'a Catalogs<'a>,
        stored: &'a Builtins,
        remembered: Option<&'a Described>,
    ) -> Self {
        Self {
            session: catalogs.session,
            catalogs,
            stored,
            used: RefCell::new(Builtins::none()),
            remembered,
            described: RefCell::default(),
        }
    }

    pub fn described(&self) -> Described {
        self.described.borrow().clone()
    }

    /// The remembered columns of `select` if they `serve`, or else those that `ask` finds.
    fn recalled(
        &self,
        select: &str,
        serve: impl Fn(&Option<Vec<Column>>) -> bool,
        ask: impl FnOnce() -> Result<Option<Vec<Column>>>,
    ) -> Result<Option<Vec<Column>>> {
        let key = digest(select);
        let remembered = self.remembered.and_then(|it| it.get(&key));
        let columns = remembered
            .filter(|it| serve(it))
            .cloned()
            .map_or_else(ask, Ok)?;
        self.described.borrow_mut().insert(key, columns.clone());
        Ok(columns)
    }

    pub fn builtins_used(&self) -> Builtins {
        self.used.borrow().clone()
    }

    fn path(&self, views: &[TableName]) -> SearchPath {
        let inside = |path: SearchPath, view: &TableName| path.inside(&view.database, &view.schema);
        views.iter().fold(self.session.search_path(), inside)
    }

    fn table(&self, name: TableName) -> Result<Answer> {
        let trickle = self.catalogs.intact(&name)?;
        let (columns, collations) = match self.session.shape(&name)? {
            Some(shape) => (shape.columns, shape.collations),
            None => (self.session.columns(&name)?, None),
        };
        let collations = match collations {
            None if columns.iter().any(|column| column.ty.contains("VARCHAR")) => {
                self.session.collations(&name)?
            }
            known => known.unwrap_or_default(),
        };
        Ok(Answer::Table(Table {
            name,
            columns,
            is_append: trickle.iter().any(|it| it.mode == Mode::Append),
            key: trickle.map(|trickle| trickle.key).unwrap_or_default(),
            collations,
        }))
    }

    fn view(&self, name: TableName) -> Result<Option<Answer>> {
        let listed = self.session.listing_of("view", &name)?;
        let rows = self.session.query(&sql!(
            "SELECT sql FROM duckdb_views() WHERE NOT internal AND {listed}"
        ))?;
        let parts = rows.first().and_then(|row| view_parts(row.text(0)?));
        Ok(parts.map(|(aliases, query)| Answer::View {
            name,
            aliases,
            query,
        }))
    }

    fn named_type(&self, parts: &[String], views: &[TableName]) -> Result<Option<Answer>> {
        if matches!(parts, [name] if BUILT_IN_TYPES.split(' ').any(|known| known.eq_ignore_ascii_case(name)))
        {
            return Ok(None);
        }
        let cast = format!(
            "SELECT CAST(NULL AS {})",
            join(parts.iter().map(|part| ident(part)), ".")
        );
        let columns = unless_refused(self.session.probe_on(&self.path(views), &cast))?;
        let is_built_in = |ty: &str| parts.len() == 1 && ty.eq_ignore_ascii_case(&parts[0]);
        let meaning = columns.and_then(|mut columns| Some(columns.pop()?.ty));
        let (name, meaning) = (parts.join("."), meaning.filter(|ty| !is_built_in(ty)));
        Ok(meaning.map(|meaning| Answer::Type { name, meaning }))
    }

    /// A Trickle's own macro is read as a table function, since a run may replace its body.
    fn is_window_macro(&self, name: &TableName) -> Result<bool> {
        let Some(owner) = name.name.strip_suffix("__window") else {
            return Ok(false);
        };
        let table = name.sibling(owner);
        Ok(self.catalogs.of(&name.database)?.get(&table).is_some())
    }

    fn overloads(&self, name: &TableName) -> Result<Answer> {
        let mut overloads = vec![];
        let macros = self.session.macros()?;
        for stored in macros.iter().filter(|it| it.name == *name) {
            let clause = if stored.is_table { "FROM" } else { "SELECT" };
            let call = format!("{clause} {name}(_duckstring_unknown := NULL)");
            let refusal = match self.session.probe(&call) {
                Err(error) if error.cause != Cause::Statement => return Err(error),
                result => result.err().map(|error| error.message),
            };
            overloads.push(Macro {
                parameters: stored.parameters.clone(),
                types: stored.types.clone(),
                defaults: refusal
                    .and_then(|refusal| defaults(stored, &refusal))
                    .unwrap_or_default(),
                body: stored.definition.clone(),
                is_table: stored.is_table,
            });
        }
        Ok(Answer::Macro(overloads))
    }
}

/// DuckDB shows a macro's default values only when it refuses a call, as `name(x, n := 1)`.
fn defaults(stored: &session::Macro, refusal: &str) -> Option<Vec<String>> {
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
    let places = |text| statement.match_indices(text).map(|(at, _)| at);
    let first = |text| places(text).find(is_unquoted);
    let end = first(" AS ")?;
    let start = first("(").map_or(end, |start| start.min(end));
    let query = &statement[end + " AS ".len()..];
    Some((statement[start..end].into(), query.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn only_a_refusal_answers_a_probe() {
        let probe = |cause| unless_refused::<()>(Err(Error::caused_by(cause, "")));
        assert!(matches!(probe(Cause::Statement), Ok(None)));
        assert!(probe(Cause::Other).is_err());
    }
}
