//! A histogram with four buckets per doubling, and its summary.

use serde::{Deserialize, Serialize};

/// Counts of values. Values below 8 have a bucket each; above, a bucket spans at most 25%.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Sparse", from = "Sparse")]
pub struct Histogram {
    buckets: Box<[u64; Self::BUCKETS]>,
    sum: u64,
    max: u64,
}

/// The summary of a [`Histogram`] that reports show.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Distribution {
    /// How many values were recorded.
    pub count: u64,
    /// Their exact mean.
    pub mean: f64,
    /// Their median, to the precision of a bucket.
    pub p50: u64,
    /// Their 99th percentile, to the precision of a bucket.
    pub p99: u64,
    /// The highest.
    pub max: u64,
}

impl Histogram {
    /// The number of buckets. The last takes every value from 1.75 x 2^40 (half an hour, in ns).
    pub const BUCKETS: usize = 160;

    /// The bucket that `value` falls in.
    #[inline]
    pub const fn index(value: u64) -> usize {
        if value < 4 {
            return value as usize;
        }
        let log = value.ilog2() as usize;
        let index = 4 * (log - 1) + ((value >> (log - 2)) & 3) as usize;
        if index < Self::BUCKETS {
            index
        } else {
            Self::BUCKETS - 1
        }
    }

    /// The lowest value of bucket `index`.
    pub const fn floor(index: usize) -> u64 {
        if index < 4 {
            index as u64
        } else {
            (4 + index as u64 % 4) << (index / 4 - 1)
        }
    }

    /// A histogram from counts by bucket, with the sum and the highest of the values.
    pub fn from_parts(counts: impl IntoIterator<Item = u64>, sum: u64, max: u64) -> Self {
        let mut histogram = Self {
            sum,
            max,
            ..Self::default()
        };
        histogram
            .buckets
            .iter_mut()
            .zip(counts)
            .for_each(|(bucket, count)| *bucket = count);
        histogram
    }

    /// Records one value.
    #[inline]
    pub fn record(&mut self, value: u64) {
        self.buckets[Self::index(value)] += 1;
        self.sum = self.sum.wrapping_add(value);
        self.max = self.max.max(value);
    }

    /// Adds the values of `other`.
    pub fn merge(&mut self, other: &Self) {
        for (bucket, count) in self.buckets.iter_mut().zip(other.buckets.iter()) {
            *bucket = bucket.saturating_add(*count);
        }
        self.sum = self.sum.wrapping_add(other.sum);
        self.max = self.max.max(other.max);
    }

    /// The values recorded since `earlier`. Their maximum is known only to its bucket.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let pairs = self.buckets.iter().zip(earlier.buckets.iter());
        let counts = pairs.map(|(now, then)| now.saturating_sub(*then));
        let mut fresh = Self::from_parts(counts, self.sum.wrapping_sub(earlier.sum), 0);
        fresh.max = match fresh.buckets.iter().rposition(|count| *count > 0) {
            Some(top) if top < Self::index(self.max) => Self::floor(top + 1) - 1,
            Some(_) => self.max,
            None => 0,
        };
        fresh
    }

    /// How many values were recorded.
    pub fn count(&self) -> u64 {
        self.buckets
            .iter()
            .fold(0, |total, count| total.saturating_add(*count))
    }

    /// The sum of the values.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The mean, unless nothing was recorded.
    pub fn mean(&self) -> Option<f64> {
        let count = self.count();
        (count > 0).then(|| self.sum as f64 / count as f64)
    }

    /// Quantile `q` (0 to 1). It is exact where the values are all alike or powers of two, and
    /// otherwise reads at most 20% low.
    pub fn quantile(&self, q: f64) -> Option<u64> {
        let rank = ((q * self.count() as f64).ceil() as u64).max(1);
        let mut seen = 0u64;
        let reached = |count: &u64| {
            seen = seen.saturating_add(*count);
            seen >= rank
        };
        let index = self.buckets.iter().position(reached)?;
        Some(self.least_mean(index))
    }

    /// What the sum and the maximum tell of the mean of a bucket that is not empty.
    fn least_mean(&self, index: usize) -> u64 {
        let (floor, count) = (Self::floor(index), u128::from(self.buckets[index]));
        let ceiling = |index| (Self::floor(index + 1) - 1).min(self.max);
        let left_if_others_are = |value: &dyn Fn(usize) -> u64| {
            let others = (0..Self::BUCKETS).filter(|other| *other != index);
            others.fold(u128::from(self.sum), |left, other| {
                left.saturating_sub(u128::from(self.buckets[other]) * u128::from(value(other)))
            })
        };
        // Sizes are mostly powers of two, with one odd size above them.
        let mean = match left_if_others_are(&Self::floor) == count * u128::from(self.max) {
            true => self.max,
            false => (left_if_others_are(&ceiling) / count) as u64,
        };
        mean.min(ceiling(index)).max(floor)
    }

    /// Adds the values of `other`, each `factor` times.
    pub(crate) fn merge_scaled(&mut self, other: &Self, factor: f64) {
        let scaled = |count: &u64| (*count as f64 * factor).round() as u64;
        let mut more = Self::from_parts(other.buckets.iter().map(scaled), 0, other.max);
        more.sum = (other.mean().unwrap_or(0.0) * more.count() as f64).round() as u64;
        self.merge(&more);
    }

    /// The lowest value and the count of each bucket that is not empty, in ascending order.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        let filled = self
            .buckets
            .iter()
            .enumerate()
            .filter(|(_, count)| **count > 0);
        filled.map(|(index, count)| (Self::floor(index), *count))
    }

    /// The summary, unless nothing was recorded.
    pub fn distribution(&self) -> Option<Distribution> {
        Some(Distribution {
            count: self.count(),
            mean: self.mean()?,
            p50: self.quantile(0.5)?,
            p99: self.quantile(0.99)?,
            max: self.max,
        })
    }
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            buckets: Box::new([0; Self::BUCKETS]),
            sum: 0,
            max: 0,
        }
    }
}

