//! Keeps the layers of docs/architecture.md: a module uses only those below it, and modules on one
//! line do not use each other.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

/// A crate's root file, and every module at its root, from the top layer down.
type Crate = (&'static str, &'static [&'static [&'static str]]);

const CRATES: &[Crate] = &[
    (
        "uring-engine/src/lib.rs",
        &[
            &["forward", "simulator"],
            &["read", "write"],
            &["tune"],
            &["io", "checksum"],
        ],
    ),
    (
        "agent/src/main.rs",
        &[
            &["fuzz"],
            &["commands"],
            &["service", "advise", "bench", "workload"],
            &["control"],
            &["steer"],
            &["tuning"],
            &["collect"],
            &["output"],
            &["os"],
        ],
    ),
];

/// Source text by its path below the folder of the crate's root file.
type Sources = BTreeMap<PathBuf, String>;

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The sources in `folder`, without the modules that are named `tests`.
fn sources(folder: &Path) -> Sources {
    let (mut found, mut left) = (Sources::new(), vec![folder.to_owned()]);
    while let Some(path) = left.pop() {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        } else if path.is_dir() {
            let entries = fs::read_dir(path).unwrap();
            left.extend(entries.map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            found.insert(path.strip_prefix(folder).unwrap().into(), code.into());
        }
    }
    found
}

/// Words and single marks, without comments.
fn tokens(text: &str) -> Vec<&str> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut tokens = Vec::new();
    for mut line in text.lines().map(str::trim) {
        while let Some(first) = line.chars().next().filter(|_| !line.starts_with("//")) {
            let word = line.find(|letter| !is_word(letter)).unwrap_or(line.len());
            let (token, rest) = line.split_at(word.max(first.len_utf8()));
            tokens.push(token);
            line = rest.trim_start();
        }
    }
    tokens
}

/// Every path that `text` names, with groups such as `a::{b, c}` spelled out.
fn paths(text: &str) -> Vec<Vec<&str>> {
    fn walk<'a, 't>(
        mut path: Vec<&'a str>,
        mut rest: &'t [&'a str],
        found: &mut Vec<Vec<&'a str>>,
    ) -> &'t [&'a str] {
        loop {
            match rest {
                ["{", inner @ ..] if !path.is_empty() => {
                    rest = inner;
                    while !matches!(rest, [] | ["}", ..]) {
                        rest = walk(path.clone(), rest, found);
                        rest = rest.strip_prefix(&[","]).unwrap_or(rest);
                    }
                    return rest.get(1..).unwrap_or_default();
                }
                [word, ":", ":", after @ ..] => {
                    path.push(word);
                    rest = after;
                }
                [word, "as", _, after @ ..] | [word, after @ ..] => {
                    path.push(word);
                    found.push(path);
                    return after;
                }
                [] => return rest,
            }
        }
    }
    let (tokens, mut all) = (tokens(text), Vec::new());
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        rest = walk(Vec::new(), rest, &mut all);
    }
    all.retain(|path| path.len() > 1);
    all
}

/// What breaks the layers, in words.
fn breaches(sources: &Sources, root: &Path, layers: &[&[&str]]) -> Vec<String> {
    let level = |module: &str| layers.iter().position(|line| line.contains(&module));
    // A name that the root takes from a module stands for that module.
    let mut homes = BTreeMap::new();
    for path in paths(&sources[root]) {
        let module = path[usize::from(path[0] == "crate")];
        homes.extend(level(module).map(|_| (path[path.len() - 1], module)));
    }
    let mut breaches = Vec::new();
    for (file, text) in sources.iter().filter(|(file, _)| *file != root) {
        let name = file.with_extension("");
        let mut own = Vec::from_iter(name.iter().map(|part| part.to_str().unwrap()));
        own.pop_if(|last| *last == "mod");
        let Some(own_level) = level(own[0]) else {
            breaches.push(format!("{} is in no layer", file.display()));
            continue;
        };
        for path in paths(text) {
            let ups = path.iter().take_while(|word| **word == "super").count();
            let name = match path[0] {
                "crate" => path[1],
                _ if ups == own.len() && ups < path.len() => path[ups],
                _ => continue,
            };
            let used = match level(name) {
                Some(_) => name,
                None => homes.get(name).copied().unwrap_or(name),
            };
            if used != own[0] && level(used).is_some_and(|level| level <= own_level) {
                breaches.push(format!("{} uses {used}", file.display()));
            }
        }
    }
    breaches.dedup();
    breaches
}

#[test]
fn a_module_uses_only_those_below_it() {
    for (root, layers) in CRATES {
        let root = checkout().join(root);
        let sources = sources(root.parent().unwrap());
        for module in layers.concat() {
            let exists = |file: &PathBuf| file.with_extension("").starts_with(module);
            assert!(sources.keys().any(exists), "there is no module {module}");
        }
        let breaches = breaches(&sources, root.file_name().unwrap().as_ref(), layers);
        assert!(breaches.is_empty(), "{}: {breaches:#?}", root.display());
    }
}

#[test]
fn a_use_upward_or_sideways_is_found_however_it_is_spelled() {
    let check = |file: &str, text: &str| {
        let root = "pub use top::{inner::Thing, Other};";
        let sources = [("lib.rs", root), (file, text)];
        let sources = Sources::from(sources.map(|(file, text)| (file.into(), text.into())));
        let layers: &[&[&str]] = &[&["top"], &["left", "right"], &["low"]];
        breaches(&sources, "lib.rs".as_ref(), layers)
    };
    for (file, text, used) in [
        ("left/a.rs", "use crate::top::Other;", "top"),
        (
            "left/a.rs",
            "use crate::{low::{A as B, C}, right};",
            "right",
        ),
        ("left/a.rs", "fn f() { crate::Thing::new(); }", "top"),
        ("left/a.rs", "use super::super::right::*;", "right"),
        ("low/mod.rs", "use super::left;", "left"),
        ("low.rs", "use crate::{\n    Other,\n};", "top"),
    ] {
        assert_eq!(check(file, text), [format!("{file} uses {used}")]);
    }
    assert_eq!(check("new.rs", ""), ["new.rs is in no layer"]);
    let allowed = "/// [`crate::top`]\nuse crate::{left::b, low}; use super::right;";
    assert_eq!(check("left/a.rs", allowed), [""; 0]);
}

#[test]
fn only_the_driver_of_tuners_reads_a_clock_or_asks_the_host() {
    let impure = [
        "Instant",
        "SystemTime",
        "thread",
        "fs",
        "rustix",
        "libc",
        "Control",
    ];
    let (driver, pure): (Sources, Sources) = sources(&checkout().join("uring-engine/src/tune"))
        .into_iter()
        .partition(|(file, _)| file.starts_with("driver"));
    let impure_files = |sources: &Sources| {
        let names_one = |text: &str| {
            paths(text)
                .concat()
                .iter()
                .any(|word| impure.contains(word))
        };
        let files = sources.iter().filter(|(_, text)| names_one(text));
        Vec::from_iter(files.map(|(file, _)| file.clone()))
    };
    assert_eq!(impure_files(&pure), Vec::<PathBuf>::new());
    assert!(!impure_files(&driver).is_empty());
}
