//! Ends the process in good order when memory runs out, where Rust would abort it.
#![expect(
    unsafe_code,
    reason = "an allocator, and mappings that are never touched"
)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::c_void;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, ptr, thread};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};
use signal_hook::low_level::exit;

use super::limits;

/// Room that is set aside at the start, and given back to tidy up in.
const RESERVE_BYTES: usize = 2 << 20;
/// How long the other threads wait for the one that tidies up, which may need a lock of theirs.
const TIDY_TIME: Duration = Duration::from_secs(20);

static RESERVE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// The system's allocator, which ends the process with an error in place of returning null.
pub struct Allocator;

// SAFETY: every call goes to `System` unchanged, and `granted` never unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.realloc(old, layout, bytes) })
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(old, layout) }
    }
}

/// Gets ready for memory to run out. Call it before any thread starts.
pub fn prepare() {
    // Each thread's own heap would take 64 MiB of a limited address space.
    #[cfg(target_env = "gnu")]
    if getrlimit(Resource::As).current.is_some() {
        // SAFETY: it takes no pointer, and no other thread is allocating.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    RESERVE.store(map(RESERVE_BYTES).unwrap_or_else(|| run_out()), SeqCst);
}

/// Whether the limits on memory leave room for `bytes` more.
pub fn has_room(bytes: usize) -> bool {
    // SAFETY: the mapping was just made, and nothing refers to it.
    map(bytes).is_some_and(|start| unsafe { munmap(start, bytes) }.is_ok())
}

/// While this lives, a file or folder of our own making is removed if memory runs out. No
/// destructor runs then.
#[derive(Debug)]
pub struct Unfinished(PathBuf);

impl Unfinished {
    pub fn new(path: &Path) -> Self {
        let (listed, own) = (path.to_owned(), path.to_owned());
        unfinished().push(listed);
        Self(own)
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        unfinished().retain(|path| *path != self.0);
    }
}

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn map(bytes: usize) -> Option<*mut c_void> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so no other mapping is replaced.
    unsafe { mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE) }.ok()
}

#[inline]
fn granted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() { run_out() } else { memory }
}

#[cold]
fn run_out() -> ! {
    static ENDING: AtomicBool = AtomicBool::new(false);
    thread_local!(static TIDYING: Cell<bool> = const { Cell::new(false) });
    if !ENDING.swap(true, SeqCst) {
        TIDYING.set(true);
        tidy();
    } else if !TIDYING.get() {
        thread::sleep(TIDY_TIME);
    }
    let mut line = Cursor::new([0; 256]);
    let _ = writeln!(line, "ringtune: {}", limits::Memory);
    let line = &line.get_ref()[..line.position() as usize];
    let _ = rustix::io::write(rustix::stdio::stderr(), line);
    exit(1)
}

fn tidy() {
    let reserve = RESERVE.swap(ptr::null_mut(), SeqCst);
    if !reserve.is_null() {
        // SAFETY: `prepare` mapped it, nothing refers to it, and the swap gives it to one caller.
        let _ = unsafe { munmap(reserve, RESERVE_BYTES) };
    }
    // This thread may hold the lock itself.
    for path in UNFINISHED.try_lock().iter().flat_map(|paths| paths.iter()) {
        // Other threads may still be adding files to a folder.
        let remove = || fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        let _ = (0..100).find(|_| remove().is_ok() || !path.exists());
    }
    ringtune_tui::Terminal::restore();
}
