//! What a call says about how its text files are written. Each option settles one question.

use std::io::{self, BufRead};

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::session::{Arguments, Session};
use crate::sql::literal;

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReaderOptions {
    pub dateformat: Option<String>,
    pub timestampformat: Option<String>,
    pub thousands: Option<char>,
    pub decimal_separator: Option<char>,
    pub skip: Option<usize>,
    pub header: Option<bool>,
    pub encoding: Option<String>,
    /// The folders that were put before the relative path which a follower was given.
    #[serde(skip)]
    pub prefix: String,
}

/// DuckDB spells one of the labels `latin-1`.
fn labelled(label: &str) -> Option<&'static Encoding> {
    Encoding::for_label_no_replacement(
        label
            .to_ascii_lowercase()
            .replace("latin-", "latin")
            .as_bytes(),
    )
}

impl ReaderOptions {
    pub fn parse(session: &Session, arguments: &Arguments) -> Result<Self> {
        let format = |option: &str| -> Result<Option<String>> {
            let Some(format) = arguments.text(option)? else {
                return Ok(None);
            };
            let trial = session.probe(&sql!("SELECT strptime('', {})", literal(format)));
            trial.map_err(|it| it.about(format!("{option} must be a format like '%d/%m/%Y'")))?;
            Ok(Some(format.into()))
        };
        let skip = arguments.int("skip")?.map(usize::try_from).transpose();
        let gaps = [
            (",", ','),
            (".", '.'),
            (" ", ' '),
            ("'", '\''),
            ("’", '’'),
            ("_", '_'),
        ];
        let options = Self {
            dateformat: format("dateformat")?,
            timestampformat: format("timestampformat")?,
            thousands: arguments.choice("thousands", &gaps)?,
            decimal_separator: arguments.choice("decimal_separator", &gaps[..2])?,
            skip: skip.map_err(|_| error!("skip must be a number of lines, not below zero"))?,
            header: arguments.bool("header")?,
            encoding: arguments.text("encoding")?.map(Into::into),
            prefix: String::new(),
        };
        if options.thousands.is_some() && options.thousands == options.decimal_separator {
            bail!("thousands and decimal_separator must differ");
        }
        match options
            .encoding
            .as_ref()
            .filter(|it| labelled(it).is_none())
        {
            Some(label) => bail!(
                "the encoding '{label}' is not known; give one like 'windows-1252' or 'shift_jis'"
            ),
            None => Ok(options),
        }
    }

    /// Fails if one of them cannot apply to such a `source`.
    pub fn refuse_for(&self, source: &str, is_text: bool) -> Result<()> {
        let all = serde_json::json!(self);
        let given = all
            .as_object()
            .into_iter()
            .flatten()
            .filter(|it| !it.1.is_null());
        match given
            .map(|it| &**it.0)
            .find(|it| !is_text || ["skip", "header"].contains(it))
        {
            Some(option) => bail!(
                "{option} says how to read the path of a CSV or text file, and the source is {source}"
            ),
            None => Ok(()),
        }
    }

    /// Each format that is given, with its type.
    pub(super) fn formats(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let both = [
            ("DATE", &self.dateformat),
            ("TIMESTAMP", &self.timestampformat),
        ];
        both.into_iter()
            .filter_map(|(ty, format)| Some((ty, format.as_deref()?)))
    }

    /// That of `text`, unless DuckDB can read it as it is. A BOM comes before the option.
    pub fn encoding_of(&self, text: &mut impl BufRead) -> io::Result<Option<&'static Encoding>> {
        let start = text.fill_buf()?;
        let found = Encoding::for_bom(start)
            .map(|it| it.0)
            .or(self.encoding.as_deref().and_then(labelled));
        Ok(found.filter(|it| *it != UTF_8 && !start.is_empty()))
    }
}
