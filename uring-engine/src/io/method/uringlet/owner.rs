//! Who owns the submission queue.

use crate::io::threading::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

const VACANT: u64 = 0;
/// Vacant, and a worker has been sent for.
const OFFERED: u64 = 1;
/// The owner is between calls, where nobody can take the queue from it.
const TAKEN: u64 = 2;
/// Any word from this one up is the number of the call that the owner is in.
const FIRST_CALL: u64 = 3;

/// One call by an owner. No two are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call(u64);

/// A value on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Apart<T>(pub(super) T);

#[derive(Default)]
pub(super) struct Owner {
    word: Apart<AtomicU64>,
    /// Set by each new owner, and cleared after each that goes. The word changes twice a call, so
    /// a submitter that kept reading it would slow the owner down.
    owned: Apart<AtomicBool>,
}

impl Owner {
    fn change(&self, from: u64, to: u64) -> bool {
        self.word
            .0
            .compare_exchange(from, to, SeqCst, SeqCst)
            .is_ok()
    }

    /// If not, the queue has an owner, or whoever took it away has yet to look for requests.
    pub(super) fn may_be_vacant(&self) -> bool {
        !self.owned.0.load(SeqCst)
    }

    /// Whether nobody owns the queue or has been sent for.
    pub(super) fn is_vacant(&self) -> bool {
        self.word.0.load(SeqCst) == VACANT
    }

    /// Whether a worker has been sent for, and none has come yet.
    pub(super) fn is_offered(&self) -> bool {
        self.word.0.load(SeqCst) == OFFERED
    }

    /// The call that the owner is in, if any.
    pub(super) fn call(&self) -> Option<Call> {
        Some(Call(self.word.0.load(SeqCst))).filter(|call| call.0 >= FIRST_CALL)
    }

    /// Returns whether it falls to the caller to send for a worker.
    pub(super) fn offer(&self) -> bool {
        self.is_vacant() && self.change(VACANT, OFFERED)
    }

    /// Returns whether the caller has become the owner.
    pub(super) fn take(&self) -> bool {
        let free = |word| (word < TAKEN).then_some(TAKEN);
        let taken = self.word.0.fetch_update(SeqCst, SeqCst, free).is_ok();
        if taken {
            self.owned.0.store(true, SeqCst);
        }
        taken
    }

    /// For the owner, between calls.
    pub(super) fn leave(&self) {
        self.word.0.store(VACANT, SeqCst);
        self.owned.0.store(false, SeqCst);
    }

    /// For the owner, as it starts on the queue's `number`-th request.
    pub(super) fn begin(&self, number: u64) -> Call {
        self.word.0.store(FIRST_CALL + number, SeqCst);
        Call(FIRST_CALL + number)
    }

    /// Returns whether the worker that made `call` is still the owner.
    pub(super) fn end(&self, call: Call) -> bool {
        self.change(call.0, TAKEN)
    }

    /// Takes the queue from an owner that is still in `call`, and returns whether it was.
    pub(super) fn revoke(&self, call: Call) -> bool {
        let revoked = self.change(call.0, VACANT);
        if revoked {
            self.owned.0.store(false, SeqCst);
        }
        revoked
    }
}
