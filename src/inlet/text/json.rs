//! Reads JSON records into columns, lists and structs whose leaves are still text.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::Deserialize;

use super::reading::keeps_digits;
use super::{Field, Load, Syntax};
use crate::collection::Executor;
use crate::error::Result;
use crate::inlet::input::fields_of;
use crate::session::is_duckdb_1;
use crate::sql::{Column, Query, find, ident, list, literal, query};
use crate::store::Writer;

/// As in DuckDB, an object is a map if it has more keys than this, or holds under a tenth of them.
const MAP_KEYS: usize = 200;

/// What `json_structure` returns.
#[derive(Clone, Deserialize, PartialEq)]
#[serde(untagged)]
enum Shape {
    Leaf(String),
    List([Box<Shape>; 1]),
    Object(IndexMap<String, Shape>),
}

/// `is_part` says that other files may have the keys that these lack.
pub fn read(load: &mut Load, writer: &Writer, is_part: bool) -> Result<()> {
    let session = load.session;
    let reader = |files: &str, format: &str| {
        sql!(
            "FROM read_json_objects(list_value({files}), \
             format = '{format}'{})",
            load.options
        )
    };
    // 'auto' would take an array after a BOM for one value.
    let groups = load.grouped(|file| {
        let first = |format| session.probe_query(&format!("{} LIMIT 1", reader(file, format)));
        Ok(match first("array") {
            Ok(rows) if rows.is_empty() && first("unstructured")?.is_empty() => None,
            array => Some(if array.is_ok() { "array" } else { "auto" }),
        })
    })?;
    let readers = groups.iter().map(|(format, files)| reader(files, format));
    let records = session.scratch(&Query::union_by_name(readers.map(Query::text)))?;
    // One record of each shape and number of keys stands for the rest.
    let sample = session.scratch(&query!(
        "SELECT arg_min(json, rowid) AS v FROM {} \
         GROUP BY json_structure(json), \
         strlen(json) - strlen(replace(json, '\":', '')) \
         ORDER BY min(rowid)",
        records.name
    ))?;
    let (mut shape, mut record) = (shape_of(load, &sample.to_string())?, "v".to_string());
    if !matches!(&shape, Shape::Object(keys) if are_names(keys)) {
        record = renamed(load, &shape, &sample.to_string())?;
    }
    let sample = format!("(SELECT {record} AS v FROM {})", sample.name);
    if record != "v" {
        shape = shape_of(load, &sample)?;
    }
    let mut keys = match shape {
        Shape::Object(keys) => keys,
        _ => IndexMap::new(),
    };
    let mut folders = session.describe(&records)?.split_off(1);
    let has = |keys: &IndexMap<String, _>, c: &Column| {
        keys.keys().any(|k| k.eq_ignore_ascii_case(&c.name))
    };
    let stored = writer.trickle().columns.iter();
    for column in stored.filter(|_| is_part || records.rows == 0) {
        if !has(&keys, column) && find(&folders, &column.name).is_none() {
            keys.insert(column.name.clone(), Shape::Leaf("NULL".into()));
        }
    }
    if keys.is_empty() {
        bail!("the file has no records, so its columns are not known");
    }
    folders.retain(|folder| !has(&keys, folder));

    let held = (!writer.is_new())
        .then(|| writer.values_ever_held())
        .transpose()?;
    let root = Place {
        name: String::new(),
        depth: 0,
        held: held.map_or(String::new(), |it| {
            format!("(SELECT _duckstring_row AS v FROM {it} AS _duckstring_row)")
        }),
        text: "_duckstring_record".into(),
        values: format!("(SELECT _duckstring_record AS v FROM {})", load.rows),
        sample,
    };
    let (ty, columns) = fields(load, &keys, &root, &load.stored.clone())?;
    load.columns = columns;
    folders
        .iter()
        .for_each(|folder| load.add_column(&folder.name, Syntax::Tabs));
    // DuckDB's parser would round a long fraction, so that goes in quotes.
    let is_rounded = sql!(
        r"regexp_matches(v, '^-?\d+\.') AND NOT {}",
        keeps_digits("TRY_CAST(v AS DOUBLE)", true)
    );
    let exact = sql!(
        r#"CASE WHEN len(list_filter(
        regexp_extract_all(json, '\d[\d.]{{16}}[-+.\deE]*'), lambda v: {is_rounded})) = 0
        THEN CAST(json AS VARCHAR) ELSE list_aggregate(list_transform(
        regexp_extract_all(json, '"(?:[^"\\]|\\.)*"|-?\d[-+.\deE]*|[^"]'),
        lambda v: CASE WHEN {is_rounded} THEN '"' || v || '"' ELSE v END), 'string_agg', '') END"#
    );
    // A folder may be called `v`.
    let folder = |it: &Column| format!(", {0} := {0}", it.quoted());
    let folders = String::from_iter(folders.iter().map(folder));
    let select = query!(
        "SELECT json_transform({record}, to_json({})) AS _duckstring_record, \
         unnest(folders) FROM (SELECT CAST({exact} AS JSON) AS v, \
         struct_pack(_duckstring_ := 0{folders}) AS folders FROM {})",
        literal(&ty),
        records.name
    );
    session.scratch_as(load.rows.clone(), &select).map(drop)
}

