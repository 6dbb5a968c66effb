//! The ways of doing I/O, behind one trait.

mod chunks;
mod guarded;
pub(crate) mod inbox;
mod io_wq;
mod parking;
mod refusal;
mod request;
mod ring;
mod sync;
mod uring;
mod uringlet;
mod worker;

use std::{fmt, io, os::fd::BorrowedFd, ptr::NonNull, str::FromStr};

use guarded::Guarded;
pub(crate) use inbox::Bell;
pub use io_wq::keep_worker_caps;
pub(crate) use refusal::memlock_advice;
pub(crate) use request::{Check, Completion, Op, Request, Transfer};
pub(crate) use worker::Workers;

use crate::Error;

/// How an engine does its I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MethodKind {
    /// An io_uring of the engine's own.
    #[default]
    IoUring,
    /// Blocking calls in the consumer's thread, with hints to the kernel for random reads.
    Sync,
    /// Blocking calls in a pool of threads, which also verify what they read.
    Worker,
    /// Blocking calls by one thread at a time; another takes over when it blocks.
    Uringlet,
    /// [`IoUring`](Self::IoUring) where the host allows it, else [`Worker`](Self::Worker).
    Auto,
}

impl MethodKind {
    /// Every method.
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [
        Self::IoUring,
        Self::Sync,
        Self::Worker,
        Self::Uringlet,
        Self::Auto,
    ];

    /// The method's name, as `--method` takes it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::IoUring => "io_uring",
            Self::Sync => "sync",
            Self::Worker => "worker",
            Self::Uringlet => "uringlet",
            Self::Auto => "auto",
        }
    }
}

impl fmt::Display for MethodKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for MethodKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| {
                let names = Self::ALL.map(Self::name).join(", ");
                Error::Invalid(format!("there is no method {name:?}; choose from {names}"))
            })
    }
}

/// Runs requests. Each one that is pushed completes exactly once, in any order.
///
/// Short results, `EINTR` and `EAGAIN` are reported as they come, for the caller to reissue.
/// Dropping a method does not wait for its requests.
pub(crate) trait Method {
    /// Queues a request. It need not start before the next `submit` or waiting `reap`.
    fn push(&mut self, request: Request);

    /// Starts the queued requests.
    fn submit(&mut self) -> io::Result<()>;

    /// Appends the completions that are ready.
    ///
    /// With `wait` it submits first and appends at least one, so a request must be outstanding.
    fn reap(&mut self, wait: bool, done: &mut Vec<Completion>) -> io::Result<()>;

    /// Rings `bell` from now on whenever there is something to reap.
    fn watch(&mut self, bell: &Bell) -> io::Result<()>;

    /// Whether requests finish without a waiting `reap`.
    fn overlaps(&self) -> bool {
        true
    }

    /// Whether a request would really be handed over if it asked for that.
    fn has_workers(&self) -> bool {
        true
    }

    /// Whether it has ever done I/O inline for want of a kernel worker.
    fn lacked_workers(&self) -> bool {
        false
    }

    /// Caps the threads that run requests. `None` is the method's own default.
    fn set_workers(&mut self, _cap: Option<u32>) {}

    /// Offers to let transfers name `fd` by `index`. Returns whether they may.
    fn register_file(&mut self, _index: u32, _fd: BorrowedFd<'_>) -> bool {
        false
    }

    /// Undoes a successful `register_file`.
    fn unregister_file(&mut self, _index: u32) {}

    /// Names the memory that transfers will use, once, so that its pages can be locked in it.
    ///
    /// Those pages must stay mapped at that address for as long as transfers are pushed.
    fn register_memory(&mut self, _memory: NonNull<[u8]>) -> io::Result<()> {
        Ok(())
    }
}

/// A method that is ready for use.
pub(crate) struct Opened {
    pub(crate) method: Box<dyn Method>,
    /// What `method` is; never `Auto`.
    pub(crate) kind: MethodKind,
    /// What the host refused, and what is done instead.
    pub(crate) notes: Vec<String>,
}

/// Sets up a method for the calling thread.
pub(crate) fn open(kind: MethodKind) -> Result<Opened, Error> {
    let mut notes = Vec::new();
    let method = match kind {
        MethodKind::IoUring => Guarded::boxed(uring::Uring::new(&mut notes)?),
        MethodKind::Sync => Guarded::boxed(sync::Blocking::default()),
        MethodKind::Worker => Guarded::boxed(Workers::new()),
        MethodKind::Uringlet => match uringlet::Uringlet::new() {
            Ok(method) => Guarded::boxed(method),
            Err(error) => {
                let cause = crate::no_thread("the uringlet method", error);
                return fall_back(MethodKind::Sync, &format!("the engine {cause}"));
            }
        },
        MethodKind::Auto => {
            return match open(MethodKind::IoUring) {
                Err(Error::Ring { cause, .. }) => fall_back(
                    MethodKind::Worker,
                    &format!("io_uring is unavailable: {cause}"),
                ),
                other => other,
            };
        }
    };
    Ok(Opened {
        method,
        kind,
        notes,
    })
}

fn fall_back(kind: MethodKind, cause: &str) -> Result<Opened, Error> {
    let mut opened = open(kind)?;
    (opened.notes).push(format!("using the {kind} method, since {cause}"));
    Ok(opened)
}
