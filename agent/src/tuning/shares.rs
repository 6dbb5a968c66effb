//! Shares one device's room among the things that are tuned on it. It reads no clock.

use std::collections::BTreeMap;

/// A claim that has not been renewed for this long has lapsed.
const CLAIM_LIFE_NS: u64 = 600_000_000;
/// A share that moves by less than this factor is left as it is, since a tuner logs each change.
const SLACK: f64 = 1.25;

/// Who uses a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claimant {
    /// All of PostgreSQL's scans.
    Scans,
    /// An embedder's streams, by its process.
    Streams(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// The mean number of its requests at the device, as the probes saw it.
    pub depth: f64,
    /// How many streams or scans it says that it has.
    pub readers: u32,
}

#[derive(Default)]
pub struct Shares {
    claims: BTreeMap<Claimant, (Claim, u64)>,
    each: Option<f64>,
}

impl Shares {
    pub fn claim(&mut self, claimant: Claimant, claim: Claim, now_ns: u64) {
        self.claims.insert(claimant, (claim, now_ns));
    }

    /// Divides `room` anew. A reader counts only as far as it uses its share, so what one leaves
    /// goes to the others, and readers that are made up take nothing.
    pub fn divide(&mut self, room: Option<f64>, now_ns: u64) {
        (self.claims).retain(|_, (_, at_ns)| now_ns.saturating_sub(*at_ns) < CLAIM_LIFE_NS);
        // One that is alone finds the knee by itself.
        self.each = room.filter(|_| self.claims.len() > 1).map(|room| {
            let old = self.each.unwrap_or(room);
            let weight = |(claim, _): &(Claim, u64)| (claim.depth / old).min(claim.readers.into());
            let new = (room / self.claims.values().map(weight).sum::<f64>().max(1.0)).max(1.0);
            match (1.0 / SLACK..SLACK).contains(&(new / old)) {
                true => old,
                false => new,
            }
        });
    }

    /// The depth of each reader, if the device has a known knee and several claimants.
    pub fn each(&self) -> Option<f64> {
        self.each
    }

    /// The mean depth of all the streams.
    pub fn depth_of_streams(&self) -> f64 {
        let streams = self.claims.range(Claimant::Streams(0)..);
        streams.map(|(_, (claim, _))| claim.depth).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share that a room of 48 comes to, for claimants given as (readers, the depth that they can use).
    fn settled(claimants: &[(u32, f64)]) -> Option<f64> {
        let mut shares = Shares::default();
        for _ in 0..10 {
            for (&(readers, most), pid) in claimants.iter().zip(0..) {
                let depth = (shares.each().unwrap_or(64.0) * f64::from(readers)).min(most);
                shares.claim(Claimant::Streams(pid), Claim { depth, readers }, 0);
            }
            shares.divide(Some(48.0), 0);
        }
        let each = shares.each();
        shares.divide(Some(48.0), CLAIM_LIFE_NS);
        assert_eq!(shares.each(), None);
        each
    }

    #[test]
    fn readers_get_equal_shares_of_what_the_others_leave() {
        assert_eq!(settled(&[(4, 999.0)]), None);
        assert_eq!(settled(&[(1, 999.0); 8]), Some(6.0));
        assert_eq!(settled(&[(1, 999.0), (3, 999.0)]), Some(12.0));
        assert_eq!(settled(&[(1, 999.0), (1000, 0.5)]), Some(48.0));
    }
}
