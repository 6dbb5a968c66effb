//! Finds the best settings and then measures them afresh, so that the luck which made them win
//! does not count towards their gain. It does no I/O and reads no clock.

use std::time::Duration;

use ringtune_model::Ratio;
use serde::Serialize;

use super::server::Settings;

/// Fewer than this give no 95% interval.
pub const FEWEST_PAIRS: usize = 6;
/// A smaller difference is not worth a change of configuration.
const MARGIN: f64 = 0.02;

/// One execution of one query.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub time_ns: u64,
    /// Blocks that were not in shared buffers.
    pub blocks_read: u64,
    pub device_bytes: Option<u64>,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    NoDifference,
}

impl Verdict {
    pub fn of(gain: &Ratio) -> Option<Self> {
        (gain.pairs >= FEWEST_PAIRS).then_some(match gain {
            Ratio { low, .. } if *low > 1.0 + MARGIN => Self::Faster,
            Ratio { high, .. } if *high < 1.0 - MARGIN => Self::Slower,
            _ => Self::NoDifference,
        })
    }
}

/// What is known of one query.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// Whether it takes part in the search.
    pub measured: bool,
    pub error: Option<String>,
    /// A run under the present settings and one under the challenger.
    pub pairs: Vec<[Run; 2]>,
}

impl Evidence {
    pub fn gain(&self) -> Option<Ratio> {
        Ratio::of(
            self.pairs
                .iter()
                .map(|[present, challenger]| present.time_ns as f64 / challenger.time_ns as f64),
        )
    }
}

/// Whatever stops a search, what it has measured stays here.
pub struct Search {
    pub queries: Vec<Evidence>,
    pub present: Settings,
    pub challenger: Option<Settings>,
    /// The candidates that were run at least once.
    pub tried: Vec<Settings>,
    random: fastrand::Rng,
}

impl Search {
    pub fn new(queries: usize, present: Settings, random: fastrand::Rng) -> Self {
        let queries = vec![Evidence::default(); queries];
        Self {
            queries,
            present,
            challenger: None,
            tried: Vec::new(),
            random,
        }
    }

    pub fn run(
        &mut self,
        runner: &mut impl Runner,
        candidates: Vec<Settings>,
        pairs: usize,
    ) -> Result<(), Stop> {
        let Some(challenger) = self.screen(runner, candidates)? else {
            return Ok(());
        };
        self.challenger = Some(challenger);
        runner.progress(&format!(
            "measuring {challenger} against the present settings, in {pairs} pairs"
        ));
        for _ in 0..pairs {
            for query in 0..self.queries.len() {
                let swapped = self.random.bool();
                let order = if swapped {
                    [challenger, self.present]
                } else {
                    [self.present, challenger]
                };
                let first = self.measure(runner, query, order[0])?;
                if let Some((first, second)) = first.zip(self.measure(runner, query, order[1])?) {
                    self.queries[query].pairs.push(if swapped {
                        [second, first]
                    } else {
                        [first, second]
                    });
                }
            }
        }
        Ok(())
    }

    /// Runs every candidate, drops the slower half, and repeats, within half of the time left.
    fn screen(
        &mut self,
        runner: &mut impl Runner,
        candidates: Vec<Settings>,
    ) -> Result<Option<Settings>, Stop> {
        let reserve = runner.time_left() / 2;
        // With each candidate go its times so far, summed as logarithms so that every query counts
        // alike. They are kept by query, since one may drop out.
        let mut field: Vec<_> = candidates
            .into_iter()
            .map(|settings| (settings, vec![0.0; self.queries.len()]))
            .collect();
        while field.len() > 1 && self.queries.iter().any(|query| query.measured) {
            runner.progress(&format!("screening {} settings", field.len()));
            self.random.shuffle(&mut field);
            let mut scored = 0;
            for (settings, times) in &mut field {
                if scored > 0 && runner.time_left() < reserve {
                    break;
                }
                for (query, time) in times.iter_mut().enumerate() {
                    if let Some(run) = self.measure(runner, query, *settings)? {
                        *time += (run.time_ns.max(1) as f64).ln();
                    }
                }
                if !self.tried.contains(settings) {
                    self.tried.push(*settings);
                }
                scored += 1;
            }
            field.truncate(scored);
            let total = |times: &[f64]| -> f64 {
                let kept = times
                    .iter()
                    .zip(&self.queries)
                    .filter(|(_, query)| query.measured);
                kept.map(|(time, _)| time).sum()
            };
            field.sort_by(|(_, one), (_, other)| total(one).total_cmp(&total(other)));
            // Stopping between rounds is better than a round that leaves the best out.
            let go_on = runner.time_left() > reserve + reserve / 3;
            field.truncate(if go_on { scored.div_ceil(2) } else { 1 });
        }
        let any = self.queries.iter().any(|query| query.measured);
        Ok(field.first().filter(|_| any).map(|(settings, _)| *settings))
    }

