//! A policy as lines for postgresql.conf.

use ringtune_model::profile::Entry;
use ringtune_model::{Key, KeySet, Policy, Regime, Source};

use super::limits::Limits;
use super::omissions;

const PAGE_BYTES: u64 = 8192;
const MOST_CONCURRENCY: u32 = 1000;
const MOST_COMBINE: u64 = 128;
/// What the server allows without a restart, unless it has been set otherwise.
const DEFAULT_MAX_COMBINE: u64 = 16;

pub fn settings(entry: &Entry, block_size: u64, version: u8) -> String {
    let concurrency = entry.policy.depth.min(MOST_CONCURRENCY);
    let combine =
        (u64::from(entry.policy.combine) * block_size / PAGE_BYTES).clamp(1, MOST_COMBINE);
    let mut effective = if version == 18 {
        Policy::PG18
    } else {
        Policy::PG19
    };
    effective.depth = concurrency;
    effective.combine = (combine * PAGE_BYTES / block_size) as u32;

    let setting = |name, value: u64, needs| format!("{:36} # {needs}", format!("{name} = {value}"));
    let mut lines = vec![
        format!(
            "# PostgreSQL {version} settings from the ringtune policy {}.",
            entry.name()
        ),
        format!("# {}.", entry.regime.describe()),
        setting("effective_io_concurrency", concurrency.into(), "reload"),
        setting("maintenance_io_concurrency", concurrency.into(), "reload"),
        setting("io_combine_limit", combine, "reload"),
    ];
    // The extension hints scattered blocks, of which a depth for long runs says little.
    if entry.regime.source != Source::Cached && entry.regime.run_blocks <= 2 {
        lines.push(setting(
            "ringtune.max_depth",
            concurrency.into(),
            "reload (for the extension)",
        ));
    }
    if combine > DEFAULT_MAX_COMBINE {
        lines.push(setting(
            "io_max_combine_limit",
            combine,
            "restart; it clamps io_combine_limit",
        ));
    }
    let run = u64::from(entry.regime.run_blocks) * block_size / PAGE_BYTES;
    let pages = match entry.regime.run_blocks {
        Regime::SEQUENTIAL => combine,
        _ => combine.min(run),
    };
    if let Some(clamp) = Limits::DEFAULT.clamp(concurrency, pages as u32) {
        lines.push(format!(
            "# A default server will hold a depth of {}, since {}. For all {concurrency}, it needs at least:",
            clamp.depth, clamp.cause
        ));
        let remedy = |(name, value)| format!("#   {name} = {value} (restart)");
        lines.extend(clamp.remedies.into_iter().map(remedy));
    }
    if entry.regime.source == Source::Cached {
        lines.push("# Caution: tuned on cached reads. A scan that waits for the disk may need a deeper queue.".into());
    }
    lines.push(
        "# They suit the io_uring method, which needs a restart and a server built with liburing."
            .into(),
    );
    lines.push("#".into());
    let expressed = KeySet::from_iter([Key::Depth, Key::Combine]);
    lines.extend(omissions::comments(
        entry,
        "PostgreSQL",
        expressed,
        &effective,
    ));
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use ringtune_model::profile::Evidence;
    use ringtune_model::{Direction, Ratio};

    use super::*;

    fn entry(source: Source, against: Policy, change: impl FnOnce(&mut Policy)) -> Entry {
        let mut entry = Entry::new(Direction::Read, Regime::new(source, 1), against);
        change(&mut entry.policy);
        entry.evidence = Some(Evidence::new(against, Ratio::of([2.5; 9]).unwrap(), 1e9));
        entry
    }

    #[test]
    fn no_value_leaves_its_range_and_no_worker_setting_appears() {
        let extremes = [
            (1, 1, 512),
            (1024, 128, 1 << 20),
            (1024, 128, 8192),
            (65, 17, 8192),
        ];
        for (depth, combine, block_size) in extremes {
            let entry = entry(Source::Cold, Policy::PG19, |policy| {
                (policy.depth, policy.combine, policy.workers) = (depth, combine, Some(1024));
            });
            let text = settings(&entry, block_size, 18);
            assert!(!text.contains("io_workers"), "{text}");
            for line in text.lines().filter(|line| !line.starts_with('#')) {
                let words: Vec<_> = line.split_whitespace().collect();
                let most = if words[0].contains("combine") {
                    128
                } else {
                    1000
                };
                assert!(
                    (1..=most).contains(&words[2].parse::<u32>().unwrap()),
                    "{line}"
                );
                let needs = if words[0].starts_with("io_max") {
                    "restart"
                } else {
                    "reload"
                };
                assert!(words[4].starts_with(needs), "{line}");
            }
        }
    }

    #[test]
    fn a_gain_is_claimed_only_if_the_server_can_have_all_that_it_depends_on() {
        let deeper = |policy: &mut Policy| policy.depth = 128;
        let claims = |entry: &Entry, version| settings(entry, 8192, version).contains("2.50x");
        assert!(claims(&entry(Source::Direct, Policy::INLINE, deeper), 19));
        assert!(
            !claims(&entry(Source::Direct, Policy::INLINE, deeper), 18),
            "18 has another ramp"
        );
        assert!(
            !claims(&entry(Source::Cold, Policy::INLINE, deeper), 19),
            "19 would hand these over"
        );
        assert!(
            !claims(
                &entry(Source::Direct, Policy::INLINE, |policy| policy.depth = 1024),
                19
            ),
            "clamped"
        );
        assert!(!claims(
            &entry(Source::Cached, Policy::PG19, |policy| policy.async_share =
                0.5),
            19
        ));
    }
}
