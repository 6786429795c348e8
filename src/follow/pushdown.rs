//! Picks a source's rows inside PostgreSQL or SQLite, whose scanners would fetch the whole table.
//!
//! Each condition passes at least the rows that are wanted, and DuckDB then applies the exact one.

use serde_json::Value as Json;

use super::Origin;
use crate::collection::{Executor, Scratch};
use crate::error::{Result, or_no_rule, unless_refused};
use crate::frontend::ast;
use crate::frontend::parse::{parse_select, render_query};
use crate::inlet::feed::sequence::instant;
use crate::session::{RelationKind, Session, System};
use crate::sql::{Column, Query, TableName, all, find, list, literal, same_columns};

/// More keys are found by a scan.
const MAX_KEYS: u64 = 50_000;
/// 2^62, by which a double is cut into whole numbers.
const SCALE: &str = "4611686018427387904";

pub struct Pushdown<'a> {
    session: &'a Session,
    system: System,
    table: TableName,
    columns: Vec<Column>,
    /// The source's query, unless it is just the table.
    select: Option<Json>,
}

/// Whether each row of `select` comes from one row of one table, whatever the others are.
fn is_row_by_row(select: &Json) -> bool {
    let table = &select["from_table"];
    let lists = [
        (select, "modifiers"),
        (select, "group_sets"),
        (table, "column_name_alias"),
    ];
    let clauses = [
        &select["having"],
        &select["qualify"],
        &select["sample"],
        &table["sample"],
        &table["at_clause"],
    ];
    ast::kind(table) == "BASE_TABLE"
        && ast::ctes(select).is_empty()
        && select["aggregate_handling"] == "STANDARD_HANDLING"
        && lists
            .iter()
            .all(|(node, key)| ast::items(node, key).is_empty())
        && clauses.iter().all(|it| it.is_null())
        && !ast::contains_class(select, "WINDOW")
}

impl<'a> Pushdown<'a> {
    pub fn of(session: &'a Session, origin: &Origin) -> Result<Option<Self>> {
        let (table, select) = match origin {
            Origin::Table(table) => (table.clone(), None),
            Origin::Query { select, .. } => {
                let Some(select) = or_no_rule(parse_select(session, select))?.filter(is_row_by_row)
                else {
                    return Ok(None);
                };
                match session.find(&ast::table_path(&select["from_table"]))? {
                    Some((table, RelationKind::Table)) => (table, Some(select)),
                    _ => return Ok(None),
                }
            }
            _ => return Ok(None),
        };
        let system = session.system_of(&table.database)?;
        if !matches!(system, System::Postgres | System::Sqlite)
            || session.settings().get("default_collation") > Some("")
        {
            return Ok(None);
        }
        let columns = session.describe(&table.rows())?;
        Ok(Some(Self {
            session,
            system,
            table,
            columns,
            select,
        }))
    }

    /// The table's column of which the source's column `name` is a plain copy.
    fn behind(&self, name: &str) -> Option<&Column> {
        let Some(select) = &self.select else {
            return find(&self.columns, name);
        };
        for item in ast::items(select, "select_list") {
            let (path, alias) = (ast::strings(item, "column_names"), ast::text(item, "alias"));
            if ast::class(item) == "STAR" {
                let is_plain = [
                    "replace_list",
                    "rename_list",
                    "exclude_list",
                    "qualified_exclude_list",
                ]
                .iter()
                .all(|it| ast::items(item, it).is_empty());
                return find(&self.columns, name).filter(|_| is_plain && item["columns"] != true);
            } else if name.eq_ignore_ascii_case(if alias.is_empty() {
                path.last().map_or("", |it| it)
            } else {
                alias
            }) {
                let is_field =
                    path.len() > 1 && find(&self.columns, &path[path.len() - 2]).is_some();
                return find(&self.columns, path.last().filter(|_| !is_field)?);
            }
        }
        None
    }

