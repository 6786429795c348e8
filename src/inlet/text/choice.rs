//! Chooses the one reading of each field that fits all of its values, or says why there is none.

use super::ReaderOptions;
use super::reading::{
    COMMA, DECORATED, Field, GROUPED, POINT, Reading, Syntax, given_styles, readings,
};
use crate::error::{Error, Result};
use crate::inlet::input::{is_number, is_temporal};
use crate::native::compiled_pattern;
use crate::session::Session;
use crate::sql::any;
use crate::store::Writer;

/// What becomes of a column whose texts do not fit its stored type.
#[derive(Clone, Copy, PartialEq)]
pub enum Misfit {
    Refuse,
    Retype,
    /// For keys to look up. A date is still refused, since it may be one in another order.
    KeepText,
}

/// SQL for the value of each field. The styles that they turn out to have are remembered.
pub fn values(
    session: &Session,
    fields: &[Field],
    options: &ReaderOptions,
    writer: &mut Writer,
    misfit: Misfit,
) -> Result<Vec<String>> {
    let (may_replace, given) = (misfit == Misfit::Retype, given_styles(options));
    let (remembered, mut found) = (writer.trickle().styles.clone(), Vec::new());
    for field in fields {
        let (texts, stored) = (Texts::of(session, field)?, field.stored.as_ref());
        let own = stored.and(remembered.get(&field.name.to_lowercase()));
        let is_dated = stored.is_some_and(is_temporal);
        let mut all = readings(field, stored, options);
        if let Some(order) = own.filter(|_| is_dated && !may_replace) {
            all.retain(|reading| {
                ["", order].contains(&reading.style) || given.contains(&reading.style)
            });
        }
        let mut fitting = texts.fitting(&all)?;
        if fitting.is_empty() && (is_dated || stored.is_some_and(is_number)) {
            if may_replace {
                fitting = texts.fitting(&readings(field, None, options))?;
            } else if is_dated || misfit == Misfit::Refuse {
                return Err(texts.misfit(&all, own)?);
            }
        }
        found.push((texts, own, fitting));
    }
    let proven = found.iter().filter(|(.., fitting)| fitting.len() == 1);
    let proven = Vec::from_iter(proven.map(|(.., fitting)| fitting[0].style));
    let has_points = proven.contains(&POINT) || remembered.values().any(|it| it == POINT);
    let mut values = Vec::new();
    for (texts, own, fitting) in &found {
        let field = texts.field;
        // Where the decimal mark is a point, 38,40 is a list.
        let is_list = given.contains(&POINT)
            && fitting
                .iter()
                .all(|it| it.style == COMMA && it.ty != GROUPED);
        let Some(mut reading) = fitting
            .first()
            .filter(|_| !is_list || field.has_fractions())
        else {
            if let Some(value) = texts.odd_one_out(options)? {
                let name = &field.name;
                writer.remark(format!(
                    "the column {name} is text, because of '{value:.100}'"
                ));
            }
            values.push(field.text.clone());
            continue;
        };
        let differs = |rival: &Reading| format!("{} <> {}", rival.of("v"), reading.of("v"));
        let doubt = texts.first(&any(fitting[1..].iter().map(differs)))?;
        if let Some(value) = &doubt {
            // Among semicolons, 1.234 may be a thousand.
            let is_usual = field.syntax != Syntax::Semicolons || field.has_fractions();
            let mut shown = proven.clone();
            shown.extend(own.map(String::as_str));
            let elsewhere = remembered.values().map(String::as_str).collect();
            let evidence = [
                given.clone(),
                shown,
                elsewhere,
                Vec::from_iter(is_usual.then_some(POINT)),
            ];
            let backed = evidence.map(|styles| {
                Vec::from_iter(fitting.iter().filter(|it| styles.contains(&it.style)))
            });
            let (cause, option) = match reading.style {
                POINT | COMMA => (
                    "may be a fraction or thousands",
                    "decimal_separator := or thousands :=",
                ),
                _ => (
                    "is a date whose order nothing settles",
                    date_option(reading.ty),
                ),
            };
            reading = match backed.into_iter().find(|it| !it.is_empty()).as_deref() {
                Some(&[only]) => only,
                _ => return Err(texts.refusal(value, cause, option)),
            };
        }
        let may_be_a_list =
            (field.syntax == Syntax::Commas || has_points) && !given.contains(&COMMA);
        texts.refuse_unusual_number(reading, may_be_a_list && !field.has_fractions())?;
        if !reading.style.is_empty()
            && (fitting.len() == 1 || doubt.is_some())
            && (may_replace || own.is_none() || given.contains(&reading.style))
        {
            writer.remember_style(field.name.to_lowercase(), reading.style);
        }
        values.push(reading.of(&field.text));
    }
    Ok(values)
}

fn date_option(ty: &str) -> &'static str {
    if ty == "DATE" {
        "dateformat :="
    } else {
        "timestampformat :="
    }
}

