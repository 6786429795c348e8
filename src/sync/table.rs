//! A table as the target. Its rows and its position change in one transaction of its database.

use serde::{Deserialize, Serialize};

use super::rows::Target;
use super::state::{State, Subject, Synced, Work};
use crate::error::Result;
use crate::session::{RelationKind, Session, System, parse_name};
use crate::sql::{Column, TableName, find, ident, is_reserved, literal, query, same_columns};
use crate::store::{Catalog, hidden};

/// In the target's schema, with a row for each target there.
const STATES: &str = "_duckstring_sync";

#[derive(Serialize, Deserialize)]
struct Shape {
    /// The table's columns, as DuckDB reads them.
    stored: Vec<Column>,
    /// Whether a sync chose their types.
    is_created: bool,
}

pub(super) fn sync<'a>(
    session: &Session,
    name: &str,
    subject: impl Fn() -> Result<Subject<'a>>,
) -> Result<(Subject<'a>, Synced)> {
    let parts = parse_name(name)
        .map_err(|it| it.about("target must be a table, or a directory like './gold'"))?;
    let database = session.intended_name(&parts)?.map(|it| it.database);
    let system = database.map_or(Ok(System::Other), |it| session.system_of(&it))?;
    if system == System::Postgres {
        // DuckDB would go on seeing the tables as they were before a restore or another's sync.
        session.execute(sql!("CALL pg_clear_cache()"))?;
    }
    session.write(|| {
        let (subject, table) = (subject()?, session.resolve_target(&parts)?);
        if subject.request.partition_by.iter().any(|it| !it.is_empty()) {
            bail!(
                "partition_by is for a directory, like './{}', and {name} is a table",
                table.name
            );
        }
        refuse_unusable(session, &table)?;
        let exists = session.exists(&table)?;
        let columns = exists
            .then(|| session.describe(&table.rows()))
            .transpose()?;
        let mut target = Target {
            session,
            system,
            table,
            columns: columns.unwrap_or_default(),
            is_created: false,
        };
        let synced = bring_up_to_date(&subject, &mut target)?;
        Ok((subject, synced))
    })
}

fn refuse_unusable(session: &Session, table: &TableName) -> Result<()> {
    let (catalog, name) = (Catalog::load(session, &table.database)?, &table.name);
    if ["temp", "system"].contains(&&*table.database) {
        bail!(
            "a sync cannot write to the database {}; choose one that is attached",
            table.database
        );
    } else if is_reserved(name) || table.is(&hidden(&table.database, name)) {
        bail!("names that start with _duckstring are reserved; choose another target");
    } else if catalog.get_live(session, table)?.is_some() || catalog.owner_of(table).is_some() {
        bail!("{name} is a Trickle or part of one; choose another target");
    } else if session.kind_of(table)? == Some(RelationKind::View) {
        bail!("{name} is a view; choose another target, or drop it first");
    }
    Ok(())
}

fn bring_up_to_date(subject: &Subject, target: &mut Target) -> Result<Synced> {
    let (session, exists) = (target.session, !target.columns.is_empty());
    let (states, name) = (target.table.sibling(STATES), literal(&target.table.name));
    let (has_states, is_its) = (session.exists(&states)?, format!("target = {name}"));
    let text =
        has_states.then(|| session.text(&states.rows().filter(&is_its).select("state").sql()));
    let text = text.transpose()?.flatten();
    let had = if exists { target.count()? } else { 0 };
    // With other columns and other rows, it is another table of that name.
    let is_same_table = |it: &State<Shape>| {
        it.rows == had
            || it
                .target
                .stored
                .iter()
                .all(|it| find(&target.columns, &it.name).is_some())
    };
    let last = text
        .as_deref()
        .filter(|_| exists)
        .map(State::<Shape>::parse)
        .transpose()?;
    let last = last.filter(|it| subject.has_left(it) && is_same_table(it));
    let is_unaltered = last
        .iter()
        .any(|it| same_columns(&it.target.stored, &target.columns));
    target.is_created = is_unaltered && last.iter().any(|it| it.target.is_created);
    let mut work = match &last {
        None => subject.take_over(&target.table.name, had)?,
        Some(_) if !is_unaltered => Work::Copy(Some("the target's columns changed".into())),
        Some(last) if last.rows != had => Work::Copy(Some(format!(
            "the target has {had} rows, and was left with {}",
            last.rows
        ))),
        Some(last) => subject.work_since(last)?,
    };
    if let Work::Skip = work {
        return Ok(subject.report(work, had));
    }

    // This comes first, so that of two syncs at once the later one conflicts.
    if !has_states {
        session.execute(format!(
            "CREATE TABLE {states} (target VARCHAR, state VARCHAR)"
        ))?;
    } else if text.is_some() {
        session.execute(states.delete(is_its))?;
    }
    if let Work::Apply(change) = &work
        && !target.apply(&subject.trickle, change)?
    {
        work = Work::Copy(Some(
            "the rows to delete could not be told apart in the target".into(),
        ));
    }
    if let Work::Copy(_) = work {
        let columns = &subject.trickle.columns;
        let has_names = columns.len() == target.columns.len()
            && columns
                .iter()
                .all(|it| find(&target.columns, &it.name).is_some());
        // A table that can stay does, and with it its indexes, grants and views.
        match has_names
            && (!target.is_created || last.iter().any(|it| same_columns(&it.columns, columns)))
        {
            true => target.refill(&subject.trickle, &subject.rows())?,
            false => create(subject, target)?,
        }
    }
    let shape = Shape {
        stored: target.columns.clone(),
        is_created: target.is_created,
    };
    let state = literal(&serde_json::json!(subject.state(shape)).to_string());
    session.execute(states.insert(&query!("SELECT {name} AS target, {state} AS state")))?;
    Ok(subject.report(work, had))
}

fn create(subject: &Subject, target: &mut Target) -> Result<()> {
    let (session, table) = (target.session, &target.table);
    session.drop_relation(table)?;
    session.execute(table.create(&subject.rows()))?;
    (target.columns, target.is_created) = (session.describe(&table.rows())?, true);
    // Without an index and statistics, PostgreSQL reads the whole table for each deletion.
    // An entry of text may be too long.
    let key = target.listed_column(&subject.trickle.key_columns());
    if let Some(column) = key.filter(|it| !it.is_text()) {
        let place = format!("{} ({})", target.system.name_of(table), ident(&column.name));
        session.execute_in_postgres(
            &table.database,
            &format!("CREATE INDEX ON {place}; ANALYZE {place}"),
        )?;
    }
    Ok(())
}
