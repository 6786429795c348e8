//! Which Trickles a view or follower reads. Ordering, dropping and erasing all go by this.
//!
//! The compiler has resolved the tables that a query names. What it cannot see into, such as a
//! `PIVOT` or a table function, DuckDB's binder is asked about.

use std::sync::Arc;

use super::compile::{Compiled, compiled};
use super::definition::{Definition, Options};
use crate::error::{Result, or_no_rule};
use crate::follow::{self, Origin};
use crate::frontend::parse::select_tree;
use crate::ir::Op;
use crate::lookup::scanned;
use crate::session::Session;
use crate::sql::TableName;
use crate::store::{Catalogs, ReaderCall, Trickle};

#[derive(Default)]
pub struct Reads {
    /// `None` for a follower of a table or of files.
    pub compiled: Option<Arc<Compiled>>,
    /// The tables that it names, be they Trickles or not.
    pub tables: Vec<TableName>,
    /// The Trickles among those.
    pub direct: Vec<TableName>,
    /// The Trickles whose history it reads, or whose rows it reads out of the compiler's sight.
    pub indirect: Vec<TableName>,
    pub calls: Vec<ReaderCall>,
}

impl Reads {
    /// Puts its settings in force, as the next two do.
    pub fn of(catalogs: &Catalogs, reader: &Trickle) -> Result<Self> {
        match follow::Definition::of(reader)? {
            Some(follower) => Ok(Self::of_follower(catalogs, &follower)?.1),
            None => Self::of_view(catalogs, &Definition::of(reader)?),
        }
    }

    pub fn of_follower(
        catalogs: &Catalogs,
        follower: &follow::Definition,
    ) -> Result<(Origin, Self)> {
        catalogs.session.apply(&follower.settings)?;
        let origin = Origin::of(catalogs.session, follower)?;
        let mut reads = Self::default();
        match &origin {
            Origin::Table(table) => reads.add_named(catalogs, table)?,
            Origin::Query { select, .. } => {
                // The compiler says what a query reads.
                let view = Definition::new(select, &Options::default(), follower.settings.clone());
                reads = Self::of_view(catalogs, &view)?
            }
            Origin::Files(_) | Origin::Published(_) => {}
        }
        Ok((origin, reads))
    }

    pub fn of_view(catalogs: &Catalogs, definition: &Definition) -> Result<Self> {
        let (compiled, mut reads) = (compiled(catalogs, definition)?, Self::default());
        for table in compiled.plan.source_tables() {
            reads.add_named(catalogs, table)?;
        }
        let mut relations = unseen(&compiled);
        if compiled.is_as_written {
            relations.extend(pivot_lists(catalogs.session, &definition.query)?);
        }
        for relation in &relations {
            let (tables, calls) = ReaderCall::during(|| scanned(catalogs.session, relation));
            for table in tables?.iter().chain(calls.iter().map(|call| &call.table)) {
                let catalog = catalogs.of(&table.database)?;
                let trickle = catalog.get_live(catalogs.session, table)?;
                reads.add_indirect(trickle.or(catalog.owner_of(table)));
            }
            let new = Vec::from_iter(calls.into_iter().filter(|it| !reads.calls.contains(it)));
            reads.calls.extend(new);
        }
        reads.compiled = Some(compiled);
        Ok(reads)
    }

    pub fn trickles(&self) -> impl Iterator<Item = &TableName> {
        let others = self.indirect.iter().filter(|it| !self.direct.contains(it));
        self.direct.iter().chain(others)
    }

    fn add_named(&mut self, catalogs: &Catalogs, table: &TableName) -> Result<()> {
        if self.tables.contains(table) {
            return Ok(());
        }
        let catalog = catalogs.of(&table.database)?;
        match catalog.get_live(catalogs.session, table)? {
            Some(_) => self.direct.push(table.clone()),
            None => self.add_indirect(catalog.owner_of(table)),
        }
        self.tables.push(table.clone());
        Ok(())
    }

    fn add_indirect(&mut self, trickle: Option<&Trickle>) {
        let table = trickle.map(Trickle::table);
        (self.indirect).extend(table.filter(|it| !self.indirect.contains(it)));
    }
}

/// The relations of a plan that may read tables which are not among its sources.
fn unseen(compiled: &Compiled) -> Vec<String> {
    let sources = compiled.plan.symbols.sources.iter();
    let sources = sources.filter(|source| source.may_hide_tables());
    let mut relations = Vec::from_iter(sources.map(|source| source.relation.clone()));
    // What the compiler cannot list the sources of, it takes to change at every run.
    for rel in compiled.logical.root.graph() {
        if let Op::Opaque { sql, obstacle, .. } = &rel.op
            && obstacle.volatile
        {
            relations.push(sql.clone());
        }
    }
    relations
}

/// The subqueries in `PIVOT … IN (SELECT …)`. DuckDB runs each as a statement of its own, which is
/// in no plan, and gives no tree for the query. So its parser is asked where they end.
fn pivot_lists(session: &Session, query: &str) -> Result<Vec<String>> {
    if or_no_rule(select_tree(session, query))?.is_some() {
        return Ok(vec![]);
    }
    let parses = |text: &String| select_tree(session, text).is_ok();
    let ends = || query.match_indices(')').map(|(at, _)| at + 1);
    let mut lists = vec![];
    for (start, _) in query.match_indices('(') {
        let (before, after) = (query[..start].trim_end(), query[start + 1..].trim_start());
        let word = after.split(|c: char| !c.is_alphabetic()).next();
        if !before.to_ascii_lowercase().ends_with("in")
            || !["select", "from", "with"].contains(&&*word.unwrap_or("").to_ascii_lowercase())
        {
            continue;
        }
        let lengths = ends().filter(|end| *end > start);
        let Some(list) = lengths.map(|end| query[start..end].into()).find(parses) else {
            continue;
        };
        // After another `IN`, a name may mean a CTE with which the query begins.
        let heads = ends().rev().filter(|end| *end <= start).chain([0]);
        let scoped = heads.map(|end| format!("({} SELECT * FROM {list})", &query[..end]));
        let binds = |text: &String| parses(text) && session.probe(&format!("FROM {text}")).is_ok();
        lists.extend(scoped.into_iter().find(binds));
    }
    Ok(lists)
}