/// How a histogram is saved: its [`Distribution`], then what is needed to rebuild it.
#[derive(Serialize, Deserialize)]
struct Sparse {
    #[serde(skip_deserializing)]
    count: u64,
    #[serde(skip_deserializing)]
    mean: Option<f64>,
    #[serde(skip_deserializing)]
    p50: Option<u64>,
    #[serde(skip_deserializing)]
    p99: Option<u64>,
    max: Option<u64>,
    sum: u64,
    buckets: Vec<(u64, u64)>,
}

impl From<Histogram> for Sparse {
    fn from(histogram: Histogram) -> Self {
        let summary = histogram.distribution();
        Self {
            count: histogram.count(),
            mean: summary.map(|summary| summary.mean),
            p50: summary.map(|summary| summary.p50),
            p99: summary.map(|summary| summary.p99),
            max: summary.map(|summary| summary.max),
            sum: histogram.sum,
            buckets: histogram.buckets().collect(),
        }
    }
}

impl From<Sparse> for Histogram {
    fn from(sparse: Sparse) -> Self {
        let mut histogram = Self::from_parts([], sparse.sum, sparse.max.unwrap_or(0));
        for (floor, count) in sparse.buckets {
            histogram.buckets[Self::index(floor)] = count;
        }
        histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl IntoIterator<Item = u64>) -> Histogram {
        let mut histogram = Histogram::default();
        values.into_iter().for_each(|value| histogram.record(value));
        histogram
    }

    #[test]
    fn buckets_tile_the_numbers() {
        for index in 1..Histogram::BUCKETS {
            assert_eq!(Histogram::index(Histogram::floor(index)), index);
            assert_eq!(Histogram::index(Histogram::floor(index) - 1), index - 1);
        }
        assert_eq!(Histogram::index(u64::MAX), Histogram::BUCKETS - 1);
    }

    #[test]
    fn a_summary_has_an_exact_mean_and_near_quantiles() {
        let summary = of(1..=1000).distribution().unwrap();
        assert_eq!(
            (summary.count, summary.mean, summary.max),
            (1000, 500.5, 1000)
        );
        assert_eq!((summary.p50, summary.p99), (448, 896));
        assert_eq!(Histogram::default().distribution(), None);
    }

    #[test]
    fn an_odd_size_is_not_rounded_down_to_its_bucket() {
        let odd = [15 << 10; 500];
        for others in [&[][..], &[4096; 300], &[100]] {
            let histogram = of(odd.iter().chain(others).copied());
            let median = histogram.quantile(0.5).unwrap();
            assert!(((15 << 10) - 1..=15 << 10).contains(&median), "{median}");
        }
        assert_eq!(
            of(odd.into_iter().chain([4096; 600])).quantile(0.5),
            Some(4096)
        );
    }

    #[test]
    fn an_interval_forgets_an_older_maximum() {
        let earlier = of([1 << 20]);
        let interval = of([1 << 20, 5, 6]).since(&earlier);
        assert_eq!(interval, of([5, 6]));
    }

    #[test]
    fn json_is_a_distribution_that_reads_back_whole() {
        let histogram = of([8192, 8192, 131_072]);
        let json = serde_json::to_value(&histogram).unwrap();
        assert_eq!((&json["count"], &json["p50"]), (&3.into(), &8192.into()));
        assert_eq!(
            serde_json::from_value::<Histogram>(json).unwrap(),
            histogram
        );
    }
}
