//! What the hand-offs between threads are made of. `tests/interleavings` compiles the same files
//! with a scheduler's versions of these.

pub(crate) use std::{
    sync::{Condvar, Mutex, atomic, mpsc},
    thread,
    time::Instant,
};
