//! Reads do not allocate.
#![expect(unsafe_code, reason = "counts in a global allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use uring_engine::{FileOptions, Policy, StreamOptions};

use crate::rig::{self, Data, METHODS, policy};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Queues grow to their working size and threads start at moments that no test can foresee. So this
/// asks for one stretch of thousands of reads without an allocation, among the first few.
#[test]
fn a_running_stream_allocates_nothing() {
    let data = Data::of_blocks(1024);
    let policies = [
        Policy::INLINE,
        Policy::ASYNC,
        policy(Policy::PG18, "complete=pool"),
    ];
    for method in METHODS {
        for (policy, bulk) in policies.into_iter().zip([false, true, true]) {
            let builder = rig::builder(method, policy).pool_bytes(2 << 20);
            let engine = builder.build().unwrap();
            let options = FileOptions::new().verify(|_, _| Ok(()));
            let file = engine.open_with(&data.path, options).unwrap();
            let runs = (0..).map(|step| file.block((step + step / 3 * 4) % 1024));
            let mut stream = engine.stream(runs, StreamOptions::new().bulk(bulk));
            let clean = (0..20).any(|_| {
                let (allocations, ios) = (ALLOCATIONS.get(), rig::counters(&engine).ios);
                assert_eq!(stream.by_ref().take(6000).flatten().count(), 6000);
                assert!(rig::counters(&engine).ios > ios + 1000);
                ALLOCATIONS.get() == allocations
            });
            assert!(clean, "{method} allocates under {policy}");
        }
    }
}
