//! Divides a Trickle's rows among hive folders.

use crate::collection::{Executor, key_match};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Join, Query, list, literal, names, pick, query};

/// What readers take for NULL in a folder's name.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const FOLDER: &str = "_duckstring_folder";
const NUMBER: &str = "_duckstring_number";

pub(super) struct Partitions<'a> {
    session: &'a Session,
    pub by: Vec<Column>,
    /// The columns that the files have.
    others: Vec<Column>,
}

impl<'a> Partitions<'a> {
    pub fn new(session: &'a Session, names: &[String], columns: &[Column]) -> Result<Self> {
        let by = pick("partition_by", names, columns)?;
        let others = Vec::from_iter(columns.iter().filter(|it| !by.contains(it)).cloned());
        if let Some(column) = by.iter().find(|it| it.is_nested()) {
            bail!(
                "the partition_by column {} is a {}, which cannot name a folder",
                column.name,
                column.ty
            );
        } else if let Some(column) = by.iter().find(|it| {
            it.name.contains(['/', '\\', '=', '%', '?', '\n']) || it.name.starts_with(['.', '_'])
        }) {
            bail!(
                "readers would not find the column {} in a folder's name; rename it in a view",
                column.name
            );
        } else if others.is_empty() {
            bail!("partition_by must leave a column for the files to hold");
        }
        Ok(Self {
            session,
            by,
            others,
        })
    }

    /// SQL for a row's folder, with a slash at its end. As bytes, it has no collation.
    fn folder(&self) -> String {
        let level = |column: &Column| {
            let (name, key) = (column.quoted(), literal(&column.name));
            let text = match &*column.ty {
                // The name must not depend on the session's time zone.
                "TIMESTAMP WITH TIME ZONE" => sql!(
                    "coalesce(CAST(make_timestamp(epoch_us({name})) AS VARCHAR) || '+00', CAST({name} AS VARCHAR))"
                ),
                _ => format!("CAST({name} AS VARCHAR)"),
            };
            let value = sql!(
                "CASE WHEN upper({text}) IN ('NULL', '{NULL}') THEN '%' || hex(left({text}, 1)) || substr({text}, 2) \
                 ELSE coalesce(url_encode({text}), '{NULL}') END"
            );
            sql!("{key}, '=', {value}, '/'")
        };
        sql!(
            "encode(concat({}))",
            list(self.by.iter().map(level).chain(["''".into()]))
        )
    }

    /// The folder of a row that has only NULLs.
    pub fn null_folder(&self) -> Result<Vec<String>> {
        let nulls = self
            .by
            .iter()
            .map(|it| it.item(format!("CAST(NULL AS {})", it.ty)));
        let row = query!("SELECT {}", list(nulls.chain(["0".into()])));
        self.session
            .texts(&row.select(sql!("decode({})", self.folder())).sql())
    }

    /// The folders that the rows `touched` lie in, each with a query for its part of `all` rows.
    pub fn of(&self, touched: &Query, all: &Query) -> Result<Vec<(String, Query)>> {
        let (session, folder, by) = (self.session, self.folder(), names(&self.by));
        if self.by.is_empty() {
            return Ok(vec![(String::new(), all.clone())]);
        }
        let folders = touched.select(format!("DISTINCT {by}, {folder} AS {FOLDER}"));
        let folders = session.scratch(
            &folders.select(sql!("*, row_number() OVER (ORDER BY {FOLDER}) AS {NUMBER}")),
        )?;
        // The values let the scan skip rows, and the order does so for each file's rows.
        let near = all.against(
            Join::Semi,
            &folders,
            key_match(session, &folders, &self.by)?,
        );
        let named = near.select(format!("*, {folder} AS {FOLDER}"));
        let pairs = named.against(
            Join::Inner,
            &folders.select(format!("{FOLDER}, {NUMBER}")),
            format!("t.{FOLDER} = d.{FOLDER}"),
        );
        let rows = session.scratch(
            &pairs
                .select(format!("{}, {NUMBER}", names(&self.others)))
                .order_by(NUMBER),
        )?;
        let listed = session.query(&folders.select(sql!("decode({FOLDER}), {NUMBER}")).sql())?;
        let part = |number| {
            rows.filter(format!("{NUMBER} = {number}"))
                .select(names(&self.others))
        };
        Ok(listed
            .iter()
            .map(|it| (it.str(0).into(), part(it.count(1))))
            .collect())
    }

    /// A file's worth of none of `all` rows.
    pub fn nothing(&self, all: &Query) -> Query {
        all.select(names(&self.others)).limit(0)
    }
}
