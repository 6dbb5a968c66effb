//! A policy as lines for postgresql.conf.

use std::fmt::Display;
use std::iter;

use ringtune_model::profile::Entry;
use ringtune_model::{Key, KeySet, Policy, Regime, Source};

use super::limits::Limits;
use super::omissions;
use super::origin::{self, Origin};

const PAGE_BYTES: u64 = 8192;
const MOST_CONCURRENCY: u32 = 1000;
const MOST_COMBINE: u64 = 128;
/// What the server allows without a restart, unless it has been set otherwise.
const DEFAULT_MAX_COMBINE: u64 = 16;
const DEFAULT_CONCURRENCY: u32 = 16;

/// The settings for `entry`, which is one of `entries`. Only what was measured or pinned is set.
pub fn settings(entry: &Entry, entries: &[Entry], block_size: u64, version: u8) -> String {
    let mut lines = vec![format!(
        "# PostgreSQL {version} settings from the ringtune policy {}.",
        entry.name()
    )];
    lines.extend(origin::comments(entry, entries));
    let (depth, pages) = (
        depth(entry, &mut lines),
        combine(entry, block_size, &mut lines),
    );
    let pages_or_default = pages.unwrap_or(DEFAULT_MAX_COMBINE);
    let read_pages = match entry.regime.run_blocks {
        Regime::SEQUENTIAL => pages_or_default,
        run => pages_or_default.min(u64::from(run) * block_size / PAGE_BYTES),
    };
    lines.extend(
        depth
            .into_iter()
            .flat_map(|depth| clamp(depth, read_pages as u32)),
    );
    lines.push(match depth.is_some() || pages.is_some() {
        true => "# They suit the io_uring method, which needs a restart and a server built with liburing.",
        false => "# So there is nothing to set. `ringtune advise postgres` measures the server itself.",
    }.into());
    lines.push("#".into());

    let mut effective = if version == 18 {
        Policy::PG18
    } else {
        Policy::PG19
    };
    effective.depth = depth.unwrap_or(DEFAULT_CONCURRENCY);
    effective.combine = (pages_or_default * PAGE_BYTES / block_size) as u32;
    let expressed = KeySet::from_iter([Key::Depth, Key::Combine]);
    lines.extend(omissions::comments(
        entry,
        "PostgreSQL",
        expressed,
        &effective,
    ));
    lines.join("\n") + "\n"
}

fn setting(name: &str, value: impl Display, needs: &str, why: &str) -> String {
    format!("{:36} # {needs}; {why}", format!("{name} = {value}"))
}

/// Adds the lines for `depth`, and gives its value if they set it.
fn depth(entry: &Entry, lines: &mut Vec<String>) -> Option<u32> {
    let depth = entry.policy.depth.min(MOST_CONCURRENCY);
    let (origin, is_cached) = (
        Origin::of(entry, Key::Depth),
        entry.regime.source == Source::Cached,
    );
    let unset = match origin {
        Origin::Untried => Some("depth was never tried"),
        Origin::Measured if is_cached => {
            Some("depth was tried only on cached reads, which wait for no device")
        }
        _ => None,
    };
    if let Some(why) = unset {
        lines.push(format!("# effective_io_concurrency is left alone: {why}."));
        return None;
    }
    let names = ["effective_io_concurrency", "maintenance_io_concurrency"];
    lines.extend(names.map(|name| setting(name, depth, "reload", origin.words())));
    if is_cached {
        lines.push("# Caution: the reads were cached. A scan that waits for the disk may need a deeper queue.".into());
    } else if entry.regime.run_blocks <= 2 {
        // The extension hints scattered blocks, of which a depth for long runs says little.
        lines.push(setting(
            "ringtune.max_depth",
            depth,
            "reload",
            "for the extension",
        ));
    }
    Some(depth)
}

/// The same for `combine`, in pages.
fn combine(entry: &Entry, block_size: u64, lines: &mut Vec<String>) -> Option<u64> {
    let origin = Origin::of(entry, Key::Combine);
    if origin == Origin::Untried {
        lines.push("# io_combine_limit is left alone: combine was never tried.".into());
        return None;
    }
    let pages = (u64::from(entry.policy.combine) * block_size / PAGE_BYTES).clamp(1, MOST_COMBINE);
    lines.push(setting("io_combine_limit", pages, "reload", origin.words()));
    if pages > DEFAULT_MAX_COMBINE {
        lines.push(setting(
            "io_max_combine_limit",
            pages,
            "restart",
            "it clamps io_combine_limit",
        ));
    }
    Some(pages)
}

/// What a default server makes of `depth`, if not all. No line may lower a server's buffers, so
/// that remedy is a comment.
fn clamp(depth: u32, read_pages: u32) -> Vec<String> {
    let Some(clamp) = Limits::DEFAULT.clamp(depth, read_pages) else {
        return Vec::new();
    };
    let first = format!(
        "# A default server holds a depth of {}, not {depth}: {}. This raises it:",
        clamp.depth, clamp.cause
    );
    let remedy = |(name, value)| match name {
        "shared_buffers" => {
            format!("# {name} of {value} or more (restart), with the default max_connections")
        }
        _ => setting(name, value, "restart", "it caps the I/Os of a backend"),
    };
    iter::once(first)
        .chain(clamp.remedies.into_iter().map(remedy))
        .collect()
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
            let text = settings(&entry, &[], block_size, 18);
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
    fn only_what_was_measured_or_pinned_is_set() {
        let set = |source, tried: &[Key], pinned: &[Key]| {
            let mut entry = Entry::new(Direction::Read, Regime::new(source, 16), Policy::INLINE);
            entry.tried = Some(tried.iter().copied().collect());
            entry.pinned = pinned.iter().copied().collect();
            let text = settings(&entry, &[], 8192, 18);
            let lines = text.lines().filter(|line| !line.starts_with('#'));
            Vec::from_iter(lines.flat_map(|line| line.split(' ').take(1))).join(" ")
        };
        let depths = "effective_io_concurrency maintenance_io_concurrency";
        assert_eq!(set(Source::Cold, &[Key::AsyncDepth], &[]), "");
        assert_eq!(set(Source::Cold, &[Key::Depth], &[]), depths);
        assert_eq!(set(Source::Cached, Key::ALL, &[]), "io_combine_limit");
        assert_eq!(set(Source::Cached, &[], &[Key::Depth]), depths);
    }

    #[test]
    fn a_gain_whose_interval_holds_a_loss_is_not_claimed() {
        let mut entry = entry(Source::Direct, Policy::INLINE, |policy| policy.depth = 64);
        entry.evidence.as_mut().unwrap().gain.low = 0.99;
        assert!(settings(&entry, &[], 8192, 19).contains("No gain is claimed"));
    }

    #[test]
    fn a_gain_is_claimed_only_if_the_server_can_have_all_that_it_depends_on() {
        let deeper = |policy: &mut Policy| policy.depth = 128;
        let claims = |entry: &Entry, version| settings(entry, &[], 8192, version).contains("2.50x");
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
