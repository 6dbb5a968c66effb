//! The proposals that change what workers are given.

use ringtune_model::{Policy, Ramp};

use super::{BATCH_BYTES, Facts, LONG_COMBINE, Move, Proposal, SHARE_STEP};

/// A worker is kept fed by about this much in flight.
const FEED_BYTES: f64 = 2048.0 * 1024.0;

impl Facts<'_> {
    pub(super) fn no_workers(&self) -> Proposal {
        let reason = format!(
            "{:.0}% of I/Os go to workers, which the kernel may not need",
            self.load.per_io(self.load.async_ios) * 100.0
        );
        Proposal {
            idea: Move::NoWorkers,
            policy: self.inline(),
            reason,
        }
    }

    /// Hands `share` of the I/Os to as many workers as there are free cores.
    fn to_workers(&self, mut policy: Policy, share: f64) -> Policy {
        let workers = self.spare_cores();
        let copy_ns = self.costs.copy_ns.map(|ns| ns.max(1.0));
        // A lone I/O gains only if its copy outlasts the dispatch. Behind others, the dispatch is hidden.
        let break_even = self
            .costs
            .dispatch_ns
            .zip(copy_ns)
            .map(|(dispatch, copy)| (dispatch / copy).ceil() as u32);
        policy.async_blocks = break_even
            .filter(|blocks| *blocks <= Policy::MAX_COMBINE)
            .map(|blocks| blocks.max(1));
        (policy.async_depth, policy.async_share) = (Some(2), share);
        policy.async_balanced = false;
        (policy.workers, policy.ramp) = (Some(workers), Ramp::Fixed);
        let depth = (FEED_BYTES / self.io_bytes(&policy))
            .clamp(8.0, 64.0)
            .max(workers.into());
        self.at_depth(policy, depth)
    }

    pub(super) fn hand_over(&self) -> Proposal {
        let reason = format!(
            "{}, so workers could copy while the consumer computes",
            self.copy_figures()
        );
        Proposal {
            idea: Move::HandOver,
            policy: self.to_workers(self.incumbent, 1.0),
            reason,
        }
    }

    /// Keeps the consumer and the workers equally busy, with I/Os of the size that `policy` allows.
    fn balanced(&self, idea: Move, policy: Policy) -> Proposal {
        if self.can_balance(&policy) {
            return self.by_feedback(idea, policy);
        }
        let blocks = self.blocks(&policy);
        let balance = |(copy, work): (f64, f64)| {
            let saved = (copy - self.costs.hand_over_ns.unwrap_or(0.0) / blocks).max(0.0);
            (work + copy) / (copy / f64::from(self.spare_cores()) + saved).max(1.0)
        };
        let share = self
            .costs
            .copy_ns
            .zip(self.costs.work_ns)
            .map_or(0.5, balance);
        // A worker that runs dry sleeps, and waking it costs as much as a short copy. So it gets more of those.
        let lean = f64::from(self.io_bytes(&policy) < BATCH_BYTES);
        let share = ((share / SHARE_STEP + lean).round() * SHARE_STEP).clamp(SHARE_STEP, 1.0);
        let reason = format!(
            "{}, so handing over {:.0}% should keep the consumer and the workers equally busy",
            self.copy_figures(),
            share * 100.0
        );
        Proposal {
            idea,
            policy: self.to_workers(policy, share),
            reason,
        }
    }

    /// Leaves the share to the stream, with depth enough for a worker to wake in time.
    fn by_feedback(&self, idea: Move, policy: Policy) -> Proposal {
        let mut policy = self.to_workers(policy, 1.0);
        policy.balance();
        (policy.async_blocks, policy.async_depth) = (None, Some(1));
        let read_ns = self
            .costs
            .copy_ns
            .map(|ns| ns.max(1.0) * self.blocks(&policy));
        let lead = self
            .costs
            .dispatch_ns
            .zip(read_ns)
            .map_or(0.0, |(dispatch, read)| dispatch / read);
        let depth = (4.0 * (lead + f64::from(self.spare_cores()))).min(128.0);
        let reason = format!(
            "{}, so workers could copy what they can finish in time, and the consumer the rest",
            self.copy_figures()
        );
        Proposal {
            idea,
            policy: self.at_depth(policy, depth.max(policy.depth.into())),
            reason,
        }
    }

    pub(super) fn split(&self) -> Proposal {
        self.balanced(Move::Split, self.incumbent)
    }

    /// Longer I/Os need fewer hand-overs.
    pub(super) fn split_long(&self) -> Proposal {
        let mut policy = self.incumbent;
        policy.combine = LONG_COMBINE;
        self.balanced(Move::SplitLong, policy)
    }

    pub(super) fn wait_in_workers(&self) -> Proposal {
        let mut policy = self.to_workers(self.incumbent, 1.0);
        policy.workers = None;
        let reason = format!(
            "{}, and each worker would start a read-ahead of its own",
            self.queue_figures()
        );
        Proposal {
            idea: Move::WaitInWorkers,
            policy,
            reason,
        }
    }

    pub(super) fn share(&self, idea: Move, share: f64) -> Proposal {
        let mut policy = self.incumbent;
        policy.async_share = share;
        Proposal {
            idea,
            policy,
            reason: self.queue_figures(),
        }
    }

    pub(super) fn workers(&self, idea: Move, workers: u32) -> Proposal {
        let mut policy = self.incumbent;
        policy.workers = Some(workers);
        let reason = format!(
            "{}, with {} cores to spare",
            self.queue_figures(),
            self.spare_cores()
        );
        Proposal {
            idea,
            policy,
            reason,
        }
    }
}
