//! How much light probes may watch. It does no I/O and reads no clock.

/// Watching this many requests a second costs well under 1% of a core.
const RATE: u64 = 20_000;
/// So many may come at once after a quiet time.
const BURST: u64 = 100_000;
/// How long the probes rest when the budget is spent.
pub const REST_NS: u64 = 500_000_000;
/// Less than this is not worth another look.
const LEAST: u64 = 2_000;

/// A bucket of requests, which fills at [`RATE`].
pub struct Budget {
    left: u64,
    seen: u64,
    at_ns: u64,
}

impl Budget {
    pub fn new(now_ns: u64) -> Self {
        Self {
            left: BURST,
            seen: 0,
            at_ns: now_ns,
        }
    }

    /// Takes in the count of requests so far, and gives the count at which to ask again, unless the
    /// budget is spent. What was overspent is forgiven.
    pub fn allowance(&mut self, seen: u64, now_ns: u64) -> Option<u64> {
        let earned = (now_ns - self.at_ns) / (1_000_000_000 / RATE);
        self.left = (self.left + earned)
            .saturating_sub(seen - self.seen)
            .min(BURST);
        (self.seen, self.at_ns) = (seen, now_ns);
        (self.left >= LEAST).then_some(seen + self.left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute's requests that is watched.
    fn watched_share(rate: u64) -> f64 {
        let (mut budget, mut seen, mut now_ns) = (Budget::new(0), 0, 0);
        while now_ns < 60_000_000_000 {
            match budget.allowance(seen, now_ns) {
                Some(until) => {
                    (now_ns, seen) = (now_ns + (until - seen) * 1_000_000_000 / rate, until)
                }
                None => now_ns += REST_NS,
            }
        }
        seen as f64 / (rate * now_ns / 1_000_000_000) as f64
    }

    #[test]
    fn a_slow_target_is_watched_whole_and_a_fast_one_at_the_rate() {
        assert!(watched_share(RATE) > 0.999);
        assert!((0.04..0.045).contains(&watched_share(25 * RATE)));
    }
}
