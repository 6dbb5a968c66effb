//! Seeded randomness that is a function of position, so it needs no memory and can start anywhere.

/// Scatters the bits of `value`, differently for each `seed`.
pub fn scatter(seed: u64, value: u64) -> u64 {
    let once = |word: u64| {
        let product = u128::from(word) * 0x9E37_79B9_7F4A_7C15;
        (product >> 64) as u64 ^ product as u64
    };
    once(once(once(seed ^ 0xA076_1D64_78BD_642F) ^ value))
}

/// The numbers below some count, in a seeded order.
#[derive(Clone, Debug)]
pub struct Shuffle {
    count: u64,
    mask: u64,
    shift: u32,
    keys: [u64; 3],
}

impl Shuffle {
    pub fn new(count: u64, seed: u64) -> Self {
        let bits = count.next_power_of_two().trailing_zeros();
        let keys = [0, 1, 2].map(|round| scatter(seed, round));
        Self {
            count,
            mask: (1 << bits) - 1,
            shift: bits / 2 + 1,
            keys,
        }
    }

    /// The number at `position`, which must be below the count.
    ///
    /// Each round can be undone, so together they permute the numbers under the mask. Going on
    /// from a result that is too large stays on one cycle, and takes under two tries on average.
    pub fn at(&self, position: u64) -> u64 {
        let mut number = position;
        loop {
            for key in self.keys {
                number = number.wrapping_mul(key | 1).wrapping_add(key >> 24) & self.mask;
                number ^= number >> self.shift;
            }
            if number < self.count {
                return number;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_comes_once() {
        for count in (0..70).chain([1023, 1024, 1025]) {
            let shuffle = Shuffle::new(count, count);
            let mut numbers: Vec<_> = (0..count).map(|position| shuffle.at(position)).collect();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..count), "{count}");
        }
    }

    #[test]
    fn neighbours_part_so_that_nothing_reads_ahead() {
        for seed in 0..20 {
            let shuffle = Shuffle::new(10_000, seed);
            let near = (1..10_000).filter(|&at| shuffle.at(at).abs_diff(shuffle.at(at - 1)) <= 16);
            assert!(near.count() < 100, "seed {seed}");
        }
    }
}
