//! The gain that a tuner claims is the one that it has.

use uring_engine::tune::{Config, Gain, Memory};
use uring_engine::{Direction, Key, Policy};

use crate::world::{Behaviour, GIB, World, slow_disk, workers_help};

type Load = fn(&Policy) -> Behaviour;

fn gain(world: &World) -> Option<Gain> {
    world.tuner.status().gain
}

fn true_gain(world: &World, load: Load) -> f64 {
    load(&world.incumbent()).bytes_per_second / load(&Policy::INLINE).bytes_per_second
}

/// Workers gain 6%, which noise often hides or doubles.
fn workers_help_a_little(policy: &Policy) -> Behaviour {
    let mut load = workers_help(policy);
    load.bytes_per_second = 5.0 * GIB * (1.0 + 0.06 * load.handed_share);
    load
}

#[test]
fn nine_intervals_in_ten_at_least_hold_the_true_gain() {
    for load in [workers_help as Load, workers_help_a_little, slow_disk] {
        let (mut claims, mut held, mut error) = (0, 0, 0.0_f64);
        for seed in 0..100 {
            let mut world = World::new(Config::default(), seed);
            world.run(5.0, load);
            let (Some(gain), truth) = (gain(&world), true_gain(&world, load)) else {
                continue;
            };
            assert_eq!(gain.against, Policy::INLINE);
            claims += 1;
            held += u32::from((gain.low..=gain.high).contains(&truth));
            error = error.max((gain.ratio / truth - 1.0).abs());
        }
        println!("{held} of {claims} intervals hold it; the worst ratio is off by {error:.3}");
        assert!(claims >= 50 && held * 10 >= claims * 9 && error < 0.2);
    }
}

#[test]
fn a_ramp_that_starts_again_is_left_out() {
    // After each switch, the start takes 4 ms to fill its queue.
    let mut world = World::new(Config::default(), 0);
    let mut since_ns = 0;
    while world.clock_ns < 5_000_000_000 {
        if world.tuner.policy() != Policy::INLINE {
            since_ns = u64::MAX;
        } else {
            since_ns = since_ns.min(world.clock_ns);
        }
        let is_ramping = (since_ns..since_ns.saturating_add(4_000_000)).contains(&world.clock_ns);
        world.run(1e-9, |policy| {
            let mut load = slow_disk(policy);
            load.bytes_per_second /= if is_ramping { 4.0 } else { 1.0 };
            load
        });
    }
    let error = gain(&world).unwrap().ratio / true_gain(&world, slow_disk);
    assert!((0.9..1.1).contains(&error), "{error}");
}

#[test]
fn measuring_costs_a_short_job_and_a_long_one_about_one_percent() {
    for load in [workers_help as Load, slow_disk] {
        for seconds in [1.6, 60.0] {
            let mut world = World::new(Config::default(), 1);
            world.run(seconds, load);
            // The start also runs before the first change, and in trials, whose cost is counted too.
            let ends = world.applied.iter().skip(1).map(|(at_ns, _)| *at_ns);
            let spells = world.applied.iter().zip(ends).skip(1);
            let start_ns: u64 = spells
                .filter(|((at_ns, policy), _)| *policy == Policy::INLINE && *at_ns > 500_000_000)
                .map(|((at_ns, _), end_ns)| end_ns - at_ns)
                .sum();
            let lost = start_ns as f64 * (1.0 - true_gain(&world, load).recip()) / seconds / 1e9;
            println!("{seconds} s lose {lost:.4}");
            assert!(lost < 0.015, "{seconds} s lose {lost}");
        }
    }
}

#[test]
fn it_is_kept_fresh_and_follows_a_gain_that_shrinks() {
    let less = |policy: &Policy| {
        let mut load = workers_help(policy);
        load.bytes_per_second = 5.0 * GIB * (1.0 + 0.2 * load.handed_share);
        load
    };
    let mut world = World::new(Config::default(), 0);
    world.run(60.0, workers_help);
    assert!(gain(&world).unwrap().ratio > 1.5);
    world.run(90.0, less);
    let fresh = gain(&world).unwrap();
    assert!(
        fresh.ratio < 1.3 && fresh.age_ns < 6_000_000_000,
        "{fresh:?}"
    );
    assert_eq!(fresh.at_ns + fresh.age_ns, world.clock_ns);

    world.tuner.freeze(true);
    world.run(30.0, less);
    assert!(gain(&world).unwrap().age_ns >= 30_000_000_000);
}

#[test]
fn it_holds_for_one_policy_and_one_kind_of_load() {
    let mut world = World::new(Config::default(), 0);
    assert_eq!(gain(&world), None);
    let cached = 10.0 * world.run(10.0, workers_help);
    assert!(gain(&world).unwrap().share > 0.99);

    world.run(0.2, slow_disk);
    assert_eq!(gain(&world), None);
    let direct = 20.0 * world.run(20.0, slow_disk);
    let share = gain(&world).unwrap().share;
    assert!((share - direct / (direct + cached)).abs() < 0.03, "{share}");

    world.tuner.pin(Key::Depth, "24").unwrap();
    assert_eq!(gain(&world), None);
}

#[test]
fn short_lived_tuners_measure_it_together() {
    let (memory, mut config) = (Memory::default(), Config::default());
    config.predict = false;
    for seed in 0..60 {
        World::sharing(config.clone(), memory.clone(), seed).run(0.09, workers_help);
    }
    let gain = memory.gain(0).unwrap();
    assert!(gain.is_proven() && gain.ratio < 1.8, "{gain:?}");
}

#[test]
fn a_policy_that_only_ties_is_saved_with_no_evidence() {
    let mut config = Config::default();
    config.start = Policy::ASYNC;
    let mut world = World::new(config, 0);
    world.run(120.0, |policy| Behaviour::cached(policy, 16, 5.0 * GIB));
    assert!(!world.incumbent().hands_over() && !gain(&world).unwrap().is_proven());
    assert_eq!(world.tuner.entries(Direction::Read)[0].evidence, None);
}
