//! Reads do not allocate.
#![expect(unsafe_code, reason = "counts in a global allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use uring_engine::{FileOptions, Policy, StreamOptions};

use crate::rig::{self, Data, METHODS, policy};

thread_local! {
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.set(BYTES.get() + layout.size());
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

/// A queue may reach its working size late, and a thread start late. That takes a fixed amount,
/// which is less than one byte for each read.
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
            let builder =
                rig::builder(method, rig::policy(policy, "workers=2")).pool_bytes(2 << 20);
            let engine = builder.build().unwrap();
            let options = FileOptions::new().verify(|_, _| Ok(()));
            let file = engine.open_with(&data.path, options).unwrap();
            let runs = (0..).map(|step| file.block((step + step / 3 * 4) % 1024));
            let mut stream = engine.stream(runs, StreamOptions::new().bulk(bulk));
            let mut read = |count| {
                assert_eq!(stream.by_ref().take(count).flatten().count(), count);
                (BYTES.get(), rig::counters(&engine).ios)
            };
            let (before, after) = (read(6000), read(60_000));
            let (bytes, ios) = (after.0 - before.0, after.1 - before.1);
            assert!(ios > 15_000, "{ios} reads");
            assert!(
                bytes < ios as usize,
                "{method} took {bytes} bytes under {policy}"
            );
        }
    }
}
