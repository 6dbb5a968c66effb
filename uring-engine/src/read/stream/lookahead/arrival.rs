//! The front of the queue: seeing a block's read to its end, and giving the block up.

use std::{io, task::Poll};

use super::{Kind, Lookahead, Pinned, error_in};
use crate::{
    Error, Slot,
    read::engine::{Core, Failure, Status},
};

impl Lookahead {
    /// Takes the first block of the queue. Only with `wait` is the answer never pending.
    #[inline(always)]
    pub(in crate::read::stream) fn pop(
        &mut self,
        core: &mut Core,
        wait: bool,
    ) -> Poll<Option<Result<Pinned, Box<Error>>>> {
        let Some(mut entry) = self.queue.front().copied() else {
            return Poll::Ready(None);
        };
        let plain = entry.kind == Kind::Follows && !entry.deferred && !self.waited;
        if !plain || core.pins.status(entry.slot) != Status::Ready {
            let outcome = std::task::ready!(self.reach(core, wait));
            if let Err(error) = outcome {
                self.queue.pop_front();
                core.queue.meter.errors.add(1);
                return Poll::Ready(Some(Err(error)));
            }
            entry = self.queue[0];
        }
        self.queue.pop_front();
        core.queue.meter.blocks.add(1);
        core.queue.meter.bytes.add(entry.length.into());
        let bytes = core.pins.bytes(entry.slot, entry.length as usize);
        Poll::Ready(Some(Ok((entry.id, entry.slot, bytes))))
    }

    /// Sees the first entry's read to its end. After an error the entry has no pin.
    fn reach(&mut self, core: &mut Core, wait: bool) -> Poll<Result<(), Box<Error>>> {
        if self.queue[0].deferred || self.queue[0].with_worker > 0 {
            self.copy_front(core);
        }
        let entry = self.queue[0];
        if entry.kind == Kind::Refused {
            return Poll::Ready(self.refusals.pop_front().map(Box::new).map_or(Ok(()), Err));
        }
        let arrived = std::task::ready!(self.arrive(core, entry.slot, wait));
        if self
            .unreaped
            .pop_front_if(|slot| *slot == entry.slot)
            .is_some()
        {
            // An error awaits whoever waits next.
            let _ = core.reap(false);
            (self.unreaped).retain(|&slot| core.pins.status(slot) == Status::Reading);
        }
        let late = core.pins.status(entry.slot) == Status::Late;
        if late {
            core.pins.set_status(entry.slot, Status::Ready);
        }
        let waited = std::mem::take(&mut self.waited) || late;
        if entry.kind == Kind::Leads || waited {
            self.ios -= u32::from(entry.kind == Kind::Leads);
            core.queue.meter.waits.add(waited.into());
            self.distance.on_io(waited);
        }
        if arrived.is_ok() && core.pins.status(entry.slot) == Status::Ready {
            return Poll::Ready(Ok(()));
        }
        let failure = core.pins.failure(entry.slot);
        core.pins.unpin(entry.slot);
        let error = error_in(core, entry.id, |path, block| match failure {
            Some(Failure::Truncated) => Error::Truncated { path, block },
            Some(Failure::Verify(error)) => Error::Verify { path, block, error },
            Some(Failure::Io(errno)) => Error::Read {
                path,
                block,
                error: errno.into(),
            },
            None => Error::Read {
                path,
                block,
                error: arrived.err().unwrap_or_else(|| io::ErrorKind::Other.into()),
            },
        });
        Poll::Ready(Err(Box::new(error)))
    }

    /// Gets a slot's read over with. An error is the method's, not the read's.
    fn arrive(&mut self, core: &mut Core, slot: Slot, wait: bool) -> Poll<io::Result<()>> {
        self.end_poll(core);
        if core.pins.status(slot) != Status::Reading || core.look(slot)? {
            return Poll::Ready(Ok(()));
        }
        self.waited = true;
        if wait || !core.overlaps() {
            return Poll::Ready(core.wait(slot));
        }
        core.submit()?;
        if core.pins.status(slot) != Status::Reading {
            return Poll::Ready(Ok(()));
        }
        self.polling = true;
        core.queue.meter.begin_wait();
        Poll::Pending
    }
}
