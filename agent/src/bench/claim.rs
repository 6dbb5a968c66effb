//! Checks the gain that the tuner claims against one that is measured from outside.

use std::time::Duration;

use anyhow::Result;
use ringtune_model::{Gain, Policy};

use super::cell::Cell;
use super::rig::{Rig, Runner};
use super::samples::Claim;

/// Runs `policy` and the one that `gain` is against, each for `length` in a process of its own, and
/// with probes if the tuner had them.
pub fn check(
    rig: &Rig,
    cell: &Cell,
    (policy, gain): (Policy, Gain),
    probed: bool,
    length: Duration,
) -> Result<Claim> {
    let (policies, mut rates) = ([policy, gain.against], [0.0; 2]);
    let first = fastrand::usize(..2);
    for turn in [first, 1 - first] {
        let runner = match probed {
            true => Runner::Probed(policies[turn]),
            false => Runner::Fixed(policies[turn]),
        };
        rates[turn] = rig.run(runner, &[(cell, length)])?.rate();
    }
    Ok(Claim {
        claimed: gain.ratio,
        outside: rates[0] / rates[1],
    })
}