    fn measure(
        &mut self,
        runner: &mut impl Runner,
        query: usize,
        settings: Settings,
    ) -> Result<Option<Run>, Stop> {
        if !self.queries[query].measured {
            return Ok(None);
        }
        match runner.run(query, settings) {
            Err(Stop::Statement(error)) => {
                self.queries[query].measured = false;
                self.queries[query].error = Some(format!("{error} (under {settings})"));
                Ok(None)
            }
            run => run.map(Some),
        }
    }

    /// The gain over all the queries: their geometric mean, round by round.
    pub fn gain(&self) -> Option<Ratio> {
        let measured: Vec<_> = self.queries.iter().filter(|query| query.measured).collect();
        let rounds = measured.iter().map(|query| query.pairs.len()).min()?;
        Ratio::of((0..rounds).map(|round| {
            let gains = measured.iter().map(|query| {
                let [present, challenger] = query.pairs[round];
                (present.time_ns as f64 / challenger.time_ns as f64).ln()
            });
            (gains.sum::<f64>() / measured.len() as f64).exp()
        }))
    }

    /// The challenger, if it is faster overall and makes no query slower.
    pub fn recommended(&self) -> Option<Settings> {
        let verdict = |gain: Option<Ratio>| Verdict::of(&gain?);
        let harms = self
            .queries
            .iter()
            .any(|query| verdict(query.gain()) == Some(Verdict::Slower));
        self.challenger
            .filter(|_| verdict(self.gain()) == Some(Verdict::Faster) && !harms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server on virtual time, whose runs vary by a tenth either way.
    struct Simulated<F> {
        milliseconds: F,
        left: Duration,
        random: fastrand::Rng,
    }

    impl<F: FnMut(usize, u32) -> Result<f64, Stop>> Runner for Simulated<F> {
        fn run(&mut self, query: usize, settings: Settings) -> Result<Run, Stop> {
            let exact = (self.milliseconds)(query, settings.effective_io_concurrency)?;
            let time_ns = (exact * 1e6 * (0.9 + self.random.f64() / 5.0)) as u64;
            self.left = self
                .left
                .checked_sub(Duration::from_nanos(time_ns))
                .ok_or(Stop::Budget)?;
            Ok(Run {
                time_ns,
                blocks_read: 1000,
                device_bytes: None,
            })
        }

        fn time_left(&self) -> Duration {
            self.left
        }
    }

    fn with(effective_io_concurrency: u32) -> Settings {
        Settings {
            effective_io_concurrency,
            io_combine_limit: 16,
        }
    }

    fn search(
        seed: u64,
        seconds: u64,
        milliseconds: impl FnMut(usize, u32) -> Result<f64, Stop>,
    ) -> (Search, Result<(), Stop>) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut search = Search::new(2, with(16), random.fork());
        search
            .queries
            .iter_mut()
            .for_each(|query| query.measured = true);
        let mut server = Simulated {
            milliseconds,
            left: Duration::from_secs(seconds),
            random,
        };
        let ending = search.run(&mut server, [1, 2, 4, 8, 32, 64, 256].map(with).into(), 11);
        (search, ending)
    }

    #[test]
    fn the_best_setting_is_found_and_its_gain_is_true() {
        let (search, _) = search(1, 60, |_, depth| Ok(if depth == 64 { 50.0 } else { 100.0 }));
        assert_eq!(search.recommended(), Some(with(64)));
        assert!((search.gain().unwrap().median - 2.0).abs() < 0.15);
    }

    #[test]
    fn noise_alone_is_hardly_ever_recommended() {
        let fooled = (0..500).filter_map(|seed| search(seed, 60, |_, _| Ok(100.0)).0.recommended());
        assert!(fooled.count() <= 5);
    }

    #[test]
    fn a_setting_that_harms_one_query_is_not_recommended() {
        let (search, _) = search(1, 60, |query, depth| {
            Ok(if depth == 64 {
                [10.0, 150.0][query]
            } else {
                100.0
            })
        });
        assert_eq!(
            (search.challenger, search.recommended()),
            (Some(with(64)), None)
        );
    }

    #[test]
    fn too_few_pairs_give_no_recommendation() {
        let (search, ending) = search(1, 2, |_, depth| Ok(if depth == 16 { 200.0 } else { 100.0 }));
        assert_eq!((ending, search.recommended()), (Err(Stop::Budget), None));
        assert!(search.gain().unwrap().low > 1.5);
    }

    #[test]
    fn a_query_that_fails_midway_spoils_no_other() {
        let mut runs = 0;
        let (search, ending) = search(1, 60, |query, depth| {
            runs += 1;
            match (query, depth) {
                (0, _) if runs > 6 => Err(Stop::Statement("gone".into())),
                (_, 64) => Ok(50.0),
                _ => Ok(100.0),
            }
        });
        assert_eq!((ending, search.recommended()), (Ok(()), Some(with(64))));
        assert!(search.queries[0].error.is_some());
    }
}
