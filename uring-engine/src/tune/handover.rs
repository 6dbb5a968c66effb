//! Which buffered I/Os go to a kernel worker.

use ringtune_model::Policy;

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
