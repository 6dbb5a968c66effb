//! One stream, with a record of what it owes and of the limits that it must keep.

use std::{cell::RefCell, collections::VecDeque, rc::Rc, task::Poll};

use fastrand::Rng;

use crate::{
    Ahead, Block, BlockId, Engine, Error, File, Next, Policy, ReadStream, Source, StreamOptions,
};

/// Runs, repeats and jumps over some files, and now and then a block past the end.
struct Walk {
    random: Rng,
    files: Vec<File>,
    latest: BlockId,
    /// One in this many blocks is not the next along.
    run: u32,
    left: u32,
    /// What has been named and not delivered, with the values.
    owed: Rc<RefCell<VecDeque<(BlockId, u32)>>>,
}

impl Source for Walk {
    type Value = u32;

    fn next_block(&mut self, _: &Ahead) -> Next<u32> {
        if self.left == 0 {
            return Next::End;
        }
        if self.random.u8(..60) == 0 {
            return Next::Pause;
        }
        // A source may use the engine, as this does to learn a size.
        let file = &self.files[self.random.usize(..self.files.len())];
        let past_end = self.latest.number > file.blocks();
        self.latest = match (self.random.u32(..self.run), self.random.u8(..50)) {
            (1.., _) if !past_end => self.latest.plus(1),
            (_, 0) => file.block(u64::MAX),
            (_, 1..10) => self.latest,
            _ => file.block(self.random.u64(..file.blocks())),
        };
        self.left -= 1;
        self.owed.borrow_mut().push_back((self.latest, self.left));
        Next::Block(self.latest, self.left)
    }
}

pub(super) struct Consumer {
    stream: ReadStream<Walk>,
    owed: Rc<RefCell<VecDeque<(BlockId, u32)>>>,
    /// The highest pin limit since nothing was last ahead. Blocks that were taken on under an
    /// earlier policy must still be read.
    pin_limit: u32,
}

impl Consumer {
    pub(super) fn new(engine: &Engine, files: &[File], random: &mut Rng) -> Self {
        let owed = Rc::default();
        let walk = Walk {
            random: random.fork(),
            files: files.to_vec(),
            latest: files[0].block(0),
            run: [1, 3, 40][random.usize(..3)],
            left: random.u32(..300),
            owed: Rc::clone(&owed),
        };
        let options = StreamOptions::new().bulk(random.bool()).full(random.bool());
        Self {
            stream: engine.stream(walk, options),
            owed,
            pin_limit: 0,
        }
    }

    /// Does something with the stream. Returns what it delivered, with the block that was due.
    pub(super) fn act(
        &mut self,
        policy: &Policy,
        random: &mut Rng,
    ) -> Option<(BlockId, Result<Block, Error>)> {
        let before = self.stream.ahead();
        if self.owed.borrow().is_empty() {
            self.pin_limit = 0;
        }
        self.pin_limit = self.pin_limit.max((policy.depth + 1) * policy.combine);
        let mut polled = Poll::Pending;
        match random.u8(..100) {
            0 => {
                self.stream.reset();
                self.owed.borrow_mut().clear();
            }
            1 => self.stream.pause(),
            2..8 => self.stream.resume(),
            8..12 => self.stream.prefetch(),
            12..40 => polled = self.stream.poll_next(),
            _ => polled = Poll::Ready(self.stream.next_with_value()),
        }
        let after = self.stream.ahead();
        assert!(after.ios_in_flight <= policy.depth.max(before.ios_in_flight));
        assert!(after.distance <= self.pin_limit, "{after:?} under {policy}");

        let Poll::Ready(delivery) = polled else {
            return None;
        };
        let due = self.owed.borrow_mut().pop_front();
        assert_eq!(delivery.as_ref().map(|got| got.1), due.map(|due| due.1));
        if delivery.is_none() {
            assert!(self.stream.is_paused() || self.stream.source_mut().left == 0);
            self.stream.resume();
        }
        Some((due?.0, delivery?.0))
    }

    pub(super) fn is_done(&mut self) -> bool {
        self.stream.source_mut().left == 0 && self.owed.borrow().is_empty()
    }
}
