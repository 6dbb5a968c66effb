//! Which buffered I/Os go to a kernel worker.

use ringtune_model::Policy;

/// Reads come from the page cache once this many in a row were over at once.
const CACHED_STREAK: u32 = 16;
/// The lead falls by one read in this many.
const LEAD_DECAY: u32 = 64;
const MOST_LEAD: u32 = 64;

/// Spreads `async_share` evenly over the eligible I/Os. An engine has one for all its streams, so
/// that streams of a single I/O get their share too.
#[derive(Debug, Default)]
pub(crate) struct Handover {
    /// The part of a hand-over that is due.
    owed: f64,
}

impl Handover {
    /// Decides for a buffered I/O of `blocks` that brings the I/Os in flight to `in_flight`.
    #[inline]
    pub(crate) fn decide(&mut self, policy: &Policy, blocks: u32, in_flight: u32) -> bool {
        if !policy.eligible(blocks, in_flight) {
            return false;
        }
        self.owed += policy.async_share;
        let due = self.owed >= 1.0;
        self.owed -= f64::from(due);
        due
    }
}

/// Who makes a read under `async_share=auto`, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// The consumer, at once, since it may need the device.
    Now,
    /// The consumer, when it needs the blocks, which are then fresh in its processor's cache.
    Later,
    Worker,
}

/// Shares the copying of cached reads between a consumer and its workers, by how they keep up.
#[derive(Debug, Default)]
pub(crate) struct Balance {
    /// Whether reads come from the page cache. If not, there is little copying to share.
    cached: bool,
    /// The reads that the consumer gets through while a worker wakes, as late ones have shown.
    lead: u32,
    turn: u32,
}

impl Balance {
    /// Places a read that has `ahead` others before it in its stream. The workers have `backlog`
    /// reads to finish, and the latest `instant` ones were over at once.
    pub(crate) fn place(&mut self, ahead: u32, backlog: u32, instant: u32) -> Place {
        self.cached |= instant >= CACHED_STREAK;
        self.turn = (self.turn + 1) % LEAD_DECAY;
        self.lead = self.lead.saturating_sub((self.turn == 0).into());
        // With the copying shared, the consumer passes up to two reads for each of a worker's.
        match (self.cached && ahead > 0, ahead > 2 * backlog + self.lead) {
            (false, _) => Place::Now,
            (true, false) => Place::Later,
            (true, true) => Place::Worker,
        }
    }

    /// The consumer has reached a cached read before its worker finished.
    pub(crate) fn on_late(&mut self, depth: u32) {
        self.lead = (self.lead + 1).min(depth / 2).min(MOST_LEAD);
    }

    /// A read has needed the device.
    pub(crate) fn on_device(&mut self) {
        self.cached = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_put_off_or_handed_over_while_reads_need_the_device() {
        let mut balance = Balance::default();
        assert_eq!(balance.place(15, 0, CACHED_STREAK - 1), Place::Now);
        assert_eq!(balance.place(15, 0, CACHED_STREAK), Place::Worker);
        assert_eq!(balance.place(15, 8, 0), Place::Later);
        balance.on_device();
        assert_eq!(balance.place(15, 0, 0), Place::Now);
    }

    #[test]
    fn late_workers_get_a_longer_lead_for_a_while() {
        let mut balance = Balance::default();
        (0..100).for_each(|_| balance.on_late(16));
        let places = Vec::from_iter((0..1000).map(|_| balance.place(4, 0, CACHED_STREAK)));
        assert_eq!((places[0], places[999]), (Place::Later, Place::Worker));
    }
}
