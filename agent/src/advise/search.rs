//! Finds the best settings and then measures them afresh, so that the luck which made them win
//! does not count towards their gain. It does no I/O and reads no clock.

use std::time::Duration;

use super::evidence::{Evidence, PRESENT, Timings};
use super::plan::Run;
use super::settings::{Change, Settings};

/// In screening, a change must be this much faster than none, and each larger value a little more.
const HANDICAP: f64 = 0.03;
const HANDICAP_STEP: f64 = 0.01;

#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    /// This statement cannot be run; the others may be.
    Statement(String),
    Budget,
    /// Nothing more can be run.
    Failed(String),
}

pub trait Runner {
    fn run(&mut self, query: usize, settings: Settings) -> Result<Run, Stop>;
    fn time_left(&self) -> Duration;
    fn progress(&mut self, _line: &str) {}
}

/// Settings that are measured as they are, and with the best of some other values.
pub struct Start {
    pub settings: Settings,
    /// For each setting in turn, its values, with the least first.
    pub values: Vec<Vec<Change>>,
}

/// Whatever stops a search, what it has measured stays here.
pub struct Search {
    pub evidence: Evidence,
    /// The settings that were run at least once, but for the present ones.
    pub tried: Vec<Settings>,
    /// The best that lost in screening, with its score.
    runner_up: Option<(Settings, f64)>,
    random: fastrand::Rng,
}

impl Search {
    pub fn new(queries: usize, present: Settings, random: fastrand::Rng) -> Self {
        Self {
            evidence: Evidence {
                rivals: vec![present],
                queries: vec![Timings::default(); queries],
            },
            tried: Vec::new(),
            runner_up: None,
            random,
        }
    }

    pub fn run(
        &mut self,
        runner: &mut impl Runner,
        starts: &[Start],
        pairs: usize,
    ) -> Result<(), Stop> {
        // Most of the time is kept for the rounds that count.
        let reserve = runner.time_left() / 3 * 2;
        for start in starts {
            let mut best = start.settings;
            self.enter(best);
            for values in &start.values {
                best = self.screen(runner, best, values, reserve)?;
                self.enter(best);
            }
        }
        // So that each query gets a verdict.
        if let (Some((settings, _)), [_]) = (self.runner_up, &self.evidence.rivals[..]) {
            self.enter(settings);
        }
        let count = self.evidence.rivals.len() - 1;
        if count == 0 {
            return Ok(());
        }
        runner.progress(&format!(
            "measuring the best {count} against the present settings, in {pairs} rounds"
        ));
        let mut last = self.evidence.rivals[PRESENT];
        for _ in 0..pairs {
            for query in 0..self.evidence.queries.len() {
                self.round(runner, query, &mut last)?;
            }
        }
        Ok(())
    }

    fn enter(&mut self, settings: Settings) {
        if self.has_queries() && !self.evidence.rivals.contains(&settings) {
            self.evidence.rivals.push(settings);
        }
    }

    fn has_queries(&self) -> bool {
        self.evidence.queries.iter().any(|query| query.measured)
    }

    /// Runs one query under every rival, in random order but with at most one reload of the server.
    fn round(
        &mut self,
        runner: &mut impl Runner,
        query: usize,
        last: &mut Settings,
    ) -> Result<(), Stop> {
        let mut order = Vec::from_iter(self.evidence.rivals.iter().copied().enumerate());
        self.random.shuffle(&mut order);
        order.sort_by_key(|(_, settings)| settings.io_workers != last.io_workers);
        let mut runs = vec![Run::default(); order.len()];
        for (rival, settings) in order {
            let Some(run) = self.measure(runner, query, settings)? else {
                return Ok(());
            };
            (runs[rival], *last) = (run, settings);
        }
        self.evidence.queries[query].rounds.push(runs);
        Ok(())
    }

