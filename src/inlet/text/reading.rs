//! The ways to read a text as a value of another type, each of which loses nothing.

use super::ReaderOptions;
use crate::inlet::input::{is_number, is_temporal};
use crate::session::is_duckdb_1;
use crate::sql::{Column, list, literal};

/// A column of a file, or a leaf within one.
pub struct Field {
    pub name: String,
    /// SQL for its text in a row, and a relation of all its texts as `v`.
    pub text: String,
    pub values: String,
    pub syntax: Syntax,
    pub stored: Option<Column>,
}

impl Field {
    pub fn is_json(&self) -> bool {
        matches!(self.syntax, Syntax::JsonString | Syntax::JsonLiteral)
    }

    /// Whether it is stored as a number that can have a fraction.
    pub fn has_fractions(&self) -> bool {
        let mut stored = self.stored.iter();
        stored.any(|column| column.is_number() && !column.is_integer())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Commas,
    Semicolons,
    /// Or any other separator that says nothing of how numbers are written.
    Tabs,
    JsonString,
    JsonLiteral,
}

pub const POINT: &str = "decimal point";
pub const COMMA: &str = "decimal comma";
/// The type of numbers with thousands separators, which are recognised only to be refused.
pub const GROUPED: &str = "grouped";

/// Stands for the text in a reading's SQL.
const TEXT: &str = "\0";
/// A number with a currency sign, a percent sign or an accountant's brackets.
pub const DECORATED: &str =
    r" *(-?(\$|€|£|¥) ?-?[\d., ]+|-?[\d., ]+(\$|€|£|%)|\((\$|€|£)?[\d., ]+\)) *";
const WHOLE: &str = r"-?(0|[1-9]\d*)";
const EXPONENT: &str = r"(e[-+]?(30[0-8]|[0-2]?\d?\d))?";
const CLOCK: &str = r"\d\d?:\d\d(:\d\d(\.\d{1,6}0*)?)?";
const FINE_CLOCK: &str = r"\d\d?:\d\d(:\d\d(\.\d{1,9}0*)?)?";
const ZONE: &str = r"(Z|[-+]\d\d(:?\d\d)?| UTC| [A-Z]\w+/[\w/]+)";
const ISO_DAY: &str = r"(\d{4}[-/]\d\d?[-/]\d\d?|-?infinity)";
const SURE_MOMENT: &str =
    r"[12]\d{3}-(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])[ T]([01]\d|2[0-3])(:[0-5]\d){2}";
/// Dates that have one reading, and their formats once their separators are slashes.
const PLAIN_DAY: &str = concat!(
    r"\d{4}([-/]\d\d?[-/]\d\d?|\.\d\d\.\d\d)",
    r"|\d\d?[-. ]+[A-Za-z]{3,9}[-. ]+\d\d(\d\d)?|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
);
const PLAIN_DAYS: &str = "%Y/%m/%d %d/%b/%y %d/%b/%Y %d/%B/%y %d/%B/%Y %b/%d/%Y %B/%d/%Y";
const CLOCKS: &str = ", %H:%M:%S, %H:%M, %H:%M:%S.%f, %I:%M:%S %p, %I:%M %p";

#[derive(Clone)]
pub struct Reading {
    pub ty: &'static str,
    /// The date order or number style that it assumes, if any.
    pub style: &'static str,
    pub pattern: String,
    /// Whether the call gave its format.
    pub is_given: bool,
    /// SQL for the value of [`TEXT`], and whether that is faithful if `pattern` matches.
    value: String,
    check: String,
    /// A pattern for common texts that need no check.
    sure: Option<&'static str>,
}

impl Reading {
    fn new(ty: &'static str, style: &'static str, pattern: &str, value: &str) -> Self {
        Self {
            ty,
            style,
            pattern: format!(" *({pattern}) *"),
            value: value.into(),
            check: format!("{value} IS NOT NULL"),
            sure: None,
            is_given: false,
        }
    }

    fn cast(ty: &'static str, pattern: &str) -> Self {
        Self::new(ty, "", pattern, &format!("TRY_CAST({TEXT} AS {ty})"))
    }

    /// Spares the check for a text of at most `length`.
    fn sure_up_to(self, length: u32, check: &str) -> Self {
        let check = sql!("CASE WHEN strlen(v) <= {length} THEN true ELSE {check} END");
        Self { check, ..self }
    }

    /// For a field with no values.
    pub fn blank(field: &Field) -> Self {
        let ty = field.stored.as_ref().map_or("VARCHAR", |column| &column.ty);
        Self::new("", "", "", &format!("CAST(NULL AS {ty})"))
    }

    pub fn of(&self, text: &str) -> String {
        self.value.replace(TEXT, text)
    }

