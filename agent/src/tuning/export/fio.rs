//! A policy as the nearest fio job.

use std::path::Path;

use anyhow::{Result, ensure};
use ringtune_model::profile::Entry;
use ringtune_model::{Direction, Key, KeySet, Policy, Ramp, Regime, Source};

use super::{omissions, origin};

/// The options that make fio issue the I/O of `entry`, and the policy that they amount to.
pub fn options(entry: &Entry, block_size: u64) -> (Vec<String>, Policy) {
    let Entry {
        direction,
        regime,
        policy,
        ..
    } = entry;
    let sequential = regime.run_blocks == Regime::SEQUENTIAL;
    let blocks = if sequential {
        policy.combine
    } else {
        policy.combine.min(regime.run_blocks)
    };
    let batch = (policy.depth / 4).max(1);
    let mut options = vec![
        "ioengine=io_uring".into(),
        // fio's default buffers lie off a page boundary, which makes the kernel's copy far slower.
        "iomem=mmap".into(),
        // Or fio tells the kernel the pattern, which changes its read-ahead.
        "fadvise_hint=0".into(),
        format!("rw={}{direction}", if sequential { "" } else { "rand" }),
        format!("bs={}", u64::from(blocks) * block_size),
        format!("iodepth={}", policy.depth),
        format!("iodepth_batch_submit={batch}"),
        format!("iodepth_batch_complete_max={}", policy.depth),
        format!("direct={}", u8::from(regime.source == Source::Direct)),
        format!("invalidate={}", u8::from(regime.source == Source::Cold)),
    ];
    let mut effective = *policy;
    (effective.ramp, effective.workers) = (Ramp::Fixed, None);
    effective.async_balanced = false;
    effective.complete = Policy::INLINE.complete;
    if regime.source != Source::Direct
        && policy.hands_over()
        && policy.eligible(blocks, policy.depth)
    {
        // fio can hand over every nth request, and nothing finer.
        let every = (1.0 / policy.async_share).round().min(1e6);
        options.push(format!("force_async={every}"));
        effective.async_share = 1.0 / every;
    }
    (options, effective)
}

/// A job file for `entry`, one of `entries`. It reads `file`, or else uses a file of its own.
pub fn job(
    entry: &Entry,
    entries: &[Entry],
    block_size: u64,
    file: Option<&Path>,
) -> Result<String> {
    let (options, effective) = options(entry, block_size);
    let mut expressed = KeySet::from_iter([Key::Depth, Key::Combine, Key::AsyncShare]);
    if effective
        .differences(&entry.policy)
        .contains(Key::AsyncShare)
    {
        expressed = expressed.without(Key::AsyncShare);
    }
    let mut lines = vec![format!(
        "# The fio job nearest to the ringtune policy {}.",
        entry.name()
    )];
    lines.extend(origin::comments(entry, entries));
    lines.push("# The job has these keys:".into());
    lines.extend(expressed.iter().map(|key| omissions::line(entry, key)));
    lines.extend(omissions::comments(entry, "fio", expressed, &effective));
    lines.push(format!("[{}]", entry.name()));
    lines.extend(options);
    match file {
        None => lines.extend(["filename=ringtune-fio.dat".into(), "size=256m".into()]),
        Some(file) => lines.extend([
            format!("filename={}", file_name(entry, file)?),
            "allow_file_create=0".into(),
        ]),
    }
    if entry.regime.source != Source::Cold {
        lines.extend(["time_based".into(), "runtime=2".into()]);
    }
    Ok(lines.join("\n") + "\n")
}

fn file_name(entry: &Entry, file: &Path) -> Result<String> {
    ensure!(
        entry.direction == Direction::Read,
        "a write job would overwrite that file; drop --fio-file"
    );
    let plain = |name: &&str| {
        !name.contains(|c: char| c.is_control() || "#;$\\".contains(c)) && name.trim() == *name
    };
    let name = file.to_str().filter(plain);
    ensure!(
        name.is_some(),
        "a job file cannot hold that path; make a link to it with a plainer name"
    );
    Ok(name.unwrap_or_default().replace(':', "\\:"))
}
