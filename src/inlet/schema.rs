//! Reconciles a source's columns with the stored ones, so that no value changes on the way.

use serde::{Deserialize, Serialize};

use super::input::{Input, fields_of, has_values, is_number, is_temporal};
use crate::collection::Executor;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, find, is_reserved, list, names, query, user_columns};
use crate::store::{Mode, Trickle, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnSchemaChange {
    Evolve,
    /// As `Evolve`, and a missing column is NULL.
    Fill,
    Replace,
    Fail,
}

const OR_REPLACE: &str = "or take the source's shape with on_schema_change := 'replace'";

/// Alters the Trickle as `policy` allows, and returns the input with exactly its columns.
pub fn reconcile(
    session: &Session,
    writer: &mut Writer,
    mut input: Input,
    policy: OnSchemaChange,
) -> Result<Input> {
    let stored = writer.trickle().columns.clone();
    let has = list(user_columns(input.columns.clone()).iter().map(|c| &c.name));
    if policy == OnSchemaChange::Fill {
        input = filled(input, writer);
    }
    let given = user_columns(input.columns.to_vec());
    if !same_shape(&given, &stored) {
        // The values that are inspected must be those written, even if they come from this table.
        input.relation = session.scratch(&input.relation)?.query();
        if policy == OnSchemaChange::Replace {
            writer.reshape(given)?;
            return Ok(input);
        }
    }
    let added = Vec::from_iter(given.iter().filter(|c| find(&stored, &c.name).is_none()));
    let mut pairs = Vec::new();
    for column in stored.iter() {
        let Some(source) = find(&given, &column.name) else {
            bail!(
                "the source lacks the column {} (it has {has}); add it{}",
                column.name,
                ways_to_lack(writer, column)
            );
        };
        pairs.push((column, source));
    }
    let retyped = pairs.iter().find(|it| !it.0.has_type_of(it.1));
    if policy == OnSchemaChange::Fail {
        const REMEDY: &str = "which on_schema_change := 'fail' refuses";
        if let Some(column) = added.first() {
            bail!("the source has the new column {}, {REMEDY}", column.name);
        }
        if let Some((stored, source)) = retyped {
            bail!(
                "the column {} is {} in the source and stored as {}, {REMEDY}",
                stored.name,
                source.ty,
                stored.ty
            );
        }
    }
    let judge = Judge {
        session,
        input: &input,
        held: writer.values_ever_held()?,
    };
    let mut target = Vec::new();
    for (stored, source) in pairs {
        let ty = judge.common_type(stored, source)?;
        target.push(Column::new(&stored.name, ty));
    }
    target.extend(added.into_iter().cloned());
    writer.evolve(target)?;
    let mut input = cast(input, &writer.trickle().columns);
    input.relation = collated_as_stored(writer, &input.relation)?;
    Ok(input)
}

fn is_key(writer: &Writer, column: &Column) -> bool {
    find(&writer.trickle().key_columns(), &column.name).is_some()
}

/// `input` with NULL for each stored column that it lacks, other than the key's.
fn filled(input: Input, writer: &Writer) -> Input {
    let mut lacking = writer.trickle().columns.to_vec();
    lacking.retain(|it| find(&input.columns, &it.name).is_none() && !is_key(writer, it));
    input.with_nulls(&lacking)
}

/// The options that let a source lack `column`, as the end of a message.
fn ways_to_lack(writer: &Writer, column: &Column) -> String {
    const OR_FILL: &str = "or leave it NULL in the new rows with on_schema_change := 'fill'";
    match writer.trickle().mode {
        _ if is_key(writer, column) => ", since it is part of the pk".into(),
        // 'replace' would delete the column from rows that exist nowhere else.
        Mode::Append => format!(", {OR_FILL}"),
        Mode::Merge => format!(", {OR_FILL}, {OR_REPLACE}"),
    }
}

/// `relation`, which has the key, with the stored key's collation in place of its own.
pub fn collated_as_stored(writer: &mut Writer, relation: &Query) -> Result<Query> {
    writer.key()?;
    Ok(collated_like(writer.trickle(), relation))
}

/// [`collated_as_stored`] for a key that is settled.
pub fn collated_like(trickle: &Trickle, relation: &Query) -> Query {
    let mut key = trickle.key_columns();
    key.retain(|column| column.ty == "VARCHAR");
    if key.is_empty() {
        return relation.clone();
    }
    // Decoding drops a collation, and a union takes on that of its other side.
    let bare = |c: &Column| c.item(sql!("decode(encode({}))", c.quoted()));
    let bare = list(key.iter().map(bare));
    let stored = trickle.state().filter(false).select(names(&key));
    Query::union_by_name([relation.select(format!("* REPLACE ({bare})")), stored])
}

/// Whether the names and types agree, in any order and letter case.
pub fn same_shape(given: &[Column], stored: &[Column]) -> bool {
    let has = |column: &Column| find(given, &column.name).is_some_and(|c| c.has_type_of(column));
    stored.iter().all(has) && given.iter().filter(|c| !is_reserved(&c.name)).count() == stored.len()
}

fn cast(input: Input, columns: &[Column]) -> Input {
    let reserved = input.columns.iter().filter(|c| is_reserved(&c.name));
    let columns = Vec::from_iter(columns.iter().chain(reserved).cloned());
    let value = |column: &Column| match find(&input.columns, &column.name) {
        Some(given) if given.has_type_of(column) => column.item(column.quoted()),
        given => column.item(
            given
                .unwrap_or(column)
                .cast("CAST", &column.quoted(), column),
        ),
    };
    let relation = input.relation.select(list(columns.iter().map(value)));
    Input { relation, columns }
}

/// Whether a value of the column `from` loses nothing when it is cast to the type of `to`.
pub fn fits(from: &Column, to: &Column) -> String {
    let value = from.quoted();
    let there = from.cast("TRY_CAST", &value, to);
    let back = to.cast("TRY_CAST", &there, from);
    let mut same = format!("{back} IS NOT DISTINCT FROM {value}");
    if let Some((a, b)) = from.spelling(&back).zip(from.spelling(&value)) {
        same += &format!(" AND {a} IS NOT DISTINCT FROM {b}");
    }
    if from.is_nested() && from.ty.contains("DECIMAL") {
        // The way back would round off what the way there has added.
        let nearest = format!("TRY_CAST(CAST({value} AS VARCHAR) AS {})", to.ty);
        same += &format!(" AND coalesce({nearest}, {there}) IS NOT DISTINCT FROM {there}");
    } else if from.is_text() && is_number(to) {
        // Zeros that end a fraction are not information; zeros that lead a code are.
        let plain = |text: &str| sql!(r"regexp_replace({text}, '\.0*$|(\.\d*[1-9])0+$', '\1')");
        same = format!("{} = {}", plain(&back), plain(&value));
    } else if from.is_text() && is_temporal(to) {
        let is_time = to.ty.starts_with("TIME ") || to.ty == "TIME";
        let moment = if is_time { "TIMETZ" } else { "TIMESTAMPTZ" };
        same = format!("({same}) OR TRY_CAST({value} AS {moment}) = TRY_CAST({there} AS {moment})");
    }
    format!("({value} IS NULL OR coalesce({there} IS NOT NULL AND ({same}), false))")
}

struct Judge<'a> {
    session: &'a Session,
    input: &'a Input,
    /// The values that the Trickle holds or has held.
    held: Query,
}

