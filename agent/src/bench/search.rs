//! Finds each baseline's best settings for a cell, by runs that are not counted in the result.

use std::time::Duration;

use anyhow::Result;
use ringtune_model::{Policy, Ramp, Source};

use super::cell::{Cell, Pattern};
use super::rig::{Rig, Runner};

/// After a first run each, this many of the leaders run again, this many times.
const HEATS: [(usize, u32); 2] = [(6, 1), (3, 3)];

/// Any fixed policy. What the tuner ends on is a candidate too, so the search is never the weaker.
pub fn best(rig: &Rig, cell: &Cell, length: Duration) -> Result<Policy> {
    let mut candidates: Vec<_> = Policy::NAMED.iter().map(|(_, policy)| *policy).collect();
    candidates.push(
        rig.run(Runner::Auto { probed: false }, &[(cell, length * 16)])?
            .policy,
    );
    let mut fixed = Policy::INLINE;
    fixed.ramp = Ramp::Fixed;
    let cached = cell.source == Source::Cached;
    candidates.extend(grid(
        cell,
        fixed,
        if cached {
            &[1, 4, 16]
        } else {
            &[8, 32, 128, 512]
        },
    ));
    if cell.source != Source::Direct {
        let copying = cell.cores > 1 && (cached || cell.pattern == Pattern::Sequential);
        let splits: &[_] = if copying {
            &[(1.0, None), (1.0, Some(1)), (0.75, Some(1)), (0.5, Some(1))]
        } else {
            &[(1.0, None)]
        };
        for split in splits {
            let mut handing = Policy::ASYNC;
            ((handing.async_share, handing.workers), handing.ramp) = (*split, Ramp::Fixed);
            candidates.extend(grid(cell, handing, &[8, 32]));
        }
    }
    if cached && cell.cores > 1 {
        let mut balanced = Policy::ASYNC;
        balanced.balance();
        (balanced.workers, balanced.ramp) = (Some(1), Ramp::Fixed);
        candidates.extend(grid(cell, balanced, &[8, 32]));
    }
    race(candidates, |policy| engine(rig, cell, policy, length))
}

/// PostgreSQL 19's rule at any `depth` and `combine`, which an administrator can set.
pub fn pg19(rig: &Rig, cell: &Cell, length: Duration) -> Result<Policy> {
    race(
        grid(cell, Policy::PG19, &[1, 4, 16, 32, 64, 256]),
        |policy| engine(rig, cell, policy, length),
    )
}

/// fio at the engine's `best` settings, with hand-overs or without.
pub fn fio(rig: &Rig, cell: &Cell, best: Policy, length: Duration) -> Result<Policy> {
    if !best.hands_over() {
        return Ok(best);
    }
    let mut inline = Policy::INLINE;
    inline.depth = if cell.pattern == Pattern::Random(1) {
        16
    } else {
        2
    };
    // fio's workers would not keep to one core.
    if cell.cores == 1 || rig.fio(cell, inline, length * 2)? > rig.fio(cell, best, length * 2)? {
        return Ok(inline);
    }
    Ok(best)
}

fn engine(rig: &Rig, cell: &Cell, policy: Policy, length: Duration) -> Result<f64> {
    Ok(rig.run(Runner::Fixed(policy), &[(cell, length)])?.rate())
}

/// `base` at each of `depths`, and at several sizes if the cell has runs to combine.
fn grid(cell: &Cell, base: Policy, depths: &[u32]) -> Vec<Policy> {
    let sizes: &[u32] = if cell.pattern == Pattern::Sequential {
        &[16, 64, 128]
    } else {
        &[16]
    };
    let at = |(&depth, &combine): (&u32, &u32)| {
        let mut policy = base;
        (policy.depth, policy.combine) = (depth, combine);
        policy
    };
    depths
        .iter()
        .flat_map(|depth| sizes.iter().map(move |size| (depth, size)))
        .map(at)
        .collect()
}

/// The candidate with the best mean score, where only the leaders are measured often.
fn race(candidates: Vec<Policy>, mut score: impl FnMut(Policy) -> Result<f64>) -> Result<Policy> {
    let mut field: Vec<_> = candidates.into_iter().map(|policy| (policy, 0.0)).collect();
    for (runners, runs) in [(usize::MAX, 1)].into_iter().chain(HEATS) {
        field.truncate(runners);
        for _ in 0..runs {
            fastrand::shuffle(&mut field);
            for (policy, total) in &mut field {
                *total += score(*policy)?;
            }
        }
        field.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    }
    Ok(field[0].0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lucky_run_does_not_win_a_race() {
        let mut luck = Some(3.0);
        let score = |policy: Policy| {
            Ok(if policy == Policy::ASYNC {
                luck.take().unwrap_or(1.0)
            } else {
                2.0
            })
        };
        assert_eq!(
            race(vec![Policy::ASYNC, Policy::INLINE], score).unwrap(),
            Policy::INLINE
        );
    }
}