    /// Runs `base` and each of its variants, drops the slower half, and repeats while more than
    /// `reserve` is left.
    fn screen(
        &mut self,
        runner: &mut impl Runner,
        base: Settings,
        values: &[Change],
        reserve: Duration,
    ) -> Result<Settings, Stop> {
        let variants = values.iter().map(|value| base.with(*value));
        let handicaps = (0..).map(|place| HANDICAP + HANDICAP_STEP * f64::from(place));
        let mut field: Vec<_> = (variants.filter(|variant| *variant != base).zip(handicaps))
            .chain([(base, 0.0)])
            .map(|(settings, handicap)| Entrant {
                settings,
                handicap,
                times: vec![Vec::new(); self.evidence.queries.len()],
            })
            .collect();
        let mut best = base;
        while field.len() > 1 && self.has_queries() {
            self.random.shuffle(&mut field);
            for entrant in &mut field {
                // A round that left the best out would mislead.
                if runner.time_left() < reserve {
                    return Ok(best);
                }
                for (query, times) in entrant.times.iter_mut().enumerate() {
                    let run = self.measure(runner, query, entrant.settings)?;
                    times.extend(run.map(|run| (run.time_ns as f64).ln()));
                }
            }
            let score = |entrant: &Entrant| entrant.score(&self.evidence.queries);
            field.sort_by(|one, other| score(one).total_cmp(&score(other)));
            best = field[0].settings;
            let second = (field[1].settings, score(&field[1]));
            if self.runner_up.is_none_or(|(_, score)| second.1 < score) && best == base {
                self.runner_up = Some(second);
            }
            field.truncate(field.len().div_ceil(2));
        }
        Ok(best)
    }

    fn measure(
        &mut self,
        runner: &mut impl Runner,
        query: usize,
        settings: Settings,
    ) -> Result<Option<Run>, Stop> {
        let timings = &mut self.evidence.queries[query];
        if !timings.measured {
            return Ok(None);
        }
        if settings != self.evidence.rivals[PRESENT] && !self.tried.contains(&settings) {
            runner.progress(&format!("trying {settings}"));
            self.tried.push(settings);
        }
        match runner.run(query, settings) {
            Err(Stop::Statement(error)) => {
                timings.measured = false;
                timings.error = Some(format!("{error} (under {settings})"));
                Ok(None)
            }
            run => run.map(Some),
        }
    }
}

struct Entrant {
    settings: Settings,
    handicap: f64,
    /// Logarithms, so that every query counts alike. They are kept by query, since one may drop out.
    times: Vec<Vec<f64>>,
}