struct Texts<'a> {
    session: &'a Session,
    field: &'a Field,
    /// The first few, which rule out most readings.
    sample: Vec<String>,
}

impl<'a> Texts<'a> {
    fn of(session: &'a Session, field: &'a Field) -> Result<Self> {
        let values = &field.values;
        let sample = session.texts(&format!("FROM {values} WHERE v IS NOT NULL LIMIT 100"))?;
        Ok(Self {
            session,
            field,
            sample,
        })
    }

    fn sampled_matches(&self, pattern: &str) -> Result<usize> {
        let pattern = compiled_pattern(pattern)?;
        let matches = |it: &&String| pattern.is_match(it.as_bytes());
        Ok(self.sample.iter().filter(matches).count())
    }

    /// What keeps a new column of figures from having a type, such as a total or a currency sign.
    fn odd_one_out(&self, options: &ReaderOptions) -> Result<Option<String>> {
        if self.field.stored.is_some() || self.field.is_json() {
            return Ok(None);
        }
        let (mut all, mut most) = (
            readings(self.field, None, options),
            self.sampled_matches(DECORATED)?,
        );
        for at in 0..all.len() {
            let matches = self.sampled_matches(&all[at].pattern)?;
            if matches > most {
                all.swap(0, at);
                most = matches;
            }
        }
        match 2 * most >= self.sample.len() {
            true => self.unreadable(&all),
            false => Ok(None),
        }
    }

    /// A text that none of `all` fits, or else one that the first does not.
    fn unreadable(&self, all: &[Reading]) -> Result<Option<String>> {
        let by_any = self.first(&format!("NOT ({})", any(all.iter().map(Reading::fits))))?;
        Ok(by_any.or(self.first(&format!("NOT {}", all[0].fits()))?))
    }

    /// The first text `v` that meets `condition`.
    fn first(&self, condition: &str) -> Result<Option<String>> {
        if condition == "false" {
            return Ok(None);
        }
        let values = &self.field.values;
        let sql = format!("FROM {values} WHERE v IS NOT NULL AND ({condition}) LIMIT 1");
        self.session.text(&sql)
    }

    /// The first reading that fits every text, and then the first in each other style.
    fn fitting(&self, all: &[Reading]) -> Result<Vec<Reading>> {
        let mut fitting: Vec<Reading> = Vec::new();
        if self.sample.is_empty() {
            return Ok(vec![Reading::blank(self.field)]);
        }
        for reading in all {
            let is_rival = |it: &Reading| {
                !it.is_given && !it.style.is_empty() && !["", it.style].contains(&reading.style)
            };
            if fitting.iter().all(is_rival)
                && self.sampled_matches(&reading.pattern)? == self.sample.len()
                && self.first(&format!("NOT {}", reading.fits()))?.is_none()
            {
                fitting.push(reading.clone());
            }
        }
        Ok(fitting)
    }

    fn refuse_unusual_number(&self, reading: &Reading, may_be_a_list: bool) -> Result<()> {
        let grouped = "seems to have a thousands separator";
        let (pattern, cause, option) = match (reading.ty, reading.style) {
            (GROUPED, POINT) => (r"\d[^.\d]\d", grouped, "thousands :="),
            (GROUPED, _) => (
                r"\d[^,\d]\d",
                grouped,
                "thousands := and decimal_separator :=",
            ),
            (_, COMMA) if may_be_a_list => (
                ",",
                "may be a number or a list",
                "decimal_separator := ',' or '.'",
            ),
            _ => return Ok(()),
        };
        let value = self.first(&sql!("regexp_matches(v, '{pattern}')"))?;
        let value = value.or(self.first("true")?).unwrap_or_default();
        Err(self.refusal(&value, cause, option))
    }

    /// Why none of the readings for the stored type fits.
    fn misfit(&self, all: &[Reading], style: Option<&String>) -> Result<Error> {
        let value = self.unreadable(all)?.unwrap_or_default();
        let stored = self.field.stored.as_ref().map_or("", |column| &column.ty);
        let style = style.map_or(String::new(), |style| format!(" ({style})"));
        let option = match value.contains(|c: char| c.is_ascii_digit()) && !value.starts_with('#') {
            true if stored == "DATE" || stored.starts_with("TIME") => {
                format!(" give {},", date_option(stored))
            }
            false if !self.field.is_json() => " make it NULL with the nullstr of read_csv,".into(),
            _ => String::new(),
        };
        Ok(error!(
            "the column {} is stored as {stored}{style}, and the value '{value:.100}' \
             does not fit; correct it,{option} or take its type with on_schema_change := 'replace'",
            self.field.name
        ))
    }

    fn refusal(&self, value: &str, cause: &str, option: &str) -> Error {
        let name = &self.field.name;
        error!("the value '{value}' in the column {name} {cause}; say how to read it with {option}")
    }
}
