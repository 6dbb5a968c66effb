//! Splits a file of SQL into statements, by the server's rules for quotes and comments.

use anyhow::{Result, bail, ensure};

pub const MOST_STATEMENTS: usize = 1000;
const LABEL_CHARACTERS: usize = 60;

#[derive(Debug)]
pub struct Statement {
    /// Its place in the file, from 1.
    pub number: usize,
    /// Where it starts, from 1.
    pub line: usize,
    pub text: String,
}

impl Statement {
    /// Its opening words, up to the first quote, number or comment, since those may hold a secret.
    pub fn label(&self) -> String {
        let end = self.text.char_indices().map(|(at, _)| at).find(|at| {
            let (before, rest) = self.text.split_at(*at);
            let is_number = rest.starts_with(char::is_numeric) && !before.ends_with(in_word);
            is_number
                || ["'", "\"", "$", "--", "/*"]
                    .iter()
                    .any(|mark| rest.starts_with(mark))
        });
        let words: Vec<_> = self.text[..end.unwrap_or(self.text.len())]
            .split_whitespace()
            .collect();
        let opening = words.join(" ");
        let label: String = opening.chars().take(LABEL_CHARACTERS).collect();
        let cut = end.is_some() || label.len() < opening.len();
        if cut { label + "..." } else { label }
    }
}

pub fn split(text: &str) -> Result<Vec<Statement>> {
    let mut statements = Vec::new();
    let mut start = None;
    let (mut at, mut line) = (0, 1);
    loop {
        let rest = &text[at..];
        if rest.is_empty() || rest.starts_with(';') {
            if let Some((from, line)) = start.take() {
                let text = text[from..at].trim_end().to_owned();
                let number = statements.len() + 1;
                statements.push(Statement { number, line, text });
            }
            ensure!(
                statements.len() <= MOST_STATEMENTS,
                "it holds more than {MOST_STATEMENTS} statements; keep those that matter most"
            );
        }
        let Some(first) = rest.chars().next() else {
            return Ok(statements);
        };
        if first == '\\' {
            bail!(
                "line {line} has a psql backslash command; only SQL can be measured, so remove it"
            );
        }
        ensure!(
            first.is_ascii() || !first.is_whitespace() || start.is_none(),
            "line {line} has a no-break or other special space, which SQL does not take for one; retype it"
        );
        let Some(length) = token_length(rest, first) else {
            bail!("the quote or comment that opens on line {line} is never closed");
        };
        let is_comment = rest.starts_with("--") || rest.starts_with("/*");
        if !(is_comment || first == ';' || first.is_whitespace()) {
            start.get_or_insert((at, line));
        }
        line += rest[..length].matches('\n').count();
        at += length;
    }
}

fn in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// None if the token never ends. A doubled quote reads as two tokens, which splits the same way.
fn token_length(rest: &str, first: char) -> Option<usize> {
    let closed_by = |mark: &str| Some(rest[mark.len()..].find(mark)? + 2 * mark.len());
    match rest.as_bytes() {
        [b'-', b'-', ..] => Some(rest.find(['\n', '\r']).unwrap_or(rest.len())),
        [b'/', b'*', ..] => nested_comment_length(rest.as_bytes()),
        [b'e' | b'E', b'\'', ..] => escaped_string_length(rest.as_bytes()),
        [b'\'' | b'"', ..] => closed_by(&rest[..1]),
        [b'$', ..] => match rest[1..].find(|next| !in_word(next)) {
            Some(tag) if rest[1 + tag..].starts_with('$') => closed_by(&rest[..tag + 2]),
            _ => Some(1),
        },
        _ if in_word(first) => Some(
            rest.find(|next| !in_word(next) && next != '$')
                .unwrap_or(rest.len()),
        ),
        _ => Some(first.len_utf8()),
    }
}

fn nested_comment_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

fn escaped_string_length(bytes: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match (bytes.get(at)?, bytes.get(at + 1)) {
            (b'\\', _) | (b'\'', Some(b'\'')) => at += 2,
            (b'\'', _) => return Some(at + 1),
            _ => at += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use ringtune_fuzz::{as_text, taken, target};

    use super::*;

    fn texts(sql: &str) -> Vec<String> {
        split(sql)
            .unwrap()
            .into_iter()
            .map(|statement| statement.text)
            .collect()
    }

    #[test]
    fn a_semicolon_in_a_quote_or_comment_ends_nothing() {
        for sql in [
            "SELECT 'a;''b;'",
            "SELECT \"a;\"",
            r"SELECT E'a\';''b;'",
            r"SELECT date'\'",
            "SELECT $$;$$, $é$ $$; $é$",
            "SELECT a$b$, $1",
            "SELECT /* ; /* ; */ ; */ 1",
            "SELECT -- it's;\n 1",
        ] {
            assert_eq!(texts(&format!("{sql};SELECT 2")), [sql, "SELECT 2"]);
        }
    }

    #[test]
    fn blank_statements_are_dropped_and_lines_are_counted() {
        let statements =
            split("-- title\r\n\r\n SELECT\r\n1 ;;\r\n/* x */ SELECT 2;\r\n-- end").unwrap();
        let lines: Vec<_> = statements.iter().map(|statement| statement.line).collect();
        assert_eq!(lines, [3, 5]);
    }

    #[test]
    fn what_cannot_be_split_is_refused_with_its_line() {
        for sql in [
            "SELECT 'a",
            "SELECT $x$ a",
            "/* /* */",
            r"SELECT e'\'",
            r"\timing",
            "SELECT\u{a0}1",
        ] {
            let error = split(&format!("SELECT 1;\n{sql}")).unwrap_err();
            assert!(error.to_string().contains("line 2"), "{sql}: {error}");
        }
        assert!(split(&"SELECT 1;".repeat(MOST_STATEMENTS + 1)).is_err());
    }

    #[test]
    fn a_label_stops_before_any_literal() {
        for (sql, label) in [
            ("SELECT *\n FROM f('secret')", "SELECT * FROM f(..."),
            ("TABLE t1 LIMIT 4111", "TABLE t1 LIMIT..."),
            ("SELECT a=.5", "SELECT a=...."),
            ("SELECT \"secret\"", "SELECT..."),
            ("TABLE t1", "TABLE t1"),
        ] {
            assert_eq!(split(sql).unwrap()[0].label(), label);
        }
    }

    #[test]
    fn fuzz_sql_statements() {
        let parse = |text: &str| {
            taken(split(text))
                .inspect(|all| {
                    for statement in all {
                        assert!(
                            text.contains(&statement.text) && !statement.label().contains('\'')
                        );
                    }
                })
                .is_some()
        };
        target!(
            "sql_statements",
            2000,
            ["SELECT 1; -- a\nSELECT ';', E'\\';', $x$;$x$, \"a;\" /* /* ; */ */;"],
            as_text(parse),
        );
    }
}
