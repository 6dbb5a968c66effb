//! Requests that make no system call.

use shuttle::rand::{Rng, thread_rng};
use shuttle::sync::mpsc::Receiver;

pub(crate) use crate::inbox::Bell;

/// A request's token.
pub(crate) type Completion = u64;

pub(crate) struct Transfer {
    pub(crate) direct: bool,
}

#[expect(dead_code, reason = "the queue names every operation")]
pub(crate) enum Op {
    Read(Transfer),
    Write(Transfer),
    Sync {},
    Unlink {},
    Verify(Transfer),
}

pub(crate) struct Request {
    token: u64,
    op: Op,
    /// The call blocks until this gives something.
    gate: Option<Receiver<()>>,
}

impl Request {
    pub(crate) fn new(token: u64, gate: Option<Receiver<()>>) -> Self {
        let direct = thread_rng().gen_bool(0.25);
        let op = Op::Read(Transfer { direct });
        Self { token, op, gate }
    }

    pub(crate) fn op(&self) -> &Op {
        &self.op
    }

    pub(crate) fn run(self) -> Completion {
        match self.gate {
            Some(gate) => gate.recv().unwrap(),
            None => shuttle::thread::yield_now(),
        }
        self.token
    }
}