    /// At least the source's rows whose `cursor` is NULL, or at or past `bound`.
    pub fn rows_from(&self, cursor: &str, bound: &str) -> Result<Option<Query>> {
        let Some(column) = self.behind(cursor) else {
            return Ok(None);
        };
        let (name, value, is_postgres) = (
            column.quoted(),
            self.system.literal(bound),
            self.system == System::Postgres,
        );
        let is_plain = bound.chars().all(|c| "0123456789+-:. e".contains(c));
        let is_moment = column.ty == "DATE" || column.ty.starts_with("TIMESTAMP");
        let condition = match &*column.ty {
            "VARCHAR" if bound.parse::<u64>().is_err() => {
                let (text, collation) = if is_postgres {
                    (format!("CAST({name} AS text)"), "\"C\"")
                } else {
                    (name.clone(), "BINARY")
                };
                let is_counter = self
                    .session
                    .query_row(&format!("SELECT {} IS NULL", instant(&literal(bound))))?
                    .is_true(0);
                let longer = is_counter.then(|| format!(" OR length({text}) > length({value})"));
                format!(
                    "{text} COLLATE {collation} >= {value}{}",
                    longer.unwrap_or_default()
                )
            }
            _ if !is_plain || column.is_nested() => return Ok(None),
            // DuckDB has rounded a NUMERIC, and SQLite may round the bound.
            "DOUBLE" if is_postgres => format!("CAST({name} AS float8) >= {value}"),
            "DOUBLE" => format!("{name} >= {bound} - abs({bound}) * 1e-12"),
            _ if is_postgres && (is_moment || column.is_number()) => format!("{name} >= {value}"),
            "BIGINT" => format!("{name} >= {bound}"),
            // SQLite holds a time as text in several forms, or as a number, which sorts before text.
            _ if is_moment => format!(
                "{name} < '' OR ({name} >= date({value}, '-1 day') AND \
                 ({} OR coalesce(julianday({name}) >= julianday({value}) - 0.001, 1)))",
                has_zone(&name)
            ),
            _ => return Ok(None),
        };
        self.rows(&format!("{condition} OR {name} IS NULL"))
    }

    /// At least the source's rows that have one of the `wanted` values of `key`.
    pub fn with_keys(&self, key: &[Column], wanted: &Scratch) -> Result<Option<Query>> {
        let mut conditions = vec![];
        for part in key.iter().filter(|_| wanted.rows <= MAX_KEYS) {
            let is_exact = |it: &&Column| it.is_integer() || matches!(&*it.ty, "VARCHAR" | "UUID");
            let Some(column) = self.behind(&part.name).filter(is_exact) else {
                continue;
            };
            let texts = wanted.select(format!("DISTINCT CAST({} AS VARCHAR)", part.quoted()));
            let (texts, name) = (self.session.texts(&texts.sql())?, column.quoted());
            let values = texts
                .iter()
                .map(|it| self.system.literal(it))
                .chain(["NULL".into()]);
            // A type that DuckDB reads as text may have no equality of its own.
            let own = if column.is_text() && self.system == System::Postgres {
                format!("CAST({name} AS text)")
            } else {
                name.clone()
            };
            let is_safe = !texts
                .iter()
                .any(|it| it.contains('\0') || it.ends_with(' '));
            conditions
                .extend(is_safe.then(|| format!("{own} IN ({}) OR {name} IS NULL", list(values))));
        }
        match conditions.is_empty() {
            true => Ok(None),
            false => self.rows(&all(conditions)),
        }
    }

    /// The source over the table's rows that pass `condition`, unless their values could differ from the scanner's.
    fn rows(&self, condition: &str) -> Result<Option<Query>> {
        let from = format!(
            "FROM {} WHERE ({condition})",
            self.system.name_of(&self.table)
        );
        let rows = match self.system {
            System::Postgres => self.of_postgres(&from)?,
            _ => self.of_sqlite(&from)?,
        };
        let Some(rows) = rows else { return Ok(None) };
        let Some(mut select) = self.select.clone() else {
            return Ok(Some(self.session.scratch(&rows)?.query()));
        };
        let table = &select["from_table"];
        let alias = Some(ast::text(table, "alias")).filter(|it| !it.is_empty());
        let alias = alias.unwrap_or(ast::text(table, "table_name")).to_string();
        select["from_table"] = ast::derived_table(parse_select(self.session, &rows.sql())?);
        select["from_table"]["alias"] = alias.into();
        let select = render_query(self.session, &select)?;
        let binds = unless_refused(self.session.probe(&select))?.is_some();
        binds
            .then(|| Ok(self.session.scratch(&Query::text(select))?.query()))
            .transpose()
    }