    pub fn fits(&self) -> String {
        let when = |it: &str| format!("WHEN _duckstring_matches(v, {}) THEN", literal(it));
        let sure = self.sure.map_or(String::new(), |it| when(it) + " true");
        let (pattern, check) = (when(&self.pattern), self.check.replace(TEXT, "v"));
        format!("CASE {sure} {pattern} {check} ELSE false END")
    }
}

/// The readings that `field` may have, the preferred first. Where DuckDB's own readers differ
/// between versions, the types here follow them.
pub fn readings(field: &Field, stored: Option<&Column>, options: &ReaderOptions) -> Vec<Reading> {
    let boolean = |words| {
        Reading::new("BOOLEAN", "", words, &sql!("CAST(trim({TEXT}) AS BOOLEAN)"))
            .sure_up_to(u32::MAX, "true")
    };
    let uuid = || Reading::cast("UUID", r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}");
    let (syntax, mut all) = (field.syntax, Vec::new());
    match stored {
        Some(column) if is_number(column) => all = numbers(syntax, stored, options.thousands),
        Some(column) if is_temporal(column) => all = moments(syntax, stored),
        Some(column) if column.ty == "BOOLEAN" => {
            all.push(boolean("(?i)true|false|yes|no|[tfyn01]"))
        }
        Some(column) if column.ty == "UUID" => all.push(uuid()),
        Some(_) => {}
        None if syntax == Syntax::JsonString => {
            all.extend(moments(syntax, None).into_iter().chain([uuid()]))
        }
        None => {
            all.push(boolean("(?i)true|false"));
            all.extend(numbers(syntax, None, options.thousands));
            all.extend(moments(syntax, None));
        }
    }
    if stored.is_none_or(is_temporal) && syntax != Syntax::JsonLiteral {
        all.extend(options.formats().map(|(ty, format)| by_format(ty, format)));
    }
    all.sort_by_key(|it| (!it.is_given, stored.is_none_or(|column| column.ty != it.ty)));
    all
}

/// The date orders and the decimal mark that the call has given.
pub fn given_styles(options: &ReaderOptions) -> Vec<&'static str> {
    let mark = match (options.decimal_separator, options.thousands) {
        (Some('.'), _) | (None, Some(',')) => POINT,
        (Some(_), _) | (None, Some('.')) => COMMA,
        _ => "",
    };
    let styles = options
        .formats()
        .map(|(_, format)| date_order(format))
        .chain([mark]);
    styles.filter(|it| !it.is_empty()).collect()
}

fn date_order(format: &str) -> &'static str {
    let format = format.replace("%-", "%");
    match ["%d", "%m", "%y", "%Y"].map(|it| format.find(it)) {
        [Some(day), _, _, Some(year)] if year < day => "",
        [Some(day), Some(_), Some(year), _] if year < day => "year first",
        [Some(day), Some(month), ..] if day < month => "day first",
        [Some(_), Some(_), ..] => "month first",
        _ => "",
    }
}

fn by_format(ty: &'static str, format: &str) -> Reading {
    let (style, format) = (date_order(format), literal(format));
    let parsed = sql!("try_strptime({TEXT}, {format})");
    let value = if ty == "DATE" {
        format!("CAST({parsed} AS DATE)")
    } else {
        parsed.clone()
    };
    // %Y also takes two digits, and a format with no separators would take many a number.
    let check = sql!(
        "coalesce(year({parsed}) >= 100 AND (TRY_CAST(v AS BIGINT) IS NULL OR strftime({parsed}, {format}) = trim(v)), false)"
    );
    Reading {
        check,
        is_given: true,
        ..Reading::new(ty, style, ".*", &value)
    }
}

/// Whether the DOUBLE `value` has every digit of `v`. `may_pad` allows those past the shortest
/// form that some programs print, as in 0.10000000000000001.
pub fn keeps_digits(value: &str, may_pad: bool) -> String {
    let digits = |text: &str| sql!(r"trim(regexp_replace({text}, '[eE].*|\D', '', 'g'), '0')");
    let (given, shortest) = (digits("v"), format!("CAST({value} AS VARCHAR)"));
    let padded = digits(&sql!(
        "printf('%.*e', greatest(length({given}), 1) - 1, {value})"
    ));
    format!(
        "CASE WHEN v = {shortest} THEN true \
         ELSE {given} = {} OR ({may_pad} AND {given} = {padded}) END",
        digits(&shortest)
    )
}

