//! A user's macro comes before a built-in function that is called by its bare name. So each call in
//! a template of ours is given its schema, at compile time. The values put in stay as they are.

use proc_macro::{Delimiter, Group, Literal, TokenStream, TokenTree};

/// `format!` for SQL: `sql!("sum({x})")` is `format!("system.main.sum({x})")`.
#[proc_macro]
pub fn sql(arguments: TokenStream) -> TokenStream {
    let mut call: TokenStream = "::std::format!".parse().expect("it is a path");
    let arguments = Group::new(Delimiter::Parenthesis, qualified(arguments));
    call.extend([TokenTree::Group(arguments)]);
    call
}

/// The same for a literal that is no format string.
#[proc_macro]
pub fn qualified(tokens: TokenStream) -> TokenStream {
    let mut tokens = Vec::from_iter(tokens);
    let text = with_schemas(&tokens[0].to_string());
    let mut template: Literal = text.parse().expect("a template is a literal");
    template.set_span(tokens[0].span());
    tokens[0] = template.into();
    TokenStream::from_iter(tokens)
}

/// A call is a word in lower case before a parenthesis. Keywords are in upper case, but for
/// `coalesce`, and the names of our own functions start with an underscore.
fn with_schemas(template: &str) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || "_.}".contains(c);
    let (mut text, mut is_quoted) = (String::new(), false);
    for piece in template.split_inclusive(|c| !is_in_word(c)) {
        let is_call = piece.ends_with('(') && piece.starts_with(|c: char| c.is_ascii_lowercase());
        let is_exempt = piece == "coalesce(" || piece.contains(['.', '}']) || text.ends_with("AS ");
        if is_call && !is_exempt && !is_quoted {
            text += "system.main.";
        }
        is_quoted ^= piece.ends_with('\'');
        text += piece;
    }
    text
}

#[test]
fn only_calls_get_a_schema() {
    let kept = "coalesce(CAST({f}(x) AS INT), _duckstring_sum(x), temp.f(x), 'f(x)') AS t(a)";
    assert_eq!(with_schemas(kept), kept);
    let calls = "system.main.abs(-system.main.log2({x})) || 'it''s' || system.main.now()";
    assert_eq!(with_schemas(&calls.replace("system.main.", "")), calls);
}
