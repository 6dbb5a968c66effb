//! The load that changes phase: who is ahead on it, and how soon the tuner recovers.

use std::time::Duration;

use anyhow::Result;
use ringtune_model::Policy;

use super::cell::Cell;
use super::rig::{Phase, Point, Rig, Runner};
use super::samples::{ChangingRound, Round};

/// How long `auto` gets in a phase that is new, and in one that it has seen.
const VISITS: [Duration; 2] = [Duration::from_millis(2300), Duration::from_millis(700)];
/// It has recovered once it holds this share of the best, over this many points of the timeline.
const RECOVERED: f64 = 0.9;
const HELD_POINTS: usize = 8;

/// One round. `phases` gives each cell with its best fixed policy.
pub fn round(
    rig: &Rig,
    phases: &[(&Cell, Policy)],
    fixed: Duration,
    probed: bool,
) -> Result<ChangingRound> {
    let visit = |length: Duration| phases.iter().map(move |(cell, _)| (*cell, length));
    let named = Policy::NAMED
        .iter()
        .map(|(name, policy)| (name.to_string(), Runner::Fixed(*policy)));
    let bests = phases
        .iter()
        .map(|(cell, best)| (format!("best of {}", cell.name), Runner::Fixed(*best)));
    let mut rivals: Vec<_> = named
        .chain(bests)
        .chain([("auto".into(), Runner::Auto { probed })])
        .collect();
    fastrand::shuffle(&mut rivals);

    let (mut rates, mut best_rates, mut auto) = (Round::new(), vec![0.0; phases.len()], None);
    for (name, runner) in rivals {
        let plan: Vec<_> = match runner {
            Runner::Auto { .. } => VISITS.into_iter().flat_map(visit).collect(),
            Runner::Fixed(_) | Runner::Probed(_) => visit(fixed).collect(),
        };
        let run = rig.run(runner, &plan)?;
        for (((cell, _), phase), best) in phases.iter().zip(&run.phases).zip(&mut best_rates) {
            if name.strip_prefix("best of ") == Some(cell.name) {
                *best = phase.rate();
            }
        }
        rates.insert(name, run.rate());
        if let Runner::Auto { .. } = runner {
            auto = Some(run);
        }
    }
    let recoveries = auto.iter().flat_map(|run| {
        run.phases
            .iter()
            .zip(best_rates.iter().cycle())
            .map(|(phase, best)| recovery_ns(phase, &run.timeline, *best))
    });
    Ok(ChangingRound {
        rates,
        recovery_ns: recoveries.collect(),
    })
}

fn recovery_ns(phase: &Phase, timeline: &[Point], best_rate: f64) -> Option<u64> {
    let span = phase.start_ns..phase.start_ns + (phase.seconds * 1e9) as u64;
    let points: Vec<_> = timeline
        .iter()
        .filter(|point| span.contains(&point.at_ns))
        .collect();
    let is_held = |points: &[&Point]| {
        let (first, last) = (points[0], points[points.len() - 1]);
        (last.bytes - first.bytes) as f64 * 1e9 / (last.at_ns - first.at_ns) as f64
            >= RECOVERED * best_rate
    };
    // The window must be fast from its start, or a slow beginning could hide in it.
    let recovered = points
        .windows(HELD_POINTS + 1)
        .find(|window| is_held(&window[..2]) && is_held(window))?;
    Some(recovered[0].at_ns - phase.start_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recovery_is_the_start_of_the_first_stretch_at_nine_tenths_of_the_best() {
        let point = |tick: u64| Point {
            at_ns: tick * 20_000_000,
            bytes: 10 * tick + 10 * tick.saturating_sub(30),
        };
        let timeline: Vec<_> = (0..60).map(point).collect();
        let phase = Phase {
            start_ns: 200_000_000,
            bytes: 0,
            seconds: 1.0,
        };
        assert_eq!(recovery_ns(&phase, &timeline, 1000.0), Some(400_000_000));
        assert_eq!(recovery_ns(&phase, &timeline, 1200.0), None);
    }
}