fn numbers(syntax: Syntax, stored: Option<&Column>, thousands: Option<char>) -> Vec<Reading> {
    let mut all =
        vec![Reading::cast("BIGINT", WHOLE).sure_up_to(18, "TRY_CAST(v AS BIGINT) IS NOT NULL")];
    if stored.is_some() || syntax == Syntax::JsonLiteral || !is_duckdb_1() {
        all.push(Reading::cast("HUGEINT", WHOLE));
    }
    let styles = [(POINT, r"\.", ","), (COMMA, ",", ".")];
    let styles = &styles[..if syntax == Syntax::JsonLiteral { 1 } else { 2 }];
    let may_pad = stored.is_none_or(|column| column.decimal_scale().is_none());
    let with_point = |text: &str| sql!("replace({text}, ',', '.')");
    let double = |style, pattern: &str, text: &str| {
        let value = format!("TRY_CAST({text} AS DOUBLE)");
        Reading::new("DOUBLE", style, pattern, &value)
            .sure_up_to(15, &keeps_digits(&value, may_pad))
    };
    for &(style, mark, _) in styles {
        let pattern =
            format!(r"(?i)({WHOLE}({mark}\d*)?|-?{mark}\d+){EXPONENT}|-?(nan|inf(inity)?)");
        all.push(double(
            style,
            &pattern,
            &if style == POINT {
                TEXT.into()
            } else {
                with_point(TEXT)
            },
        ));
    }
    for &(style, mark, _) in styles {
        let gap = match thousands.filter(|it| !mark.ends_with(*it)) {
            None => continue,
            Some(' ') => "( |\u{a0}|\u{202f})".into(),
            Some(other) => regex::escape(&other.to_string()),
        };
        let whole = format!(r"({WHOLE}|-?[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})");
        let plain = sql!("regexp_replace({TEXT}, {}, '', 'g')", literal(&gap));
        let integer = Reading::new(
            "BIGINT",
            style,
            &whole,
            &format!("TRY_CAST({plain} AS BIGINT)"),
        );
        all.extend([
            integer,
            double(style, &format!(r"{whole}({mark}\d+)?"), &with_point(&plain)),
        ]);
    }
    // Too many digits for any of those; an IP address or a phone number.
    all.push(Reading::cast("VARCHAR", r"-?\d+(\.\d+)?"));
    if stored.is_none() {
        all.push(Reading::cast("VARCHAR", r"\d{1,3}([. ]\d{3}){2,}"));
    }
    for &(style, mark, other) in styles {
        let gap = format!("([{other} ]|\u{a0}|\u{202f})");
        let pattern = format!(r"({WHOLE}|-?[1-9]\d{{0,2}}({gap}\d{{3}})+)({mark}\d+)?");
        let plain = sql!("replace(regexp_replace({TEXT}, '{gap}', '', 'g'), ',', '.')");
        let value = format!("TRY_CAST({plain} AS DOUBLE)");
        all.push(Reading::new(GROUPED, style, &pattern, &value));
    }
    all
}

fn moments(syntax: Syntax, stored: Option<&Column>) -> Vec<Reading> {
    let mut all = vec![
        Reading::cast("TIME", CLOCK),
        Reading::cast("DATE", ISO_DAY),
        Reading {
            sure: Some(SURE_MOMENT),
            ..Reading::cast("TIMESTAMP", &format!("{ISO_DAY}([ T]{CLOCK}( UTC)?)?"))
        },
        Reading::cast("TIMESTAMP_NS", &format!("{ISO_DAY}([ T]{FINE_CLOCK})?")),
    ];
    if syntax == Syntax::JsonString
        && stored.map_or(is_duckdb_1(), |column| column.ty == "TIMESTAMP")
    {
        let utc = &sql!("make_timestamp(epoch_us(TRY_CAST({TEXT} AS TIMESTAMPTZ)))");
        let pattern = format!("{ISO_DAY}[ T]{CLOCK}{ZONE}");
        all.push(Reading::new("TIMESTAMP", "", &pattern, utc));
    }
    let zoned = format!("{ISO_DAY}([ T]{CLOCK}{ZONE}?)?");
    all.push(Reading::cast("TIMESTAMP WITH TIME ZONE", &zoned));
    let too_fine = format!("{ISO_DAY}[ T]{FINE_CLOCK}{ZONE}");
    all.push(Reading::cast("VARCHAR", &too_fine));
    // A JSON string like 10-11-12 is more likely a code.
    let short = match syntax == Syntax::JsonString && stored.is_none() {
        true => r"|\d\d?/\d\d?/\d\d",
        false => r"|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",
    };
    for (ty, clock) in [
        ("DATE", String::new()),
        ("TIMESTAMP", format!("( {CLOCK}( [AaPp][Mm])?)?")),
    ] {
        for (style, days, formats) in [
            ("", String::new(), ""),
            (
                "day first",
                format!(r"|\d\d?[-./]\d\d?[-./]\d{{4}}{short}"),
                "%d/%m/%y %d/%m/%Y",
            ),
            (
                "month first",
                format!(r"|\d\d?[-/]\d\d?[-/]\d{{4}}{short}"),
                "%m/%d/%y %m/%d/%Y",
            ),
            ("year first", short.into(), "%y/%m/%d"),
        ] {
            let clocks = || CLOCKS.split(',').filter(|it| ty != "DATE" || it.is_empty());
            let formats = formats.split_whitespace().chain(PLAIN_DAYS.split(' '));
            let formats =
                list(formats.flat_map(|day| clocks().map(move |clock| format!("'{day}{clock}'"))));
            let text = sql!(r"regexp_replace({TEXT}, '^ *(\w+)[-./ ]+(\w+)[-./, ]+', '\1/\2/')");
            let value = sql!("CAST(try_strptime({text}, list_value({formats})) AS {ty})");
            let reading = Reading::new(ty, style, &format!("({PLAIN_DAY}{days}){clock}"), &value);
            // %Y also takes two digits.
            all.push(reading.sure_up_to(0, &sql!("coalesce(year({value}) >= 100, false)")));
        }
    }
    all
}
