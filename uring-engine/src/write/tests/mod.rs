//! Write streams and logs, on a simulated disk and on real files.

mod disk;
mod faults;
mod power_cut;
mod real;
mod reuse;

use fastrand::Rng;

use super::{Builder, WriteStream};
use crate::{Complete, Control, FileOptions, Policy};

const BLOCK: usize = 512;

fn random_policy(random: &mut Rng) -> Policy {
    let mut policy = Policy::NAMED[random.usize(..Policy::NAMED.len())].1;
    (policy.depth, policy.combine) = (random.u32(1..10), random.u32(1..6));
    policy.complete = Complete::ALL[random.usize(..Complete::ALL.len())];
    policy
}

fn settings(control: &Control, pool_blocks: usize) -> Builder {
    let settings = WriteStream::builder().control(control).block_size(BLOCK);
    settings.pool_bytes(pool_blocks * BLOCK)
}

/// A verifier gives the completion pool something to do.
fn verified() -> FileOptions {
    FileOptions::new().verify(|_, _| Ok(()))
}