impl Entrant {
    /// Less is better. Other work on the host only ever slows a run, so the fastest counts.
    fn score(&self, queries: &[Timings]) -> f64 {
        let kept = (self.times.iter().zip(queries)).filter(|(_, query)| query.measured);
        let fastest = kept.filter_map(|(times, _)| times.iter().copied().reduce(f64::min));
        let fastest: Vec<_> = fastest.collect();
        fastest.iter().sum::<f64>() / fastest.len().max(1) as f64 + self.handicap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: Settings = Settings {
        effective_io_concurrency: 16,
        io_combine_limit: Some(16),
        io_workers: Some(3),
        extension: false,
    };

    /// A server on virtual time, whose runs vary by a tenth either way.
    struct Simulated<F> {
        milliseconds: F,
        left: Duration,
        random: fastrand::Rng,
    }

    impl<F: FnMut(usize, Settings) -> Result<f64, Stop>> Runner for Simulated<F> {
        fn run(&mut self, query: usize, settings: Settings) -> Result<Run, Stop> {
            let exact = (self.milliseconds)(query, settings)?;
            let time_ns = (exact * 1e6 * (0.9 + self.random.f64() / 5.0)) as u64;
            self.left = self
                .left
                .checked_sub(Duration::from_nanos(time_ns))
                .ok_or(Stop::Budget)?;
            Ok(Run::taking(time_ns))
        }

        fn time_left(&self) -> Duration {
            self.left
        }
    }

    struct Outcome {
        evidence: Evidence,
        recommended: Option<Vec<Change>>,
        ending: Result<(), Stop>,
    }

    fn search(
        seed: u64,
        seconds: u64,
        milliseconds: impl FnMut(usize, Settings) -> Result<f64, Stop>,
    ) -> Outcome {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut search = Search::new(2, DEFAULT, random.fork());
        for query in &mut search.evidence.queries {
            query.measured = true;
        }
        let mut server = Simulated {
            milliseconds,
            left: Duration::from_secs(seconds),
            random,
        };
        let [hinted, more] =
            [Change::Extension, Change::Workers(32)].map(|change| DEFAULT.with(change));
        let starts = [hinted, more, DEFAULT].map(|settings| Start {
            settings,
            values: vec![
                [4, 64, 256].map(Change::Concurrency).into(),
                vec![Change::Combine(4)],
            ],
        });
        let ending = search.run(&mut server, &starts, 11);
        let evidence = search.evidence;
        let changes = |rival: usize| evidence.rivals[rival].changes_from(DEFAULT);
        Outcome {
            recommended: evidence.recommended().map(changes),
            evidence,
            ending,
        }
    }

    fn at_64(settings: Settings, there: f64, elsewhere: f64) -> Result<f64, Stop> {
        Ok(match settings.effective_io_concurrency {
            64 => there,
            _ => elsewhere,
        })
    }

    #[test]
    fn the_best_setting_is_found_and_its_gain_is_true() {
        let found = search(1, 300, |_, settings| at_64(settings, 50.0, 100.0));
        assert_eq!(found.recommended, Some(vec![Change::Concurrency(64)]));
        let best = found.evidence.recommended().unwrap();
        assert!((found.evidence.gain(best, PRESENT).unwrap().median - 2.0).abs() < 0.15);
    }

    #[test]
    fn changes_that_help_only_together_are_found_and_no_idle_one_rides_along() {
        let exact = (0..200).filter(|seed| {
            let found = search(*seed, 300, |_, settings| {
                let depth = settings.effective_io_concurrency;
                Ok(900.0 / f64::from(depth.min(settings.io_workers.unwrap())))
            });
            matches!(
                found.recommended.as_deref(),
                Some([Change::Workers(32), Change::Concurrency(64 | 256)])
            )
        });
        assert!(exact.count() >= 198);
    }

    #[test]
    fn of_two_equal_gains_the_one_without_a_reload_is_recommended() {
        let found = search(1, 300, |_, settings| {
            let is_deep = settings.extension || settings.io_workers == Some(32);
            Ok(if is_deep { 10.0 } else { 100.0 })
        });
        assert_eq!(found.recommended, Some(vec![Change::Extension]));
        assert_eq!(found.evidence.helpful().len(), 2);
    }

    #[test]
    fn noise_alone_is_hardly_ever_recommended() {
        let fooled = (0..500).filter_map(|seed| search(seed, 300, |_, _| Ok(100.0)).recommended);
        assert!(fooled.count() <= 5);
    }

    #[test]
    fn a_setting_that_harms_one_query_is_not_recommended() {
        let found = search(1, 300, |query, settings| {
            at_64(settings, [10.0, 150.0][query], 100.0)
        });
        let challenger = found.evidence.challenger().unwrap();
        assert_eq!(found.evidence.harmed_by(challenger), [2]);
        assert_eq!(found.recommended, None);
    }

    #[test]
    fn too_few_pairs_give_no_recommendation() {
        let found = search(1, 3, |_, settings| {
            Ok(if settings.extension { 100.0 } else { 200.0 })
        });
        assert_eq!((found.ending, found.recommended), (Err(Stop::Budget), None));
        assert!(found.evidence.gain(1, PRESENT).unwrap().low > 1.5);
    }

    #[test]
    fn a_query_that_fails_midway_spoils_no_other() {
        let mut runs = 0;
        let found = search(1, 300, |query, settings| {
            runs += 1;
            match query {
                0 if runs > 6 => Err(Stop::Statement("gone".into())),
                _ => at_64(settings, 50.0, 100.0),
            }
        });
        assert_eq!(found.ending, Ok(()));
        assert_eq!(found.recommended, Some(vec![Change::Concurrency(64)]));
        assert!(found.evidence.queries[0].error.is_some());
    }
}
