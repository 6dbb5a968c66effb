//! How much of its input a run has read, which decides whether `--verify` can pass.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde::Serialize;

use super::input::Input;
use super::order::Order;
use super::plan::{Phase, Plan};
use super::verify::Verify;

/// How far one phase came. Every pass visits the same blocks, so the longest tells all.
#[derive(Debug)]
pub struct Reach {
    /// Whether every job came to the end of a pass, or to its `--limit`.
    pub finished: bool,
    /// The blocks, or rows of an index scan, that each job took in its first pass.
    pub taken: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Coverage {
    /// The input's blocks that were read, each counted once.
    pub blocks: u64,
    /// All of its blocks, as it stands after the run.
    pub input_blocks: u64,
    /// Whether the check saw all that it speaks for.
    pub complete: bool,
}

impl Coverage {
    /// `reaches` has an element for each phase that started.
    pub fn of(plan: &Plan, verify: Verify, reaches: &[Reach]) -> Self {
        let mut by_input = BTreeMap::<&[PathBuf], (&Input, Vec<_>)>::new();
        for (number, phase) in plan.phases.iter().enumerate() {
            let entry = by_input.entry(&phase.input.paths);
            let (_, started) = entry.or_insert((&phase.input, Vec::new()));
            started.extend(reaches.get(number).map(|reach| (phase, reach)));
        }
        let (mut blocks, mut planned, mut input_blocks) = (0, 0, 0);
        for (input, phases) in by_input.into_values() {
            blocks += distinct_blocks(&phases);
            planned += input.blocks();
            input_blocks += input.blocks() + input.blocks_added(plan.setup.block_bytes);
        }
        // A CRC is of the blocks that were asked for. A verdict on pages is of the whole files.
        let is_as_asked = verify == Verify::Crc32
            && input_blocks == planned
            && reaches.len() == plan.phases.len()
            && reaches.iter().all(|reach| reach.finished);
        Self {
            blocks,
            input_blocks,
            complete: blocks == input_blocks || is_as_asked,
        }
    }
}

/// Goes through the orders of phases that share an input again, as far as each job came.
fn distinct_blocks(phases: &[(&Phase, &Reach)]) -> u64 {
    let is_whole = |(phase, reach): &&(&Phase, &Reach)| reach.finished && phase.reads_everything();
    if let Some((phase, _)) = phases.iter().find(is_whole) {
        return phase.input.blocks();
    }
    let mut seen = HashMap::<u64, u64>::new();
    let mut see = |block: u64| *seen.entry(block / 64).or_default() |= 1 << (block % 64);
    for (
        Phase {
            order, load, input, ..
        },
        Reach { taken, .. },
    ) in phases
    {
        for (job, &count) in (0..).zip(taken) {
            let scans = order.scans(order.share(job, taken.len() as u64), load.scan_blocks);
            if let Order::Ranges(list) = order {
                let ranges = scans
                    .flatten()
                    .take(count as usize)
                    .map(|step| list.at(step));
                (ranges.flat_map(|range| input.blocks_of(range))).for_each(&mut see);
            } else if load.workload.is_index() {
                let rows = scans.flat_map(|scan| order.batches(scan).flatten());
                rows.take(count as usize).flatten().for_each(&mut see);
            } else {
                let blocks = scans.flat_map(|scan| order.runs(scan).flatten());
                blocks.take(count as usize).for_each(&mut see);
            }
        }
    }
    seen.values().map(|bits| u64::from(bits.count_ones())).sum()
}
