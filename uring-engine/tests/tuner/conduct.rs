//! The tuner does no harm.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringtune_model::KeySet;
use uring_engine::tune::{Activity, Config, Memory, Observation, Tuner};
use uring_engine::{Key, Policy};

use crate::world::{Behaviour, GIB, World, slow_disk, workers_help};

fn flat(policy: &Policy) -> Behaviour {
    Behaviour::cached(policy, 16, 5.0 * GIB)
}

#[test]
fn between_equal_policies_at_most_one_trial_in_100_promotes() {
    let mut config = Config::default();
    config.predict = false;
    let (mut trials, mut promotions) = (0, 0);
    for seed in 0..200 {
        let mut world = World::new(config.clone(), seed);
        world.run(5.0, flat);
        let status = world.tuner.status();
        trials += status.trials;
        promotions += status
            .changes
            .iter()
            .filter(|change| change.reason.contains("pairs of slices"))
            .count() as u64;
    }
    println!("{promotions} promotions in {trials} trials");
    assert!(
        trials > 2000 && promotions * 100 <= trials,
        "{promotions} in {trials}"
    );
}

#[test]
fn under_a_steady_load_changes_stop_and_each_was_applied() {
    for seed in 0..9 {
        for load in [workers_help, slow_disk] {
            let mut world = World::new(Config::default(), seed);
            world.run(60.0, load);
            let changes = world.tuner.status().changes;
            assert!(
                changes.last().unwrap().at_ns < 20_000_000_000,
                "seed {seed}: {:#?}",
                Vec::from_iter(
                    changes
                        .iter()
                        .map(|change| format!("{} ns: {}", change.at_ns, change.reason))
                )
            );
            for change in changes {
                let in_force = world
                    .applied
                    .iter()
                    .rfind(|(at_ns, _)| *at_ns <= change.at_ns)
                    .unwrap();
                assert_eq!(in_force.1, change.to, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_load_that_always_wants_more_passes_no_limit() {
    let greedy = |policy: &Policy| {
        let mut load = Behaviour::cached(policy, u32::MAX, GIB);
        let workers = policy.workers.unwrap_or(1);
        load.bytes_per_second *=
            f64::from(policy.depth * policy.combine * workers).sqrt() * (1.0 + load.handed_share);
        Behaviour {
            spare_cores: 4096.0,
            ..load
        }
    };
    let mut world = World::new(Config::default(), 0);
    world.run(120.0, greedy);
    let in_flight = |policy: &Policy| policy.depth * policy.combine;
    assert_eq!(in_flight(&world.incumbent()), 4096);
    for (_, policy) in &world.applied {
        assert!(
            policy.validate().is_ok() && policy.depth <= 512 && in_flight(policy) <= 4096,
            "{policy}"
        );
    }
}

#[test]
fn where_everything_else_is_worse_exploring_costs_under_two_percent() {
    let start_is_best = |policy: &Policy| {
        Behaviour::cached(
            policy,
            16,
            if *policy == Policy::INLINE {
                GIB
            } else {
                GIB / 2.0
            },
        )
    };
    let mut config = Config::default();
    config.predict = false;
    let mut world = World::new(config, 0);
    assert!(world.run(5.0, start_is_best) > 0.98 * GIB);
    assert!(world.tuner.status().trials > 0);
}

#[test]
fn a_wrong_prediction_is_taken_back() {
    let deep_is_bad = |policy: &Policy| {
        let mut load = Behaviour::direct(policy, 20e-6, 100_000.0);
        load.bytes_per_second /= if policy.depth > 16 { 2.0 } else { 1.0 };
        load
    };
    let mut world = World::new(Config::default(), 0);
    world.run(1.0, deep_is_bad);
    let changes = world.tuner.status().changes;
    assert!(
        changes[0].to.depth > 16
            && changes
                .iter()
                .any(|change| change.reason.contains("not confirmed")),
        "{changes:#?}"
    );
    assert!(world.incumbent().depth <= 16);
}

#[test]
fn workers_that_stop_helping_are_dropped_and_taken_back_within_3_s_each() {
    // A fall of less than half, which the watch on the regime does not see.
    let workers_hurt = |policy: &Policy| {
        let mut load = workers_help(policy);
        load.bytes_per_second = 5.0 * GIB * (1.0 - 0.15 * load.handed_share);
        load
    };
    for seed in 0..9 {
        let mut world = World::new(Config::default(), seed);
        world.run(30.0, workers_help);
        assert!(world.incumbent().hands_over(), "seed {seed}");
        world.run(3.0, workers_hurt);
        assert!(!world.incumbent().hands_over(), "seed {seed}");
        world.run(3.0, workers_help);
        assert!(world.incumbent().hands_over(), "seed {seed}");
    }
}

#[test]
fn paced_or_idle_demand_gets_no_trial() {
    let paced = |policy: &Policy| Behaviour {
        demand: 0.1,
        ..workers_help(policy)
    };
    let mut world = World::new(Config::default(), 0);
    world.run(20.0, paced);
    assert_eq!(world.tuner.status().activity, Activity::Paced);
    world.run(20.0, |policy| Behaviour::cached(policy, 1, 0.0));
    assert_eq!(world.tuner.status().activity, Activity::Idle);
    assert_eq!(world.applied, [(0, Policy::INLINE)]);
}

#[test]
fn a_prediction_that_cannot_be_tried_is_given_up_within_10_s() {
    let mut world = World::new(Config::default(), 0);
    world.run(0.06, slow_disk);
    assert!(world.incumbent().depth > 16);
    world.run(10.2, |policy| Behaviour {
        demand: 0.1,
        ..slow_disk(policy)
    });
    assert_eq!(world.incumbent(), Policy::INLINE);
}

#[test]
fn on_a_tie_workers_are_let_go_unless_the_start_must_be_beaten() {
    let mut config = Config::default();
    config.start = Policy::ASYNC;
    let mut world = World::new(config.clone(), 0);
    world.run(120.0, flat);
    assert!(!world.incumbent().hands_over());

    config.predict = false;
    let mut world = World::new(config, 0);
    world.run(120.0, flat);
    assert_eq!(world.incumbent(), Policy::ASYNC);
}

#[test]
fn a_pinned_key_stays_and_a_frozen_tuner_moves_nothing() {
    let mut world = World::new(Config::default(), 0);
    world.tuner.pin(Key::Depth, "24").unwrap();
    world.run(5.0, slow_disk);
    assert!(world.applied.iter().all(|(_, policy)| policy.depth == 24));

    world.tuner.release(Key::Depth);
    world.tuner.freeze(true);
    world.applied.clear();
    world.run(5.0, slow_disk);
    assert_eq!(world.applied.len(), 1);

    world.tuner.freeze(false);
    world.run(20.0, slow_disk);
    assert!(world.incumbent().depth > 24);
}

#[test]
fn a_new_frozen_tuner_on_a_busy_host_gets_a_held_policy_unless_that_needs_workers() {
    let workers_hurt = |policy: &Policy| {
        let speed = if policy.eligible(4, 16) { 1.0 } else { 3.0 };
        Behaviour::cached(policy, 4, speed * GIB)
    };
    let loads: [&dyn Fn(&Policy) -> Behaviour; 2] = [&workers_hurt, &workers_help];
    for (load, start) in loads.into_iter().zip([Policy::ASYNC, Policy::INLINE]) {
        let memory = Memory::default();
        let world = || World::sharing(Config::new(start, KeySet::all()), memory.clone(), 0);
        let (mut old, mut new) = (world(), world());
        old.run(10.0, load);
        let learned = old.incumbent();
        assert_ne!(learned.hands_over(), start.hands_over());

        new.tuner.freeze(true);
        new.run(2.0, |policy| Behaviour {
            spare_cores: 0.0,
            ..load(policy)
        });
        let expected = if learned.hands_over() { start } else { learned };
        assert_eq!(new.incumbent(), expected);
    }
}

fn any_observation() -> impl Strategy<Value = Observation> {
    let count = || prop_oneof![Just(0), Just(u64::MAX), 0..100_u64, 0..100_000_000_u64];
    let level = || proptest::option::of(prop_oneof![proptest::num::f64::ANY, 0.0..2.0]);
    (
        proptest::array::uniform14(count()),
        proptest::array::uniform5(level()),
        any::<u32>(),
    )
        .prop_map(|(n, x, consumers)| {
            let mut seen = Observation::default();
            [
                seen.elapsed_ns,
                seen.active_ns,
                seen.bytes,
                seen.ios,
                seen.io_blocks,
            ] = [n[0], n[1], n[2], n[3], n[4]];
            [
                seen.direct_ios,
                seen.async_ios,
                seen.full_ios,
                seen.in_flight_sum,
            ] = [n[5], n[6], n[7], n[8]];
            [
                seen.wait_ns,
                seen.submit_ns,
                seen.cpu_ns,
                seen.p99_ns,
                seen.device_bytes,
            ] = [n[9], n[10], n[11], n[12], n[13]].map(Some);
            [
                seen.demand,
                seen.spare_cores,
                seen.probed.dispatch_ns,
                seen.probed.inline_ns,
                seen.probed.device_ns,
            ] = x;
            (seen.waits, seen.host_ns, seen.can_balance) = (n[5], Some(n[6]), consumers % 2 == 0);
            seen.probed.most_depth = (consumers % 3 == 0).then_some(n[7] as u32);
            seen.consumers = consumers;
            seen
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nonsense_gives_no_panic_and_no_invalid_policy(observations in proptest::collection::vec((any_observation(), 1..30), 1..30)) {
        let mut tuner = Tuner::new(Config::default(), Memory::default());
        for (seen, repeats) in observations {
            for _ in 0..repeats {
                tuner.observe(&seen);
                prop_assert!(tuner.policy().validate().is_ok() && tuner.patience().as_millis() <= 250);
            }
        }
    }
}
