//! The file of `--blocks`: block numbers, one a line.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;

/// Room for about 25 million blocks.
const MAX_BYTES: u64 = 256 << 20;

/// Reads a list of blocks out of an input that has `blocks` of them.
pub fn read(path: &Path, blocks: u64) -> Result<Vec<u64>> {
    let list = text::read(path, MAX_BYTES)
        .map_err(Into::into)
        .and_then(|all| parse(&all, blocks));
    list.with_context(|| format!("cannot use the block list {}", text::path(path)))
}

fn parse(content: &str, blocks: u64) -> Result<Vec<u64>> {
    let mut list = Vec::new();
    for (number, line) in (1u64..).zip(content.lines()) {
        let word = line.split('#').next().unwrap_or_default();
        // A spreadsheet may quote a cell, and ends a row with separators for its empty cells.
        let word = word.trim_end_matches(|c: char| c.is_whitespace() || c == ',' || c == ';');
        let word = word.trim_start().trim_matches('"').trim();
        if word.is_empty() {
            continue;
        }
        let quoted = || text::excerpt(word);
        match word.parse() {
            Ok(block) if block < blocks => list.push(block),
            _ if word.bytes().all(|byte| byte.is_ascii_digit()) => bail!(
                "line {number}: block {} is past the end; the input has {blocks} blocks, \
                 numbered from 0",
                quoted()
            ),
            _ => bail!(
                "line {number}: `{}` is not a block number; write one whole number a line, \
                 and start a comment with #",
                quoted()
            ),
        }
    }
    ensure!(
        !list.is_empty(),
        "it holds no block numbers; write one a line"
    );
    Ok(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_lines_spaces_quotes_and_comments_change_nothing() {
        let saved = "# hot blocks\n\n 3\t\n\"0\",\n;;\n\u{a0}003 # again\n+9";
        assert_eq!(parse(saved, 10).unwrap(), [3, 0, 3, 9]);
    }

    #[test]
    fn anything_doubtful_is_refused_with_its_line() {
        for (content, cause) in [
            ("1\n10", "line 2: block 10 is past the end"),
            ("99999999999999999999999", "is past the end"),
            ("1\n\n-1", "line 3: `-1` is not"),
            ("1,000", "`1,000` is not"),
            ("1 2", "`1 2` is not"),
            ("1.5", "`1.5` is not"),
            ("# nothing\n", "no block numbers"),
        ] {
            let error = parse(content, 10).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
