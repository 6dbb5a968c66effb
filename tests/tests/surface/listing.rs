//! Reads the listings. A line `a.{b,c}` stands for `a.b` and `a.c`, and `#` starts a comment line.

/// The entries of a listing, with their braces expanded.
fn entries(listing: &str) -> Vec<String> {
    let lines = listing.lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .flat_map(expand)
        .collect()
}

fn expand(line: &str) -> Vec<String> {
    let Some((before, rest)) = line.split_once('{') else {
        return vec![line.into()];
    };
    let (choices, after) = rest.split_once('}').expect("a closing brace");
    let choices = choices.split(',');
    choices
        .flat_map(|choice| expand(&format!("{before}{choice}{after}")))
        .collect()
}

/// The entries of `listing` that no longer hold.
pub fn broken(listing: &str, holds: impl Fn(&str) -> bool) -> Vec<String> {
    let mut entries = entries(listing);
    assert!(!entries.is_empty(), "an empty listing checks nothing");
    entries.retain(|entry| !holds(entry));
    entries
}

/// Fails with a line for each entry that is `broken`.
#[track_caller]
pub fn assert_kept(broken: &[String]) {
    assert!(
        broken.is_empty(),
        "a release shows these, and they have gone or changed their type:\n  {}",
        broken.join("\n  ")
    );
}

#[test]
fn braces_multiply_and_comments_are_dropped() {
    assert_eq!(
        entries("# a\n\n{a,b}.{c,d} e\nf"),
        ["a.c e", "a.d e", "b.c e", "b.d e", "f"]
    );
}
