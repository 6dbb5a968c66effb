//! What `advise postgres` prints, against the best settings that a full search finds.
//! docs/benchmarks/advise.md gives the method.
//!
//! The parts are `bitmap` and `index`, and the same with the extension installed:
//! `bitmap-extension` and `index-extension`.

mod rig;
mod search;

use anyhow::Result;
use rig::{Rig, Setup};
use ringtune_tests::pairs::{interleave, wanted};
use ringtune_tests::postgres::advice::{bitmap_scan, index_scan};
use ringtune_tests::product;

const TARGET: f64 = 0.9;
/// A rival's figure in a round is the median of as many runs as fit in this time.
const TURN_MS: f64 = 350.0;

fn compare(rig: &Rig, name: &str, query: &str, is_installed: bool) -> Result<()> {
    rig.install(is_installed)?;
    let advised = rig.follow_advice(query, &[])?;
    let mut rivals = vec![("the best found", search::best(rig, query, is_installed)?)];
    if advised.needs_restart() {
        rivals.push(("advised, before its restart", advised.without_restart()));
    }
    if name.starts_with("bitmap") {
        let measured = rig.follow_advice(query, &["--try-io-workers"])?;
        rivals.push(("advised with --try-io-workers", measured));
    }
    rivals.push(("advised", advised));
    rivals.push(("default", Setup::default()));

    let times = interleave(rivals.len(), |rival| {
        let timed = rig
            .configure(&rivals[rival].1)
            .and_then(|()| rig.time(query, "", TURN_MS));
        timed.expect("a run")
    });
    println!("{name}");
    for (place, (rival, setup)) in rivals.iter().enumerate() {
        let ratio = times.ratio(0, place);
        let verdict = match rival.starts_with("advised") {
            true => format!(", {}", ratio.against(TARGET)),
            false => String::new(),
        };
        println!(
            "  {rival}: {:.1} ms, {ratio}{verdict}; {setup}",
            times.median(place)
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    product::require_root();
    let rig = Rig::start()?;
    for (scan, query) in [("bitmap", bitmap_scan(8)), ("index", index_scan(600))] {
        for (suffix, is_installed) in [("", false), ("-extension", true)] {
            let name = format!("{scan}{suffix}");
            if wanted(&name) {
                compare(&rig, &name, &query, is_installed)?;
            }
        }
    }
    Ok(())
}
