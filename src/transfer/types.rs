//! Chooses the type in which a column travels, so that Parquet loses nothing.
//!
//! A manifest's types end up in SQL. Parsing them here is also what proves that they are types.

use crate::error::Result;

const MAX_DEPTH: usize = 200;

/// Parquet lacks these or rounds them, and their text is exact.
const AS_TEXT: [&str; 8] = [
    "BIGNUM",
    "BIT",
    "ENUM",
    "GEOMETRY",
    "HUGEINT",
    "INTERVAL",
    "TIME WITH TIME ZONE",
    "UHUGEINT",
];

/// `ty` is a type as `DESCRIBE` prints it; anything else is an error.
pub fn carrier(ty: &str) -> Result<String> {
    let mut parser = Parser { rest: ty };
    let carrier = parser.carrier(0).filter(|_| parser.rest.is_empty());
    carrier.ok_or_else(|| error!("{ty:.100} is not a type that can be transferred"))
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn carrier(&mut self, depth: usize) -> Option<String> {
        if depth > MAX_DEPTH {
            return None;
        }
        let start = self.rest;
        let mut carrier = match self.name()? {
            kind @ ("STRUCT" | "UNION" | "MAP" | "TUPLE") if self.eat("(") => {
                let members = self.items(|parser| {
                    if matches!(kind, "MAP" | "TUPLE") {
                        return parser.carrier(depth + 1);
                    }
                    let name = parser.name()?;
                    parser.eat(" ").then_some(())?;
                    Some(format!("{name} {}", parser.carrier(depth + 1)?))
                })?;
                format!("{kind}({})", members.join(", "))
            }
            // With no fields.
            "STRUCT" | "TUPLE" => "VARCHAR".into(),
            _ => {
                self.eat(" WITH TIME ZONE");
                let as_text = AS_TEXT.contains(&self.since(start));
                if self.eat("(") {
                    self.items(|parser| parser.quoted('\'').or_else(|| parser.digits()))?;
                }
                let ty = self.since(start);
                if as_text { "VARCHAR" } else { ty }.into()
            }
        };
        while self.eat("[") {
            self.digits();
            self.eat("]").then_some(())?;
            carrier += "[]";
        }
        Some(carrier)
    }

    /// Items between commas, up to a closing parenthesis.
    fn items<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(", ") || self.eat(",") {
            items.push(item(self)?);
        }
        self.eat(")").then_some(items)
    }

    fn name(&mut self) -> Option<&'a str> {
        self.quoted('"')
            .or_else(|| self.run(|c| c.is_ascii_alphanumeric() || c == '_'))
    }

    fn digits(&mut self) -> Option<&'a str> {
        self.run(|c| c.is_ascii_digit())
    }

    fn run(&mut self, belongs: impl Fn(char) -> bool) -> Option<&'a str> {
        let start = self.rest;
        self.rest = start.trim_start_matches(belongs);
        Some(self.since(start)).filter(|run| !run.is_empty())
    }

    /// A doubled quote reads as two quoted runs side by side.
    fn quoted(&mut self, quote: char) -> Option<&'a str> {
        let start = self.rest;
        while let Some(inside) = self.rest.strip_prefix(quote) {
            self.rest = inside.split_once(quote)?.1;
        }
        Some(self.since(start)).filter(|text| !text.is_empty())
    }

    fn eat(&mut self, text: &str) -> bool {
        let rest = self.rest.strip_prefix(text);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.rest.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::carrier;

    #[test]
    fn only_what_parquet_would_lose_becomes_text() {
        for (ty, expected) in [
            ("DECIMAL(18,3)", "DECIMAL(18,3)"),
            ("TIMESTAMP WITH TIME ZONE[]", "TIMESTAMP WITH TIME ZONE[]"),
            ("TIME WITH TIME ZONE", "VARCHAR"),
            (
                "MAP(ENUM('a''s', ')'), HUGEINT[3])",
                "MAP(VARCHAR, VARCHAR[])",
            ),
            (
                r#"STRUCT("a"" HUGEINT" INTERVAL, BIT DATE)"#,
                r#"STRUCT("a"" HUGEINT" VARCHAR, BIT DATE)"#,
            ),
        ] {
            assert_eq!(carrier(ty).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_not_a_type_is_refused() {
        let deep = "MAP(".repeat(100_000);
        for text in [
            "",
            "INTEGER) FROM t --",
            "ENUM('a)",
            "INTEGER[",
            "STRUCT(a)",
            "DECIMAL(f(1))",
            &deep,
        ] {
            assert!(carrier(text).is_err(), "{text}");
        }
    }
}
