//! The tuner notices another kind of load, and remembers each.

use uring_engine::tune::{Config, Memory};
use uring_engine::{Direction, Key, Policy, Profile};

use crate::world::{Behaviour, World, slow_disk, workers_help};

#[test]
fn each_kind_of_change_is_another_regime() {
    let mut world = World::new(Config::default(), 0);
    let mut regime = |load: &dyn Fn(&Policy) -> Behaviour| {
        world.run(2.0, load);
        world.tuner.status().regime.unwrap().to_string()
    };
    assert_eq!(regime(&workers_help), "cached-run4");
    assert_eq!(
        regime(&|policy| Behaviour {
            blocks: 1,
            ..workers_help(policy)
        }),
        "cached-run1"
    );
    assert_eq!(
        regime(&|policy| Behaviour {
            spare_cores: 0.0,
            ..workers_help(policy)
        }),
        "cached-run4-busy"
    );
    let heavy = |policy: &Policy| Behaviour {
        bytes_per_second: 1e9,
        waiting: 0.0,
        submitting: 0.1,
        ..workers_help(policy)
    };
    assert_eq!(regime(&heavy), "cached-run4-heavy");
    assert_eq!(
        regime(&|policy| Behaviour::direct(policy, 50e-6, 400_000.0)),
        "direct-run1"
    );
    assert_eq!(
        regime(&|policy| Behaviour::direct(policy, 2e-3, 400_000.0)),
        "direct-run1-slow"
    );
}

#[test]
fn a_regime_that_returns_gets_its_policy_at_once_and_confirms_it_within_10_s() {
    for seed in 0..9 {
        let mut world = World::new(Config::default(), seed);
        world.run(10.0, workers_help);
        let learned = world.incumbent();
        world.run(10.0, slow_disk);
        assert!(learned.hands_over() && !world.incumbent().hands_over());

        world.run(0.3, workers_help);
        assert_eq!(world.incumbent(), learned, "seed {seed}");
        world.applied.clear();
        world.run(9.7, workers_help);
        assert!(
            world
                .applied
                .iter()
                .any(|(_, policy)| *policy == Policy::INLINE),
            "seed {seed}"
        );
    }
}

#[test]
fn tuners_too_short_lived_for_a_trial_finish_one_together() {
    let memory = Memory::default();
    for seed in 0..100 {
        World::sharing(Config::default(), memory.clone(), seed).run(0.04, workers_help);
    }
    let entries = memory.entries(Direction::Read);
    assert!(
        entries[0].policy.hands_over() && entries[0].evidence.is_some(),
        "{entries:#?}"
    );
}

#[test]
fn a_profile_applied_as_saved_follows_the_regime_and_tries_nothing() {
    let mut learner = World::new(Config::default(), 0);
    learner.run(6.0, workers_help);
    learner.run(4.0, slow_disk);
    let entries = learner.tuner.entries(Direction::Read);
    let saved = [entries[0].policy, entries[1].policy];
    let profile = Profile::new(Default::default(), entries);

    let mut config = Config::default();
    (config.start, config.explore) = (saved[0], false);
    let mut world = World::sharing(config, Memory::from_profile(&profile, Direction::Read), 1);
    world.run(20.0, workers_help);
    world.run(20.0, slow_disk);
    assert_eq!(
        world
            .applied
            .iter()
            .map(|(_, policy)| *policy)
            .collect::<Vec<_>>(),
        saved
    );
}

#[test]
fn long_cached_reads_are_balanced_at_once_where_the_stream_can_and_a_core_is_free() {
    let early = |can_balance: bool, spare_cores: f64| {
        let mut world = World::new(Config::default(), 0);
        if can_balance {
            world.amend = |seen| seen.can_balance = true;
        }
        world.run(0.01, |policy| Behaviour {
            spare_cores,
            ..workers_help(policy)
        });
        world.incumbent()
    };
    assert!(early(true, 1.0).async_balanced && early(true, 1.0).hands_over());
    assert!(!early(false, 1.0).hands_over() && !early(true, 0.0).hands_over());
}

#[test]
fn an_entry_tells_what_was_tried_and_what_was_pinned() {
    let mut world = World::new(Config::default(), 0);
    world.run(3.0, slow_disk);
    world.tuner.pin(Key::Ramp, "fixed").unwrap();
    let entry = world.tuner.entries(Direction::Read)[0];
    let tried = entry.tried.unwrap();
    assert!(
        tried.contains(Key::Depth) && !tried.contains(Key::Combine) && !tried.contains(Key::Ramp)
    );
    assert_eq!(entry.pinned.to_string(), "ramp");
    assert!(entry.bytes > 1 << 30, "{entry:?}");
    assert!((800_000..1_300_000).contains(&entry.latency_ns.unwrap()));
}

#[test]
fn an_imported_policy_applies_at_once_unless_a_proven_one_beats_it() {
    let mut learner = World::new(Config::default(), 0);
    learner.run(6.0, workers_help);
    let mut profile = Profile::new(Default::default(), learner.tuner.entries(Direction::Read));
    let (learned, memory) = (profile.entries[0].policy, Memory::default());
    memory.import(&profile, Direction::Read);
    assert_eq!(memory.entries(Direction::Read)[0].evidence, None);
    let mut world = World::sharing(Config::default(), memory.clone(), 1);
    world.run(0.01, workers_help);
    assert_eq!(world.incumbent(), learned);

    world.run(6.0, workers_help);
    profile.entries[0].policy = Policy::INLINE;
    profile.entries[0].policy.depth = 3;
    memory.import(&profile, Direction::Read);
    world.run(6.0, workers_help);
    assert!(world.applied.iter().any(|(_, policy)| policy.depth == 3));
    let changes = world.tuner.status().changes;
    assert!(changes.iter().all(|change| change.to.depth != 3));
}
