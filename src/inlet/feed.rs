//! Change feeds: rows that are events, which may repeat, come late, delete or truncate.

mod events;
pub mod sequence;
mod truncation;
mod unchanged;

pub use events::{upsert, upsert_and_delete};
pub use truncation::Truncation;
pub use unchanged::marked_keys;

use super::input::Input;
use super::schema::OnSchemaChange;
use super::source::Source;
use crate::collection::Executor;
use crate::error::{Error, Result};
use crate::frontend::ast;
use crate::frontend::parse::parse_expression;
use crate::session::Session;
use crate::sql::{Column, find, ident, list};
use crate::store::{Feed, Trickle, Writer};

use super::input::{DELETES, TRUNCATES};

/// What a call says about its feed. What it leaves out stays as remembered.
#[derive(Clone, Debug, Default)]
pub struct FeedOptions {
    pub sequence_by: Option<Vec<String>>,
    pub delete_when: Option<String>,
    pub truncate_when: Option<String>,
    pub unchanged: Option<String>,
}

impl FeedOptions {
    pub fn or(&self, known: &Feed) -> Feed {
        let or = |given: &Option<String>, known: &Option<String>| {
            given.clone().or(known.clone()).filter(|it| !it.is_empty())
        };
        Feed {
            sequence_by: (self.sequence_by.as_ref().unwrap_or(&known.sequence_by)).clone(),
            delete_when: or(&self.delete_when, &known.delete_when),
            truncate_when: or(&self.truncate_when, &known.truncate_when),
            unchanged: or(&self.unchanged, &known.unchanged),
        }
    }

    /// Records the feed in the Trickle, and returns it.
    pub(super) fn settle(&self, writer: &mut Writer, may_replace: bool) -> Result<Feed> {
        let known = &writer.trickle().feed;
        let feed = self.or(known);
        if !may_replace && !known.sequence_by.is_empty() && !feed.has_sequence(&known.sequence_by) {
            bail!(
                "sequence_by ({}) differs from the one it has ({}); leave sequence_by out, or \
                 change it with on_schema_change := 'replace', which forgets its deletions",
                list(&feed.sequence_by),
                list(&known.sequence_by)
            );
        }
        if self.truncate_when.is_some()
            && feed.truncate_when.is_some()
            && feed.sequence_by.is_empty()
        {
            bail!("truncate_when needs sequence_by, to tell which rows came before a truncation");
        }
        writer.set_feed(feed.clone())?;
        Ok(feed)
    }
}

/// The input with each row's verdicts and markers, found before any cast to the stored types.
pub fn judged(
    session: &Session,
    writer: &Writer,
    input: Input,
    policy: OnSchemaChange,
) -> Result<Input> {
    let trickle = writer.trickle();
    let mut input = with_verdicts(session, trickle, input, policy)?;
    let mut known = trickle.columns.to_vec();
    if writer.is_new() {
        known.extend(
            writer
                .wanted_key()
                .iter()
                .map(|it| Column::new(it, "VARCHAR")),
        );
    }
    known.retain(|it| find(&input.columns, &it.name).is_none());
    if !known.is_empty() {
        // A deletion needs no more than its key, and a truncation not even that.
        let lacks_key = writer
            .wanted_key()
            .iter()
            .any(|it| find(&known, it).is_some());
        let is_whole = if lacks_key { TRUNCATES } else { DELETES };
        input.relation = session.scratch(&input.relation)?.query();
        if !session.has_rows(input.relation.filter(format!("NOT {is_whole}")))? {
            input = input.with_nulls(&known);
        }
    }
    Ok(unchanged::flagged(
        input,
        &trickle.feed,
        writer.wanted_key(),
    ))
}

/// The input without the rows that are deletions, for an inlet where absence deletes.
pub fn survivors(
    session: &Session,
    trickle: &Trickle,
    input: Input,
    policy: OnSchemaChange,
) -> Result<Input> {
    let mut input = with_verdicts(session, trickle, input, policy)?;
    let kept = input.relation.filter(format!("NOT {DELETES}"));
    input.relation = kept.select(format!("* EXCLUDE ({DELETES}, {TRUNCATES})"));
    input.columns.truncate(input.columns.len() - 2);
    Ok(input)
}

/// Adds the columns [`DELETES`] and [`TRUNCATES`]. A column that a condition names and the input
/// lacks is NULL, if the Trickle has it or the `policy` fills.
pub fn with_verdicts(
    session: &Session,
    trickle: &Trickle,
    mut input: Input,
    policy: OnSchemaChange,
) -> Result<Input> {
    let feed = &trickle.feed;
    let conditions = [
        ("truncate_when", &feed.truncate_when, TRUNCATES),
        ("delete_when", &feed.delete_when, DELETES),
    ];
    for (option, condition, verdict) in conditions {
        let about =
            |error: Error| error.about(format!("{option} must be a condition on the source's row"));
        let Some(condition) = condition else {
            input.relation = input.relation.select(format!("*, false AS {verdict}"));
            input.columns.push(Column::new(verdict, "BOOLEAN"));
            continue;
        };
        let mut unseen = vec![];
        for name in names_in(session, condition).map_err(about)? {
            match find(&trickle.columns, &name) {
                _ if find(&input.columns, &name).is_some() => {}
                Some(column) if !trickle.key.contains(&column.name) => {
                    input = input.with_nulls(std::slice::from_ref(column))
                }
                // A name like current_date binds with no column.
                _ if policy == OnSchemaChange::Fill
                    && session.probe(&format!("SELECT {}", ident(&name))).is_err() =>
                {
                    unseen.push(ident(&name))
                }
                _ => {}
            }
        }
        let nulls = unseen.iter().map(|name| format!(", NULL AS {name}"));
        let rows = input
            .relation
            .select(format!("*{}", String::from_iter(nulls)));
        let holds = format!("coalesce(CAST(({condition}\n) AS BOOLEAN), false) AS {verdict}");
        let items = input.columns.iter().map(Column::quoted).chain([holds]);
        input = Input::of(session, rows.select(list(items))).map_err(about)?;
    }
    let either = format!("* REPLACE ({DELETES} OR {TRUNCATES} AS {DELETES})");
    input.relation = input.relation.select(either);
    Ok(input)
}

/// The names that may be columns in `condition`, each once.
fn names_in(session: &Session, condition: &str) -> Result<Vec<String>> {
    // Text that parses on its own cannot close the brackets that it is put in.
    if matches!(
        Source::parse(session, &format!("SELECT {condition}"))?,
        Source::Files(_)
    ) {
        bail!("it does not parse");
    }
    let tree = parse_expression(session, condition)?;
    let first = |node| ast::strings(node, "column_names").into_iter().next();
    let mut names = Vec::from_iter(ast::objects(&tree).into_iter().filter_map(first));
    names.iter_mut().for_each(|it| it.make_ascii_lowercase());
    names.sort();
    names.dedup();
    Ok(names)
}