/// Whether each key can name a column or a field.
fn are_names(keys: &IndexMap<String, Shape>) -> bool {
    let mut seen = HashSet::from([String::new()]);
    keys.keys().all(|key| seen.insert(key.to_ascii_lowercase()))
}

fn member(key: &str) -> String {
    let pointer = format!("/{}", key.replace('~', "~0").replace('/', "~1"));
    sql!("json_extract(v, {})", literal(&pointer))
}

/// The record `v` as an object whose keys are names. Keys that differ only in letter case are one
/// column, unless a record has both.
fn renamed(load: &Load, shape: &Shape, sample: &str) -> Result<String> {
    let Shape::Object(keys) = shape else {
        return Ok(sql!("json_object('json', v)"));
    };
    let mut columns = IndexMap::<String, (String, String)>::new();
    for (at, key) in keys.keys().enumerate() {
        let mut name = if key.is_empty() {
            format!("C{at}")
        } else {
            key.clone()
        };
        let (mut repeats, value) = (0, member(key));
        let clash = |it: &str| sql!("bool_or(coalesce({it}) IS NOT NULL AND {value} IS NOT NULL)");
        while let Some((_, other)) = columns.get(&name.to_ascii_lowercase())
            && holds(load, sample, &clash(other))?
        {
            repeats += 1;
            name = format!("{key}_{repeats}");
        }
        let (_, values) = columns
            .entry(name.to_ascii_lowercase())
            .or_insert((name, "NULL".into()));
        *values += &format!(", {}", member(key));
    }
    let pairs = columns
        .values()
        .map(|(name, values)| format!("{}, coalesce({values})", literal(name)));
    Ok(sql!("json_object({})", list(pairs)))
}

/// Whether the aggregate `condition` holds over the JSON values `v` of `sample`, less the nulls.
fn holds(load: &Load, sample: &str, condition: &str) -> Result<bool> {
    let sql = sql!("SELECT {condition} FROM {sample} WHERE json_type(v) <> 'NULL'");
    Ok(load.session.query_row(&sql)?.is_true(0))
}

/// A place in the records. `values`, `sample` and `held` are relations of its text, its JSON and its
/// stored values, as `v`.
struct Place {
    name: String,
    depth: usize,
    held: String,
    text: String,
    values: String,
    sample: String,
}

impl Place {
    fn within(&self, name: String, text: String, value: &str, json: &str) -> Self {
        let values = format!("(SELECT {value} AS v FROM {})", self.values);
        let sample = format!("(SELECT {json} AS v FROM {})", self.sample);
        Self {
            name,
            depth: self.depth + 1,
            held: format!("(SELECT {value} AS v FROM {})", self.held),
            text,
            values,
            sample,
        }
    }
}

/// The type of an object's text, and the name and value of each of its fields.
fn fields(
    load: &mut Load,
    keys: &IndexMap<String, Shape>,
    at: &Place,
    stored: &[Column],
) -> Result<(String, Vec<(String, String)>)> {
    let repeats_a_key = qualified!("bool_or(len(json_keys(v)) > list_unique(json_keys(v)))");
    if holds(load, &at.sample, repeats_a_key)? {
        let keys = list(keys.keys());
        bail!("an object has one key twice (among {keys}); correct it");
    }
    let (mut types, mut values) = (Vec::new(), Vec::new());
    for (key, shape) in keys {
        let of = |object: &str| sql!("struct_extract({object}, {})", literal(key));
        let name = if at.name.is_empty() {
            key.clone()
        } else {
            format!("{}.{key}", at.name)
        };
        let inner = at.within(name, of(&at.text), &of("v"), &member(key));
        let mut stored = find(stored, key).map(|column| &*column.ty);
        // On DuckDB 1.5, that is also the type of a field which has only been null.
        if stored == Some("JSON")
            && at.depth > 0
            && !load
                .session
                .has_rows(format!("{} WHERE v IS NOT NULL", inner.held))?
        {
            stored = None;
        }
        let (ty, value) = value(load, shape, inner, stored)?;
        types.push(format!("{} {ty}", ident(key)));
        values.push((key.clone(), value));
    }
    Ok((format!("STRUCT({})", list(types)), values))
}

