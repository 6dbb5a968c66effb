//! Tuning in one line, and where a tuner starts.

use std::fs;
use std::time::{Duration, Instant};

use ringtune_model::{Regime, Source};
use ringtune_tests::product;
use uring_engine::tune::{Autopilot, Config, KeySet, Memory, Tuner};
use uring_engine::{Control, Direction, Entry, FileOptions, Machine, Policy, Profile, Reader};

use crate::rig::{Data, policy};

#[test]
fn an_autopilot_starts_from_the_controls_policy_unless_its_tuner_has_one() {
    let chosen = policy(Policy::ASYNC, "depth=77");
    let start = |control: Control, config| {
        let tuner = Tuner::new(config, Memory::default());
        let autopilot = Autopilot::start(&control, Direction::Read, tuner).unwrap();
        let policy = control.policy(Direction::Read);
        assert_eq!(autopilot.stop().status().incumbent, policy);
        policy
    };
    assert_eq!(start(Control::new(chosen), Config::default()), chosen);
    assert_eq!(start(Control::default(), Config::default()), Policy::INLINE);
    let own = Config::new(Policy::INLINE, KeySet::all());
    assert_eq!(start(Control::new(chosen), own), Policy::INLINE);
}

#[test]
fn a_profile_applies_from_the_first_read_and_gains_what_is_learned_and_loses_nothing() {
    let (data, folder) = (Data::of_blocks(4096), product::scratch());
    let (path, known) = (
        folder.path().join("profile"),
        policy(Policy::INLINE, "depth=200"),
    );
    let regime = Regime::new(Source::Cached, 16);
    let entries = [Direction::Read, Direction::Write].map(|to| Entry::new(to, regime, known));
    Profile::new(Machine::default(), entries.into())
        .save(&path)
        .unwrap();

    let control = Control::tuned_with_profile(&path).unwrap();
    assert_eq!(control.policy(Direction::Read), known);
    let reader = Reader::builder().control(&control).build().unwrap();
    let file = reader.open_with(&data.path, FileOptions::new().direct(true));
    let (file, started) = (file.unwrap(), Instant::now());
    let starts = (0..).map(|step| step * 1009 % 4096 * 8192);
    let batch = file.read_ranges(starts.map(|start| start..start + 4096));
    for (_, bytes) in batch {
        bytes.unwrap();
        if started.elapsed() > Duration::from_secs(1) {
            break;
        }
    }
    drop((file, reader, control));

    let saved = Profile::load(&path).unwrap().entries;
    assert_eq!(saved[0].regime.source, Source::Direct, "{saved:?}");
    assert!(
        entries.iter().all(|entry| saved.contains(entry)),
        "{saved:?}"
    );
}

#[test]
fn a_path_that_can_never_hold_a_profile_is_refused_and_left_alone() {
    let folder = product::scratch();
    let path = folder.path().join("notes");
    fs::write(&path, "not a profile").unwrap();
    for path in [&path, &folder.path().join("missing/profile"), folder.path()] {
        let refusal = Control::tuned_with_profile(path).unwrap_err().to_string();
        assert!(refusal.contains(path.to_str().unwrap()), "{refusal}");
    }
    assert_eq!(fs::read_to_string(path).unwrap(), "not a profile");
}
