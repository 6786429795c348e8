//! The one type that a query may have and a table may not.

/// The type of a bare `NULL`.
pub const NULL_TYPE: &str = "\"NULL\"";

/// The type in which a table holds values of type `ty`.
pub fn stored_type(ty: &str) -> String {
    let (mut stored, mut rest, mut quote) = (String::new(), ty, None);
    while let Some(next) = rest.chars().next() {
        // A field's name is followed by a space, or by more of itself.
        if let (None, Some(after)) = (quote, rest.strip_prefix(NULL_TYPE))
            && !after.starts_with([' ', '"'])
            && !stored.ends_with('"')
        {
            (stored, rest) = (stored + "INTEGER", after);
            continue;
        }
        quote = match quote {
            None if matches!(next, '"' | '\'') => Some(next),
            _ => quote.filter(|open| *open != next),
        };
        stored.push(next);
        rest = &rest[next.len_utf8()..];
    }
    stored
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_type_is_replaced_and_no_name_or_label() {
        let ty = r#"STRUCT("NULL" "NULL"[], "a""NULL" ENUM('"NULL"', 'it''s'), b "NULL")"#;
        let stored = r#"STRUCT("NULL" INTEGER[], "a""NULL" ENUM('"NULL"', 'it''s'), b INTEGER)"#;
        assert_eq!(stored_type(ty), stored);
    }
}
