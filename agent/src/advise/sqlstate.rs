//! Words for the server's error codes. Its own messages quote literals and rows, so none is read.

pub const QUERY_CANCELED: &str = "57014";
pub const SYNTAX_ERROR: &str = "42601";
pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const UNDEFINED_FILE: &str = "58P01";

/// Codes, and then classes of codes, from appendix A of PostgreSQL's manual.
const MEANINGS: &[(&str, &str)] = &[
    (QUERY_CANCELED, "it was cancelled, or ran out of time"),
    ("25006", "it is not a read-only query; remove it"),
    (
        SYNTAX_ERROR,
        "it is not a read-only query, or has a syntax error; give only queries, each ending in a semicolon",
    ),
    (
        "0A000",
        "it is not a read-only query, or uses a feature that the server lacks",
    ),
    (
        INSUFFICIENT_PRIVILEGE,
        "this role may not use something that it names",
    ),
    ("42P01", "a table that it names does not exist"),
    ("42703", "a column that it names does not exist"),
    (
        "42883",
        "a function or operator that it names does not exist",
    ),
    ("53100", "the server's disk is full"),
    ("53200", "the server is out of memory"),
    (
        "53400",
        "it passed a limit of the server, such as temp_file_limit",
    ),
    ("55P03", "it could not get a lock"),
    (
        "08",
        "the connection failed, or it has parameters without values",
    ),
    ("22", "a value is not valid for its type or operation"),
    (
        "40",
        "it conflicted with another transaction or with recovery",
    ),
    ("53", "the server ran out of a resource, such as open files"),
    ("54", "it is too large or too complex for the server"),
    ("58", "the server met an error of its operating system"),
    ("P0", "a function that it calls raised an error"),
];

/// The code, and what it means or how to find out.
pub fn describe(code: &str) -> String {
    let known = MEANINGS.iter().find(|(start, _)| code.starts_with(start));
    let meaning = known.map_or("run it in psql to see the server's message", |known| {
        known.1
    });
    format!(
        "SQLSTATE {}: {meaning}",
        ringtune_model::text::excerpt(code)
    )
}