    fn inside(&self, select: &str) -> Result<Option<(Query, Vec<Column>)>> {
        self.session
            .query_inside(self.system, &self.table.database, select)
    }

    fn of_postgres(&self, from: &str) -> Result<Option<Query>> {
        let Some((rows, found)) = self.inside(&format!("SELECT * {from}"))? else {
            return Ok(None);
        };
        // A query gives an enum as text.
        let as_given = |it: &Column| {
            Column::new(
                &it.name,
                if it.ty.starts_with("ENUM(") && !it.is_nested() {
                    "VARCHAR"
                } else {
                    &it.ty
                },
            )
        };
        let casts = self
            .columns
            .iter()
            .map(|it| it.item(format!("CAST({} AS {})", it.quoted(), it.ty)));
        let expected = Vec::from_iter(self.columns.iter().map(as_given));
        Ok(
            (same_columns(&found, &expected) || same_columns(&found, &self.columns))
                .then(|| rows.select(list(casts))),
        )
    }

    /// `sqlite_query` gives only text.
    fn of_sqlite(&self, from: &str) -> Result<Option<Query>> {
        let (mut sent, mut received, mut usual) = (vec![], vec![], vec![]);
        for (at, column) in self.columns.iter().enumerate() {
            let Some([text, value, is_usual]) = as_text(column, &format!("c{at}")) else {
                return Ok(None);
            };
            sent.push(format!(
                "CASE WHEN {} IS NOT NULL THEN {text} END AS c{at}",
                column.quoted()
            ));
            received.push(column.item(value));
            usual.push(format!("{} IS NULL OR ({is_usual})", column.quoted()));
        }
        let odd = self.inside(&format!("SELECT 1 {from} AND NOT ({}) LIMIT 1", all(usual)))?;
        if odd.map_or(Ok(true), |(rows, _)| self.session.has_rows(rows))? {
            return Ok(None);
        }
        let rows = self.inside(&format!("SELECT {} {from}", list(sent)))?;
        Ok(rows.map(|(rows, _)| rows.select(list(received))))
    }
}

fn has_zone(time: &str) -> String {
    format!("{time} GLOB '*:*[-+]*'")
}

/// SQLite's expression for a value as text, DuckDB's for that `text` as a value, and SQLite's for
/// whether nothing is lost between them.
fn as_text(column: &Column, text: &str) -> Option<[String; 3]> {
    let (name, cast) = (column.quoted(), format!("CAST({text} AS {})", column.ty));
    let is = |kind: &str| format!("typeof({name}) = '{kind}'");
    Some(match &*column.ty {
        "BIGINT" => [name.clone(), cast, is("integer")],
        "VARCHAR" => [name.clone(), cast, is("text")],
        "DATE" | "TIMESTAMP" => [
            name.clone(),
            cast,
            format!("{} AND NOT {}", is("text"), has_zone(&name)),
        ],
        "BLOB" => [format!("hex({name})"), sql!("unhex({text})"), is("blob")],
        // SQLite prints a double inexactly, so it goes as three whole numbers.
        "DOUBLE" => {
            let whole = |it: &str| format!("CAST({it} AS INTEGER)");
            let rest = |it: &str| format!("(({it} - {}) * {SCALE})", whole(it));
            let (second, third) = (rest(&name), rest(&rest(&name)));
            let part = |nth| sql!("CAST(split_part({text}, ' ', {nth}) AS DOUBLE)");
            [
                [&name, &second, &third]
                    .map(|it| whole(it))
                    .join(" || ' ' || "),
                format!(
                    "{} + ({} + {} / {SCALE}) / {SCALE}",
                    part(1),
                    part(2),
                    part(3)
                ),
                format!(
                    "{name} > -{SCALE} AND {name} < {SCALE} AND {third} = {}",
                    whole(&third)
                ),
            ]
        }
        _ => return None,
    })
}
