//! What an export leaves out, and whether the measured gain still holds without it.

use ringtune_model::profile::{Entry, Evidence};
use ringtune_model::{Key, KeySet, Policy, Source};

use super::origin::Origin;

/// Comment lines for an export of `entry` to a `target` that can set only `expressed`, and that
/// will in effect run `effective`.
pub fn comments(entry: &Entry, target: &str, expressed: KeySet, effective: &Policy) -> Vec<String> {
    let mut lines = vec![format!("# {target} cannot express these keys:")];
    let omitted = KeySet::all().iter().filter(|key| !expressed.contains(*key));
    lines.extend(omitted.map(|key| line(entry, key)));

    // Direct I/O is never handed over, and a cap on workers is idle while nothing is.
    let hands_over = |policy: &Policy| entry.regime.source != Source::Direct && policy.hands_over();
    let matters = |key: &Key| match key {
        Key::AsyncBlocks | Key::AsyncDepth | Key::AsyncShare | Key::Workers => {
            hands_over(&entry.policy) || hands_over(effective)
        }
        _ => true,
    };
    let Some(evidence) = entry.evidence.filter(Evidence::is_proven) else {
        lines.push("# No gain is claimed: the profile proves none for this policy.".into());
        return lines;
    };
    let moved = evidence.against.differences(&entry.policy);
    let lost = entry.policy.differences(effective).iter().filter(matters);
    let lost: KeySet = lost
        .chain(moved.iter().filter(|key| !expressed.contains(*key)))
        .collect();
    let lost: Vec<_> = lost.iter().map(Key::name).collect();
    lines.push(match lost[..] {
        [] => format!(
            "# In ringtune's own engine, {} gave {}.",
            evidence.against.describe_change(&entry.policy),
            evidence.gain
        ),
        _ => format!(
            "# No gain is claimed: the measured one depends on {}.",
            lost.join(", ")
        ),
    });
    lines
}

/// A comment line with the value of `key`, and its origin.
pub fn line(entry: &Entry, key: Key) -> String {
    let origin = Origin::of(entry, key).words();
    format!("#   {key} {} ({origin})", entry.policy.get(key))
}
