//! The statements that apply a list of changes, and those that undo them. It does no I/O.

use std::fmt;

use ringtune_model::text;
use serde::Serialize;

use super::settings::{Change, Takes};
use super::setup::{Extension, Setup};

const PRELOAD: &str = "session_preload_libraries";
const SYSTEM: &str = "SYSTEM";
const PREDICTED: &str = "-- Predicted, not measured:";
const RELOAD: &str = "SELECT pg_reload_conf();";

/// Lines of SQL, of which some are comments.
#[derive(Default, Serialize)]
pub struct Script {
    pub apply: Vec<String>,
    /// What takes effect only when the server is next started.
    pub apply_with_restart: Vec<String>,
    pub undo: Vec<String>,
}

impl Script {
    /// With each change goes whether it was measured.
    pub fn new(setup: &Setup, extension: Extension, changes: &[(Change, bool)]) -> Self {
        let mut script = Self::default();
        for (change, is_measured) in changes.iter().copied() {
            let (name, value) = change.setting();
            let mut steps = Vec::new();
            if change == Change::Extension && extension == Extension::Installed {
                steps.push(preload(setup));
            }
            if change != Change::Extension || setup.value(name) != Some("on") {
                steps.push(set(setup, name, &value, change.takes()));
            }
            let lines = match change.takes() {
                Takes::Restart => &mut script.apply_with_restart,
                _ => &mut script.apply,
            };
            // The predictions come last.
            if !is_measured && !lines.iter().any(|line| line == PREDICTED) {
                lines.push(PREDICTED.into());
            }
            for Step { apply, undo } in steps {
                lines.extend(apply);
                script.undo.extend(undo);
            }
        }
        for lines in [&mut script.apply, &mut script.undo] {
            if lines.iter().any(|line| line.starts_with("ALTER SYSTEM")) {
                lines.push(RELOAD.into());
            }
        }
        script
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let undo = match self.apply_with_restart.is_empty() {
            true => "To undo",
            false => "To undo (for io_method, restart again)",
        };
        for (title, lines) in [
            (
                "To apply, paste into psql; new sessions then have it",
                &self.apply,
            ),
            (
                "For more, paste this and restart the server",
                &self.apply_with_restart,
            ),
            (undo, &self.undo),
        ] {
            if !lines.is_empty() {
                writeln!(f, "\n-- {title}:\n{}", lines.join("\n"))?;
            }
        }
        Ok(())
    }
}

struct Step {
    apply: Vec<String>,
    undo: Option<String>,
}

/// Where a setting must be changed if this session's value is to change, and its value there now.
fn scope<'a>(setup: &'a Setup, name: &str) -> (String, Option<&'a str>) {
    let (role, database) = (text::safe(&setup.role), text::safe(&setup.database));
    let (both, now) = (
        format!("ROLE {role} IN DATABASE {database}"),
        setup.value(name),
    );
    match setup.source(name) {
        "database user" => (both, now),
        _ if !setup.is_superuser => (both, None),
        "user" => (format!("ROLE {role}"), now),
        "database" => (format!("DATABASE {database}"), now),
        "global" => ("ROLE ALL".into(), now),
        _ if setup.bars_alter_system(name).is_some() => (format!("DATABASE {database}"), None),
        _ => {
            let written = setup.written.get(name).filter(|line| line.by_alter_system);
            (SYSTEM.into(), written.map(|line| line.value.as_str()))
        }
    }
}

fn alter(scope: &str, name: &str, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("ALTER {scope} SET {name} = {value};"),
        None => format!("ALTER {scope} RESET {name};"),
    }
}

fn set(setup: &Setup, name: &str, value: &str, takes: Takes) -> Step {
    if let Some(why) = setup
        .bars_alter_system(name)
        .filter(|_| takes != Takes::Nothing)
    {
        let line = format!("-- Set {name} = {value} where the server is configured, since {why}.");
        return Step {
            apply: vec![line],
            undo: None,
        };
    }
    let (scope, earlier) = scope(setup, name);
    Step {
        apply: vec![alter(&scope, name, Some(value))],
        undo: Some(alter(&scope, name, earlier.map(literal).as_deref())),
    }
}

/// Each library is a literal of its own, and an empty list is never set: the server would take
/// `'a, b'` or `''` for one name, fail to find it, and refuse every login.
fn preload(setup: &Setup) -> Step {
    let list = |names: &[String]| {
        let literals = Vec::from_iter(names.iter().map(|name| literal(name)));
        (!names.is_empty()).then(|| literals.join(", "))
    };
    let (scope, earlier) = scope(setup, PRELOAD);
    let kept = match scope.as_str() {
        SYSTEM => setup.written.get(PRELOAD).map(|line| line.value.as_str()),
        _ => setup.value(PRELOAD),
    };
    let mut names = libraries(kept.unwrap_or_default());
    names.retain(|name| name != setup.library());
    names.push(setup.library().into());
    let statement = alter(&scope, PRELOAD, list(&names).as_deref());
    let mut apply = vec![format!("LOAD {};", literal(setup.library()))];
    apply.extend(match scope != SYSTEM && setup.has_standbys {
        true => [
            "-- This reaches the standbys too, and locks users out of one that lacks the library. Install it there first:".into(),
            format!("-- {statement}"),
        ],
        false => [
            "-- Undo this before you remove the library, or the server will refuse logins.".into(),
            statement,
        ],
    });
    let earlier = list(&libraries(earlier.unwrap_or_default()));
    Step {
        apply,
        undo: Some(alter(&scope, PRELOAD, earlier.as_deref())),
    }
}

/// Splits a list as the server does: at commas, but for those in double quotes.
fn libraries(list: &str) -> Vec<String> {
    let mut is_quoted = false;
    let names = list.split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let unquoted = |name: &str| match name
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(name) => name.replace("\"\"", "\""),
        None => name.to_owned(),
    };
    let names = names.map(|name| unquoted(name.trim_ascii()));
    names.filter(|name| !name.is_empty()).collect()
}

/// A string constant that is safe in a terminal, whatever `standard_conforming_strings` is.
pub fn literal(value: &str) -> String {
    let escaped: String = (value.chars())
        .map(|character| match character.to_string() {
            plain if character != '\\' && text::safe(&plain) == plain => plain,
            _ => format!("\\U{:08x}", u32::from(character)),
        })
        .collect();
    let prefix = if escaped == value { "" } else { "E" };
    format!("{prefix}'{}'", escaped.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_libraries_is_split_as_the_server_splits_it() {
        let list = r#" auto_explain ,"$libdir/a, b", /opt/my lib.so,"say ""so""" "#;
        let names = [
            "auto_explain",
            "$libdir/a, b",
            "/opt/my lib.so",
            "say \"so\"",
        ];
        assert_eq!(libraries(list), names);
        assert!(libraries("").is_empty() && libraries("\"\"").is_empty());
    }

    #[test]
    fn a_literal_keeps_its_value_and_cannot_steer_a_terminal() {
        assert_eq!(literal("it's"), "'it''s'");
        assert_eq!(literal("a\\\u{1b}"), r"E'a\U0000005c\U0000001b'");
    }
}
