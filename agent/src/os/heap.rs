//! Keeps glibc from holding on to the memory of a busy hour for the rest of the month.

#![cfg_attr(
    target_env = "gnu",
    expect(unsafe_code, reason = "no safe wrappers for malloc's settings")
)]

/// Has every thread use one heap. Each would otherwise get its own, and leave a snapshot's worth of
/// free memory in it. Call it before any thread starts.
pub fn share() {
    // SAFETY: it takes no pointer, and no other thread is allocating.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim() {
    // SAFETY: it takes no pointer, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
