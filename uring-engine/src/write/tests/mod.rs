//! Write streams and logs, on a simulated disk and on real files.

mod disk;
mod faults;
mod framed;
mod power_cut;
mod real;
mod reuse;

use std::path::Path;

use fastrand::Rng;

use super::{
    Builder, Commit, LogReader, Record, WriteStream,
    log::server::{Request, Server},
};
use crate::{Complete, Control, Error, FileOptions, Policy, io::fork::Origin};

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

fn read_log(path: &Path) -> Result<Vec<Record>, Error> {
    LogReader::open(path)?.collect()
}

/// One turn of a shared log's thread. `None` stands for a rewind.
fn serve(server: &mut Server, records: &[Option<Vec<u8>>]) -> Vec<Commit> {
    let ask = |record: &Option<Vec<u8>>| {
        let (commit, reply) = Commit::new(Origin::here());
        (
            commit,
            (
                record.clone().map_or(Request::Rewind, Request::Append),
                reply,
            ),
        )
    };
    let (commits, requests) = records.iter().map(ask).unzip();
    server.turn(requests);
    commits
}