impl Judge<'_> {
    /// The type in which to store both what is held and what is given.
    fn common_type(&self, stored: &Column, source: &Column) -> Result<String> {
        let given = &self.input.relation;
        if stored.has_type_of(source) || !has_values(self.session, given, source)? {
            return Ok(stored.ty.clone());
        }
        // A column that has only ever been NULL got its type by default.
        let untyped = !has_values(self.session, &self.held, stored)?;
        let by_default = match stored.ty.as_str() {
            "INTEGER" => !is_number(source),
            ty => ty == "VARCHAR" || ty.contains("\"NULL\""),
        };
        if untyped && by_default {
            return Ok(source.ty.clone());
        }
        let values = self.held.select(format!("{} AS v", stored.quoted()));
        let (held, stored) = (
            stored,
            &Column::new(&stored.name, self.settled(&values, &stored.ty, &source.ty)?),
        );
        let Some(misfit) = self.misfit(given, source, stored)? else {
            return Ok(stored.ty.clone());
        };
        for ty in self.wider_types(stored, source)? {
            let wider = Column::new(&stored.name, ty);
            let turns_into_text = wider.is_text() && (is_number(stored) || is_temporal(stored));
            if !turns_into_text
                && self.misfit(given, source, &wider)?.is_none()
                && self.misfit(&self.held, held, &wider)?.is_none()
            {
                return Ok(wider.ty);
            }
        }
        if untyped && !source.is_text() {
            return Ok(source.ty.clone());
        }
        bail!(
            "the column {} is stored as {}, and the source's {} value '{misfit}' does not fit; \
             correct or cast it, {OR_REPLACE}",
            stored.name,
            stored.ty,
            source.ty,
        )
    }

    /// The `stored` type of the `values` `v`, where each JSON field that has only been NULL has its
    /// type in `source`. DuckDB 1.5 has no other type for a field with no values.
    fn settled(&self, values: &Query, stored: &str, source: &str) -> Result<String> {
        let inner = |ty: &'_ str, start: &str, end: &str| {
            Some(ty.strip_prefix(start)?.strip_suffix(end)?.to_string())
        };
        if !stored.contains("JSON") {
            return Ok(stored.into());
        }
        for (start, end, items) in [
            ("", "[]", "v"),
            ("MAP(VARCHAR, ", ")", qualified!("map_values(v)")),
        ] {
            if let Some((stored, source)) = inner(stored, start, end).zip(inner(source, start, end))
            {
                let item = self.settled(
                    &values.select(sql!("unnest({items}) AS v")),
                    &stored,
                    &source,
                )?;
                return Ok(format!("{start}{item}{end}"));
            }
        }
        if inner(stored, "STRUCT(", ")")
            .and(inner(source, "STRUCT(", ")"))
            .is_none()
        {
            return Ok(stored.into());
        }
        let (given, mut fields) = (fields_of(self.session, source)?, vec![]);
        for field in fields_of(self.session, stored)? {
            let values = values.select(format!("v.{} AS v", field.quoted()));
            let ty = match find(&given, &field.name) {
                None => field.ty.clone(),
                Some(given)
                    if field.ty == "JSON"
                        && !self.session.has_rows(values.filter("v IS NOT NULL"))? =>
                {
                    given.ty.clone()
                }
                Some(given) => self.settled(&values, &field.ty, &given.ty)?,
            };
            fields.push(format!("{} {ty}", field.quoted()));
        }
        Ok(format!("STRUCT({})", list(fields)))
    }

    fn wider_types(&self, stored: &Column, source: &Column) -> Result<Vec<String>> {
        let union = query!(
            "SELECT CAST(NULL AS {}) UNION ALL SELECT CAST(NULL AS {})",
            stored.ty,
            source.ty
        );
        let mut types = Vec::new();
        if stored.is_nested() == source.is_nested() {
            types.push(self.session.describe(&union)?.remove(0).ty);
        }
        if is_number(stored) && is_number(source) {
            if stored.is_float() || source.is_float() {
                types.push("DOUBLE".into());
            } else {
                // Exact numbers stay exact, with as many decimals as their digits leave room for.
                types.retain(|ty| !Column::new("", ty).is_float());
                let scale = stored.decimal_scale().max(source.decimal_scale());
                let scales = (1..=scale.unwrap_or(0)).rev();
                types.extend(scales.map(|scale| format!("DECIMAL(38,{scale})")));
                types.extend(["HUGEINT", "UHUGEINT"].map(String::from));
            }
        }
        Ok(types)
    }

    /// A value of the column `from` that the type of `to` cannot hold, preferably an unreadable one.
    fn misfit(&self, relation: &Query, from: &Column, to: &Column) -> Result<Option<String>> {
        if from.has_type_of(to) {
            return Ok(None);
        }
        self.session.text(&sql!(
            "SELECT left(CAST({value} AS VARCHAR), 100) FROM {relation} WHERE NOT {} \
             ORDER BY TRY_CAST({value} AS {}) IS NOT NULL, 1 LIMIT 1",
            fits(from, to),
            to.ty,
            value = from.quoted()
        ))
    }
}
