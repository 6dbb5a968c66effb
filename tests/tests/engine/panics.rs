//! A pool or a source that panics.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;

use uring_engine::{
    Access, BlockId, Error, FileId, FileOptions, Memory, Policy, Pool, Slot, StreamOptions,
};

use crate::rig::{self, BLOCK, Data, METHODS, policy};

const SLOTS: usize = 256;

/// Uses each slot once. One of its calls panics, every time after the first few.
struct Fragile {
    memory: Memory,
    used: u32,
    call: &'static str,
    spared: u32,
}

impl Fragile {
    fn enter(&mut self, call: &'static str) {
        if call == self.call {
            let spared = self.spared.checked_sub(1);
            self.spared = spared.unwrap_or_else(|| panic::resume_unwind(Box::new(call)));
        }
    }
}

#[expect(unsafe_code, reason = "a pool vouches for its memory")]
// SAFETY: the memory is a fixed mapping that the pool never touches, and no slot is given out twice.
unsafe impl Pool for Fragile {
    fn block_size(&self) -> usize {
        BLOCK
    }

    fn memory(&self) -> NonNull<[u8]> {
        self.memory.bytes()
    }

    fn find(&mut self, _: BlockId, _: Access) -> Option<Slot> {
        self.enter("find");
        None
    }

    fn claim(&mut self, _: BlockId, count: usize, _: Access, slots: &mut Vec<Slot>) {
        self.enter("claim");
        slots.extend((self.used..).take(count).map(Slot));
        self.used += count as u32;
    }

    fn release(&mut self, _: Slot) {
        self.enter("release");
    }

    fn invalidate(&mut self, _: FileId, _: Range<u64>) {
        self.enter("invalidate");
    }
}

#[test]
fn a_panic_in_any_call_to_a_pool_or_a_source_passes_through() {
    let data = Data::of_blocks(100);
    let trial = |method, call, spared, keep_stream: bool| {
        let pool = Fragile {
            memory: Memory::new(SLOTS * BLOCK).unwrap(),
            used: 0,
            call,
            spared,
        };
        let policy = policy(Policy::ASYNC, "ramp=fixed depth=4 combine=4 complete=pool");
        let engine = rig::builder(method, policy).pool(pool).build().unwrap();
        // A block that fails is invalidated in the middle of its read's completion.
        let verifier = |number, _: &[u8]| (number % 5 != 1).then_some(()).ok_or("bad".into());
        let file = engine.open_with(&data.path, FileOptions::new().verify(verifier));
        let fails = Cell::new(call == "source");
        let source = file.unwrap().all_blocks().inspect(|block| {
            if block.number > spared.into() && fails.take() {
                panic::resume_unwind(Box::new(call));
            }
        });
        let mut stream = Some(engine.stream(source, StreamOptions::new()));
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| match keep_stream {
            true => stream.as_mut().unwrap().count(),
            false => stream.take().unwrap().count(),
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&call));
        if let Some(stream) = stream {
            let last = stream.last().unwrap();
            match call {
                "source" => assert_eq!(data.check(&last.unwrap()), 99),
                _ => assert!(matches!(last, Err(Error::PoolPanicked)), "{last:?}"),
            }
        }
    };
    rig::in_a_child(|| {
        for method in METHODS {
            for call in ["find", "claim", "release", "invalidate", "source"] {
                for spared in 0..8 {
                    trial(method, call, spared, false);
                    trial(method, call, spared, true);
                }
            }
        }
    });
}
