//! The order of the measurements. Each round visits every cell, so drift falls on all alike.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::{Policy, Source};

use super::cell::{Cell, PHASES};
use super::report::Report;
use super::rig::{Rig, Runner};
use super::samples::{Round, Samples};
use super::{CHANGING, changing, claim, search};
use crate::output;

pub struct Measurement {
    rig: Rig,
    samples: Samples,
    /// What was not run, or not as intended, and why.
    notes: Vec<String>,
}

impl Measurement {
    pub fn new(rig: Rig, samples: Samples) -> Self {
        Self {
            rig,
            samples,
            notes: Vec::new(),
        }
    }

    pub fn report(&self) -> Report<'_> {
        Report::new(&self.samples, &self.notes)
    }

    /// Takes the samples that are missing from `pairs` rounds, and calls `save` after each step. It
    /// starts no step after `limit`.
    pub fn run(
        &mut self,
        cells: &[&'static Cell],
        with_changing: bool,
        pairs: usize,
        limit: Duration,
        save: impl Fn(&Report) -> Result<()>,
    ) -> Result<()> {
        let cells: Vec<_> = cells
            .iter()
            .copied()
            .filter(|cell| self.can_run(cell.name, cell))
            .collect();
        let phases: Vec<_> = PHASES.into_iter().filter_map(Cell::named).collect();
        let with_changing = with_changing && phases.iter().all(|cell| self.can_run(CHANGING, cell));
        // A step is a cell, or else the changing load.
        let mut steps = Vec::new();
        for round in 0..pairs {
            let taken = |cell: &Cell| {
                self.samples
                    .cells
                    .get(cell.name)
                    .map_or(0, |cell| cell.rounds.len())
            };
            steps.extend(
                cells
                    .iter()
                    .filter(|cell| taken(cell) <= round)
                    .map(|cell| (round, Some(*cell))),
            );
            steps.extend(
                (with_changing && self.samples.changing.len() <= round).then_some((round, None)),
            );
        }
        let started = Instant::now();
        for (step, (round, cell)) in steps.iter().enumerate() {
            if started.elapsed() > limit {
                let left = steps.len() - step;
                self.note(format!(
                    "stopped with {left} steps left; go on with --resume"
                ));
                break;
            }
            let (name, elapsed) = (
                cell.map_or(CHANGING, |cell| cell.name),
                started.elapsed().as_secs(),
            );
            output::note(&format!(
                "[{}:{:02}] step {} of {}: round {}, {name}",
                elapsed / 60,
                elapsed % 60,
                step + 1,
                steps.len(),
                round + 1
            ));
            if cell.is_none_or(|cell| cell.source == Source::Cached) {
                self.rig.warm()?;
            }
            cell.map(|cell| self.measure(cell))
                .unwrap_or_else(|| self.measure_changing(&phases))
                .with_context(|| format!("in {name}"))?;
            save(&self.report())?;
        }
        Ok(())
    }

    fn can_run(&mut self, name: &str, cell: &Cell) -> bool {
        self.rig
            .check(cell)
            .map_err(|why| self.note(format!("{name} was not run: {why}")))
            .is_ok()
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            output::note(&note);
            self.notes.push(note);
        }
    }

    fn fixed_length(&self) -> Duration {
        Duration::from_nanos(self.samples.method.fixed_ns)
    }

    /// A slow disk needs longer for as many turns of its queue.
    fn fixed_length_on(&self, cell: &Cell) -> Duration {
        self.fixed_length() * if cell.disk.is_some() { 2 } else { 1 }
    }

    /// The policy of a fixed rival, which is searched for the first time that it is needed.
    fn setting(&mut self, cell: &Cell, rival: &str) -> Result<Policy> {
        let known = self
            .samples
            .cells
            .get(cell.name)
            .and_then(|cell| cell.settings.get(rival).copied());
        if let Some(policy) = known.or(Policy::named(rival)) {
            return Ok(policy);
        }
        let length = self.fixed_length_on(cell) / 3;
        let policy = match rival {
            "best" => search::best(&self.rig, cell, length)?,
            "pg19-tuned" => search::pg19(&self.rig, cell, length)?,
            _ => self
                .setting(cell, "best")
                .and_then(|best| search::fio(&self.rig, cell, best, length))?,
        };
        self.samples
            .cells
            .entry(cell.name.into())
            .or_default()
            .settings
            .insert(rival.into(), policy);
        Ok(policy)
    }

    fn measure(&mut self, cell: &Cell) -> Result<()> {
        let mut rivals = Vec::new();
        for rival in self.samples.method.rivals.clone() {
            match rival.as_str() {
                "auto" | "unprobed" => rivals.push((
                    Runner::Auto {
                        probed: rival == "auto" && !self.samples.method.unprobed,
                    },
                    rival,
                )),
                "fio" if !self.rig.has_fio => {
                    self.note("fio was not run: it is not installed".into())
                }
                _ => rivals.push((Runner::Fixed(self.setting(cell, &rival)?), rival)),
            }
        }
        fastrand::shuffle(&mut rivals);
        let (mut round, mut claims) = (Round::new(), Vec::new());
        for (runner, rival) in rivals {
            let rate = match runner {
                Runner::Fixed(policy) if rival == "fio" => {
                    self.rig.fio(cell, policy, self.fixed_length_on(cell))?
                }
                Runner::Fixed(_) | Runner::Probed(_) => self
                    .rig
                    .run(runner, &[(cell, self.fixed_length_on(cell))])?
                    .rate(),
                Runner::Auto { probed } => {
                    let run = self.rig.run(
                        runner,
                        &[(cell, Duration::from_nanos(self.samples.method.auto_ns))],
                    )?;
                    if let Some(why) = run.unprobed.as_ref().filter(|_| probed) {
                        self.note(format!("auto ran unprobed: {why}"));
                    }
                    if let Some(gain) = run.tuner.gain.filter(|_| rival == "auto") {
                        let (claimed, length) = ((run.policy, gain), self.fixed_length_on(cell));
                        claims.push(claim::check(&self.rig, cell, claimed, probed, length)?);
                    }
                    run.rate()
                }
            };
            round.insert(rival, rate);
        }
        let samples = self.samples.cells.entry(cell.name.into()).or_default();
        samples.rounds.push(round);
        samples.claims.extend(claims);
        Ok(())
    }

    fn measure_changing(&mut self, cells: &[&Cell]) -> Result<()> {
        let phases = cells
            .iter()
            .map(|cell| Ok((*cell, self.setting(cell, "best")?)))
            .collect::<Result<Vec<_>>>()?;
        self.samples.changing.push(changing::round(
            &self.rig,
            &phases,
            self.fixed_length(),
            !self.samples.method.unprobed,
        )?);
        Ok(())
    }
}
