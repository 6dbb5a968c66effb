//! Worlds made of the published size x depth x async tables.

use uring_engine::tune::Config;
use uring_engine::{Key, Policy};

use crate::world::{Behaviour, GIB, World};

const SIZES: [u32; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
const SEEDS: u64 = 9;

/// Blocks, depth, async, and GiB a second.
struct Table(Vec<(u32, u32, bool, f64)>);

impl Table {
    fn parse(text: &str) -> Self {
        let row = |line: &str| {
            let cells: Vec<f64> = line.split('\t').map(|cell| cell.parse().unwrap()).collect();
            (cells[0] as u32, cells[1] as u32, cells[2] > 0.0, cells[3])
        };
        Self(text.lines().skip(1).map(row).collect())
    }

    /// Past the table's last depth, each doubling costs 5%. A share gains nothing from the mixing.
    fn behaviour(&self, policy: &Policy, spare_cores: f64) -> Behaviour {
        let load = Behaviour::cached(policy, policy.combine, 0.0);
        let depth = load.in_flight.min(32);
        let speed = |handed| {
            self.0
                .iter()
                .find(|row| (row.0, row.1, row.2) == (load.blocks, depth, handed))
                .unwrap()
                .3
        };
        let seconds = load.handed_share / speed(true) + (1.0 - load.handed_share) / speed(false);
        let too_deep = 0.95_f64.powi((load.in_flight / depth).ilog2() as i32);
        Behaviour {
            bytes_per_second: GIB / seconds * too_deep,
            spare_cores,
            ..load
        }
    }

    fn best(&self, blocks: u32) -> f64 {
        self.0
            .iter()
            .filter(|row| row.0 == blocks)
            .map(|row| row.3 * GIB)
            .fold(0.0, f64::max)
    }
}

/// With `--nocapture`, this prints the figures of the manual.
fn reaches_the_best(name: &str, text: &str, spare_cores: f64) {
    let table = Table::parse(text);
    for blocks in SIZES {
        let mut config = Config::default();
        (config.start.depth, config.start.combine) = (1, blocks);
        config.movable = config.movable.without(Key::Combine);
        let share_of_best = |seed| {
            let mut world = World::new(config.clone(), seed);
            let load = |policy: &Policy| table.behaviour(policy, spare_cores);
            world.run(20.0, load);
            world.run(20.0, load) / table.best(blocks)
        };
        let worst = (0..SEEDS).map(share_of_best).fold(f64::MAX, f64::min);
        println!(
            "{name}, {blocks} blocks: {worst:.3} of the best, on the worst of {SEEDS} seeds (simulated)"
        );
        assert!(worst >= 0.95, "{name}, {blocks} blocks: {worst}");
    }
}

#[test]
fn from_inline_at_depth_1_it_reaches_the_best_of_the_manycore_table() {
    reaches_the_best(
        "manycore",
        include_str!("../../../tests/data/async-manycore.tsv"),
        15.0,
    );
}

#[test]
fn from_inline_at_depth_1_it_reaches_the_best_of_the_onecore_table() {
    reaches_the_best(
        "onecore",
        include_str!("../../../tests/data/async-onecore.tsv"),
        0.0,
    );
}
