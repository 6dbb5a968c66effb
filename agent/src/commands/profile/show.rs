//! Profiles, and their differences, for people to read.

use std::fmt;

use ringtune_model::profile::Entry;
use ringtune_model::{Key, KeySet, Policy, Profile, text, units};
use serde::Serialize;

use crate::tuning::export::origin::Origin;

pub fn profile(profile: &Profile) -> String {
    let mut lines = vec!["Measured on".to_owned()];
    for (name, value) in profile.machine.facts() {
        lines.push(format!(
            "  {name:11} {}",
            value.as_deref().unwrap_or("not known")
        ));
    }
    for entry in &profile.entries {
        lines.push(format!("\n{}: {}", entry.name(), entry.describe()));
        lines.push(format!("  policy      {}", entry.policy));
        for (label, wanted) in [("pinned", Origin::Pinned), ("never tried", Origin::Untried)] {
            let has_origin = |key: &Key| Origin::of(entry, *key) == wanted;
            let keys: KeySet = KeySet::all().iter().filter(has_origin).collect();
            if !keys.is_empty() && (wanted == Origin::Pinned || entry.tried.is_some()) {
                lines.push(format!("  {label:11} {keys}"));
            }
        }
        if entry.bytes > 0 {
            lines.push(format!("  moved       {}", units::size(entry.bytes as f64)));
        }
        match entry.evidence {
            None => lines.push("  evidence    none: no gain was proven".into()),
            Some(evidence) => {
                let (gain, rate) = (evidence.gain, units::rate(evidence.bytes_per_second as f64));
                let doubt = if evidence.is_proven() {
                    ""
                } else {
                    "no gain proven: "
                };
                lines.push(format!(
                    "  evidence    {doubt}{gain} in {} pairs, at {rate}",
                    gain.pairs
                ));
                lines.push(format!(
                    "  by changing {}",
                    evidence.against.describe_change(&entry.policy)
                ));
            }
        }
    }
    for curve in &profile.curves {
        let (device, size) = (
            text::safe(&curve.device),
            units::size(curve.request_bytes as f64),
        );
        let knee = curve.knee().map_or("not reached".into(), units::count);
        lines.push(format!("\n{device}, with requests of {size}: knee {knee}"));
        lines.extend(curve.points.iter().map(|point| {
            let (depth, rate) = (units::count(point.depth), units::count(point.rate.round()));
            format!(
                "  depth {depth:5} {rate}/s, {}",
                units::time(point.latency_ns())
            )
        }));
    }
    lines.join("\n") + "\n"
}

#[derive(Serialize)]
pub struct Diff {
    machine: Vec<String>,
    entries: Vec<Changed>,
}

/// A policy that differs, or that only one of the profiles has.
#[derive(Serialize)]
struct Changed {
    name: String,
    from: Option<Policy>,
    to: Option<Policy>,
}

impl Diff {
    pub fn between(old: &Profile, new: &Profile) -> Self {
        let mut names: Vec<_> = old
            .entries
            .iter()
            .chain(&new.entries)
            .map(Entry::name)
            .collect();
        names.sort();
        names.dedup();
        let changed = |name: String| {
            let [from, to] = [old, new].map(|profile| {
                Some(
                    profile
                        .entries
                        .iter()
                        .find(|entry| entry.name() == name)?
                        .policy,
                )
            });
            (from != to).then_some(Changed { name, from, to })
        };
        let entries = names.into_iter().filter_map(changed).collect();
        Self {
            machine: old.machine.differences(&new.machine),
            entries,
        }
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.machine.is_empty() {
            writeln!(f, "machine: {}", self.machine.join(", "))?;
        }
        for Changed { name, from, to } in &self.entries {
            match (from, to) {
                (Some(from), Some(to)) => writeln!(f, "{name}: {}", from.describe_change(to))?,
                (Some(from), None) => writeln!(f, "{name}: only in the first, {from}")?,
                (None, to) => {
                    writeln!(f, "{name}: only in the second, {}", to.unwrap_or_default())?
                }
            }
        }
        if self.entries.is_empty() {
            writeln!(f, "The policies are the same.")?;
        }
        Ok(())
    }
}
