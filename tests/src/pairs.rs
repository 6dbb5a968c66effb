//! Interleaved measurement, for benchmarks on a noisy machine.

use ringtune_model::Ratio;

/// The rounds that a benchmark takes: 9, or `RINGTUNE_PAIRS`.
pub fn rounds() -> usize {
    std::env::var("RINGTUNE_PAIRS")
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(9)
}

/// Whether the command line asks for the benchmark `name`, by naming it or by naming none.
pub fn wanted(name: &str) -> bool {
    let names: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    names.is_empty() || names.iter().any(|word| word == name)
}

/// What each rival measured in each round.
pub struct Rounds(Vec<Vec<f64>>);

/// Measures each of `rivals` once a round, by its index, in an order shuffled for each round.
pub fn interleave(rivals: usize, mut measure: impl FnMut(usize) -> f64) -> Rounds {
    let mut random = fastrand::Rng::with_seed(0);
    let mut order: Vec<_> = (0..rivals).collect();
    let mut results = vec![Vec::new(); rivals];
    for _ in 0..rounds() {
        random.shuffle(&mut order);
        order
            .iter()
            .for_each(|&rival| results[rival].push(measure(rival)));
    }
    Rounds(results)
}

impl Rounds {
    /// The median of one rival's figures.
    pub fn median(&self, rival: usize) -> f64 {
        Ratio::of(self.0[rival].iter().copied())
            .expect("a finite figure")
            .median
    }

    /// One rival's figure over another's, round by round.
    pub fn ratio(&self, rival: usize, baseline: usize) -> Ratio {
        self.paired(rival, baseline, |ours, theirs| ours / theirs)
    }

    /// One rival's figure less another's, round by round.
    pub fn difference(&self, rival: usize, baseline: usize) -> Ratio {
        self.paired(rival, baseline, |ours, theirs| ours - theirs)
    }

    fn paired(&self, rival: usize, baseline: usize, compare: fn(f64, f64) -> f64) -> Ratio {
        let pairs = self.0[rival].iter().zip(&self.0[baseline]);
        Ratio::of(pairs.map(|(ours, theirs)| compare(*ours, *theirs))).expect("a finite figure")
    }
}