/// The type of the text at a place, and its value. `stored` is the type that the Trickle has there.
fn value(
    load: &mut Load,
    shape: &Shape,
    at: Place,
    stored: Option<&str>,
) -> Result<(String, String)> {
    let (session, text) = (load.session, &at.text);
    let stored = stored
        .filter(|ty| *ty != "\"NULL\"")
        .map(|ty| Column::new(&at.name, ty));
    let ty = stored.as_ref().map(|column| &*column.ty);
    let map_of = ty.and_then(|ty| ty.strip_prefix("MAP(VARCHAR, ")?.strip_suffix(')'));
    let holds = |condition: &str| holds(load, &at.sample, condition);
    let as_is = |ty: &str| Ok((ty.to_string(), text.clone()));
    let is_scalar = stored.as_ref().is_some_and(|column| !column.is_nested());
    let null = Shape::Leaf("NULL".into());
    match shape {
        _ if ty == Some("JSON") => as_is("JSON"),
        Shape::Leaf(kind) if kind == "NULL" => {
            let blank = if !is_duckdb_1() {
                "\"NULL\""
            } else if at.depth > 1 {
                "JSON"
            } else {
                "VARCHAR"
            };
            let null = format!("CAST(NULL AS {})", ty.unwrap_or(blank));
            Ok(("VARCHAR".into(), null))
        }
        Shape::Leaf(kind) if kind == "JSON" && !is_scalar => {
            let object = ty.filter(|ty| !ty.ends_with(']'));
            match holds(qualified!("bool_and(json_extract(v, '$') = '{}')"))? {
                true => as_is(object.unwrap_or("MAP(VARCHAR, JSON)")),
                false => as_is("JSON"),
            }
        }
        Shape::List([item]) if !is_scalar => {
            let (name, all) = (
                at.name.clone() + "[]",
                qualified!("unnest(json_extract(v, '$[*]'))"),
            );
            let inner = at.within(name, "v".into(), qualified!("unnest(v)"), all);
            let stored = ty.and_then(|ty| Some(ty.strip_suffix(']')?.rsplit_once('[')?.0));
            let stored = stored.or((**item == null).then_some("JSON"));
            let (ty, value) = value(load, item, inner, stored)?;
            Ok((ty + "[]", sql!("list_transform({text}, lambda v: {value})")))
        }
        Shape::Object(keys) if !is_scalar => {
            let is_sparse = sql!("avg(len(json_keys(v))) * 10 < {}", keys.len());
            let is_map = map_of.is_some()
                || !are_names(keys)
                || (ty.is_none()
                    && keys.len() > 10
                    && (keys.len() > MAP_KEYS || holds(&is_sparse)?));
            if !is_map {
                let stored = match ty.filter(|ty| ty.starts_with("STRUCT") && ty.ends_with(')')) {
                    Some(ty) => fields_of(session, ty)?,
                    None => Vec::new(),
                };
                let (ty, values) = fields(load, keys, &at, &stored)?;
                let pair = |(key, value): &(String, String)| format!("{} := {value}", ident(key));
                let values = list(values.iter().map(pair));
                let value = sql!("CASE WHEN {text} IS NOT NULL THEN struct_pack({values}) END");
                return Ok((ty, value));
            }
            let all = qualified!("unnest(json_extract(v, '$.*'))");
            let name = at.name.clone() + ".*";
            let inner = at.within(name, "v".into(), qualified!("unnest(map_values(v))"), all);
            let (ty, value) = value(load, &shape_of(load, &inner.sample)?, inner, map_of)?;
            let values = sql!("list_transform(map_values({text}), lambda v: {value})");
            let map = sql!("map(map_keys({text}), {values})");
            Ok((format!("MAP(VARCHAR, {ty})"), map))
        }
        _ => {
            let syntax = match shape {
                Shape::Leaf(kind) if kind == "VARCHAR" || kind == "JSON" => Syntax::JsonString,
                _ => Syntax::JsonLiteral,
            };
            let field = Field {
                name: at.name,
                text: at.text,
                values: at.values,
                syntax,
                stored,
            };
            Ok(("VARCHAR".into(), load.add(field)))
        }
    }
}

/// The shape of all the JSON values `v` of `sample`.
fn shape_of(load: &Load, sample: &str) -> Result<Shape> {
    let row = load.session.query_row(&sql!(
        "SELECT json_extract(json_structure( \
         '[' || coalesce(string_agg(v, ',' ORDER BY n), '') || ']'), 0) \
         FROM (SELECT v, row_number() OVER () AS n FROM {sample})"
    ))?;
    serde_json::from_str(row.str(0))
        .map_err(|error| error!("the records cannot be read as columns: {error}"))
}
