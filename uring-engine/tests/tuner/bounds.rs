//! Bounds on latency and processor time.

use std::time::Duration;

use uring_engine::Policy;
use uring_engine::tune::Config;

use crate::world::{Behaviour, GIB, World, slow_disk, workers_help};

fn settled(config: Config, load: impl Fn(&Policy) -> Behaviour) -> (World, Behaviour) {
    let mut world = World::new(config, 0);
    world.run(30.0, &load);
    let behaviour = load(&world.incumbent());
    (world, behaviour)
}

#[test]
fn depth_grows_up_to_a_latency_bound_and_never_past_it() {
    assert!(settled(Config::default(), slow_disk).1.latency_ns() > 2e6);
    let mut config = Config::default();
    config.max_p99 = Some(Duration::from_millis(2));
    let (world, _) = settled(config, slow_disk);
    assert_eq!(world.incumbent().depth, 64);
    assert!(
        world
            .tuner
            .status()
            .changes
            .iter()
            .all(|change| slow_disk(&change.to).latency_ns() <= 2e6)
    );
}

#[test]
fn a_start_that_is_past_the_bound_is_brought_within_it() {
    let mut config = Config::default();
    (config.start.depth, config.max_p99) = (512, Some(Duration::from_millis(2)));
    assert!(settled(config, slow_disk).1.latency_ns() <= 2e6);
}

#[test]
fn a_bound_on_processor_time_keeps_costly_workers_out() {
    let costly = |policy: &Policy| {
        let load = workers_help(policy);
        Behaviour {
            busy_cores: 1.0 + 3.0 * load.handed_share,
            ..load
        }
    };
    let seconds_per_gib = |load: Behaviour| load.busy_cores * GIB / load.bytes_per_second;
    assert!(seconds_per_gib(settled(Config::default(), costly).1) > 0.3);
    let mut config = Config::default();
    config.max_cpu_per_gib = Some(Duration::from_millis(300));
    assert!(seconds_per_gib(settled(config, costly).1) <= 0.3);
}
