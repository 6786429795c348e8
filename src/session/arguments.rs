//! The arguments of one call. A NULL counts as not given.

use crate::error::Result;
use crate::ffi::Value;

/// Positional and named arguments alike, by their declared names.
#[derive(Clone, Debug, Default)]
pub struct Arguments(Vec<(String, Value)>);

impl FromIterator<(String, Value)> for Arguments {
    fn from_iter<T: IntoIterator<Item = (String, Value)>>(values: T) -> Self {
        let given = values.into_iter().filter(|it| it.1 != Value::Null);
        Self(given.collect())
    }
}

impl Arguments {
    pub fn value(&self, name: &str) -> Option<&Value> {
        let found = self.0.iter().find(|(n, _)| n.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value)
    }

    fn read<'a, T>(
        &'a self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || error!("{name} must be {expected}");
        let value = self.value(name);
        value.map(|v| convert(v).ok_or_else(wrong)).transpose()
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        self.read(name, "text", Value::as_text)
    }

    pub fn required_text(&self, name: &str) -> Result<&str> {
        let text = self.text(name)?;
        text.ok_or_else(|| error!("{name} must be given, and not be NULL"))
    }

    pub fn name(&self) -> Result<&str> {
        self.required_text("name")
    }

    pub fn bool(&self, name: &str) -> Result<Option<bool>> {
        self.read(name, "true or false", |value| match value {
            Value::Bool(value) => Some(*value),
            _ => None,
        })
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        self.read(name, "a whole number", |value| match value {
            Value::Int(value) => Some(*value),
            _ => None,
        })
    }

    /// One name or a list of names.
    pub fn names(&self, name: &str) -> Result<Option<Vec<String>>> {
        let expected = "a column name or a list of column names";
        self.read(name, expected, |value| match value {
            Value::Text(name) => Some(vec![name.clone()]),
            Value::List(items) => items.iter().map(|v| v.as_text().map(Into::into)).collect(),
            _ => None,
        })
    }

    /// A STRUCT or MAP of text values, in its own order.
    pub fn mapping(&self, name: &str) -> Result<Option<Vec<(String, String)>>> {
        let pair = |(key, value): &(String, Value)| Some((key.clone(), value.as_text()?.into()));
        self.read(name, "a mapping like {name: 'text'}", |value| match value {
            Value::Struct(fields) => fields.iter().map(pair).collect(),
            _ => None,
        })
    }

    /// The option whose word was given, in any letter case.
    pub fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<Option<T>> {
        let words = crate::sql::list(options.iter().map(|(word, _)| format!("'{word}'")));
        self.read(name, &format!("one of {words}"), |value| {
            let given = value.as_text()?;
            let option = options.iter().find(|(w, _)| w.eq_ignore_ascii_case(given));
            option.map(|(_, option)| *option)
        })
    }
}
