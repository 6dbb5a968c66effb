//! Starts threads. Where the host has no room for one, the error names the limit.

use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use anyhow::{Result, anyhow, ensure};

use super::{limits, memory};

const STACK_BYTES: usize = 2 << 20;
/// A new thread maps a stack for signals too, and aborts the process if it cannot.
const SPARE_BYTES: usize = 1 << 20;

/// Starts a thread called `name`.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    start(name, |builder, begun| builder.spawn(after(begun, work)))
}

/// Starts a thread called `name`, which `scope` waits for.
pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    start(name, |builder, begun| {
        builder.spawn_scoped(scope, after(begun, work))
    })
}

/// Fails if memory is too short for a thread. Call it before another crate starts one.
pub fn ensure_room(name: &str) -> Result<()> {
    ensure!(
        memory::has_room(STACK_BYTES + SPARE_BYTES),
        "cannot start the thread `{name}`: {}",
        limits::Memory
    );
    Ok(())
}

/// It returns once the thread runs, so that the next one cannot take the room of its signal stack.
fn start<H>(
    name: &str,
    spawn: impl FnOnce(Builder, Sender<()>) -> std::io::Result<H>,
) -> Result<H> {
    ensure_room(name)?;
    let (begun, beginning) = mpsc::channel();
    let thread = spawn(
        Builder::new().name(name.into()).stack_size(STACK_BYTES),
        begun,
    );
    let _ = beginning.recv();
    thread.map_err(|_| anyhow!("cannot start the thread `{name}`: {}", limits::tasks()))
}

fn after<T>(begun: Sender<()>, work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    move || {
        drop(begun);
        work()
    }
}

/// Waits for a thread, and passes its panic on.
pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A panic in one thread, such as a client's, must not take the others with it.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
