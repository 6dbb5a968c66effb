//! The kernel hooks that the probes use, and the attaching of one program to each.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use aya::programs::{Program, ProgramError};
use aya::{Btf, Ebpf};
use ringtune_model::kernel::Missing;

use crate::error::{is_forbidden, reason};
use crate::switches::{Group, Link, Switches};
use crate::{Error, Target};

const FENTRY: &str = "io_wq_submit_work";
const CACHED_READ: &str = "mm_filemap_get_pages";
const SWITCH: &str = "sched_switch";
const BIO_QUEUE: &str = "block_bio_queue";

/// A program and the hook that it attaches to.
type Pair = (&'static str, &'static str);

/// Each entry lists the forms that kernels have had, newest first.
const COMPLETE: &[Pair] = &[
    ("rt_complete", "io_uring_complete"),
    ("rt_complete_old", "io_uring_complete"),
];
const SUBMIT: &[Pair] = &[
    ("rt_submit", "io_uring_submit_req"),
    ("rt_submit", "io_uring_submit_sqe"),
];

/// Hooks that stand or fall together, and the figure that is lost with them. Ends come before
/// beginnings, so that nothing is seen to begin and never to end.
const OPTIONAL: [(&str, &[Pair]); 6] = [
    (
        "errors of rejected requests",
        &[("rt_rejected", "io_uring_req_failed")],
    ),
    ("queue_full_ns", &[("rt_get_request", "block_getrq")]),
    ("cq_overflows", &[("rt_overflow", "io_uring_cqe_overflow")]),
    (
        "errors of cancelled chains",
        &[("rt_fail_link", "io_uring_fail_link")],
    ),
    (
        "block",
        &[
            ("rt_rq_complete", "block_rq_complete"),
            ("rt_rq_issue", "block_rq_issue"),
        ],
    ),
    (
        "target_bytes, and devices that take bios (dm, md, zram)",
        &[
            ("rt_bio_complete", "block_bio_complete"),
            ("rt_bio_queue", BIO_QUEUE),
        ],
    ),
];

/// Without fentry, these catch a worker's start in a write or an fsync. A host that does not have
/// the filesystem does not need them.
const FILESYSTEM_SIGNS: [Pair; 3] = [
    ("rt_ext4_write", "ext4_da_write_begin"),
    ("rt_ext4_sync", "ext4_sync_file_enter"),
    ("rt_iomap", "iomap_iter"),
];

/// How one hook fared.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hook {
    /// The tracepoint or kernel function.
    pub name: &'static str,
    /// Why it is not attached, if it is not.
    pub refusal: Option<String>,
}

/// The hooks that [`Options::without`](crate::Options::without) may name.
pub fn optional_hooks() -> impl Iterator<Item = &'static str> {
    let pairs = OPTIONAL
        .iter()
        .flat_map(|(_, pairs)| *pairs)
        .chain(&FILESYSTEM_SIGNS);
    pairs
        .map(|(_, hook)| *hook)
        .chain([FENTRY, CACHED_READ, SWITCH])
}

/// What attaching came to.
#[derive(Default)]
pub struct Attached {
    pub hooks: Vec<Hook>,
    pub missing: Vec<Missing>,
    pub dispatch_source: Option<&'static str>,
    pub switches: Switches,
}

pub struct Attacher<'a> {
    pub ebpf: &'a mut Ebpf,
    pub btf: &'a Btf,
    pub without: &'a [String],
    pub outcome: Attached,
}

impl Attacher<'_> {
    pub fn attach_all(mut self, target: &Target) -> Result<Attached, Error> {
        if matches!(target, Target::Process(_)) {
            self.require(&[("rt_fork", "sched_process_fork")])?;
        }
        self.require(&[("rt_exit", "sched_process_exit")])?;
        self.require(COMPLETE)?;
        self.require(&[("rt_hand_over", "io_uring_queue_async_work")])?;
        for (figure, pairs) in OPTIONAL {
            if let Err(reason) = pairs.iter().try_for_each(|pair| self.attach(&[*pair])) {
                self.outcome.missing.push(Missing {
                    figure: figure.to_owned(),
                    reason,
                });
            }
        }
        match self.attach_dispatch_source() {
            Ok(source) => self.outcome.dispatch_source = Some(source),
            Err(reason) => {
                self.outcome.missing.push(Missing {
                    figure: "dispatch_ns".to_owned(),
                    reason,
                });
            }
        }
        self.require(SUBMIT)?;
        Ok(self.outcome)
    }

    /// No tracepoint marks a worker's start. Without fentry it takes the first of three: any one
    /// or two of them would pass device time off as dispatch latency.
    fn attach_dispatch_source(&mut self) -> Result<&'static str, String> {
        // It also tells a worker's cache miss from a hit, so it is wanted with fentry too.
        let switch = self.attach(&[("rt_switch", SWITCH)]);
        let Err(no_fentry) = self.attach(&[("rt_work_begins", FENTRY)]) else {
            return Ok("fentry");
        };
        self.refusal(BIO_QUEUE)
            .map_or(Ok(()), Err)
            .and(switch)
            .and_then(|()| self.attach(&[("rt_cached_read", CACHED_READ)]))
            .map_err(|no_tracepoint| format!("{no_fentry}; {no_tracepoint}"))?;
        for sign in FILESYSTEM_SIGNS {
            // `hooks` keeps the reason.
            let _ = self.attach(&[sign]);
        }
        Ok("tracepoints")
    }

    fn refusal(&self, name: &str) -> Option<String> {
        match self.outcome.hooks.iter().find(|hook| hook.name == name) {
            Some(hook) => hook
                .refusal
                .as_ref()
                .map(|refusal| format!("{name}: {refusal}")),
            None => Some(format!("{name}: not attached")),
        }
    }

    fn require(&mut self, forms: &[Pair]) -> Result<(), Error> {
        let refused = |reason| Error::Refused {
            action: "attach a probe".to_owned(),
            reason,
        };
        self.attach(forms).map_err(refused)
    }

    /// Attaches the first of `forms` that the kernel takes.
    fn attach(&mut self, forms: &[Pair]) -> Result<(), String> {
        let mut hook = Hook {
            name: forms[0].1,
            refusal: Some("left out on request".to_owned()),
        };
        if !self.without.iter().any(|name| name == hook.name) {
            let mut refusals = Vec::new();
            let taken = forms.iter().find(|(program, name)| {
                self.attach_one(program, name)
                    .map_err(|why| refusals.push(why))
                    .is_ok()
            });
            refusals.dedup();
            hook.name = taken.map_or(hook.name, |(_, name)| name);
            hook.refusal = taken.is_none().then(|| refusals.join("; "));
        }
        let name = hook.name;
        self.outcome.hooks.push(hook);
        self.refusal(name).map_or(Ok(()), Err)
    }

    fn attach_one(&mut self, name: &'static str, hook: &str) -> Result<(), String> {
        let group = match hook {
            CACHED_READ | SWITCH => Group::Signs,
            _ if FILESYSTEM_SIGNS.contains(&(name, hook)) => Group::Signs,
            _ if ["rt_submit", "rt_rejected"].contains(&name) => Group::Beginnings,
            _ if hook.starts_with("io_") => Group::Ends,
            _ => Group::Always,
        };
        let outcome = match self.ebpf.program_mut(name) {
            Some(Program::BtfTracePoint(program)) => program
                .load(hook, self.btf)
                .and_then(|()| program.attach().map(Link::Tracepoint)),
            Some(Program::FEntry(program)) => program
                .load(hook, self.btf)
                .and_then(|()| program.attach().map(Link::Function)),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        let outcome = outcome.map(|link| self.outcome.switches.add(name, group, link));
        outcome.map_err(|error| match error {
            ProgramError::Btf(_) => "this kernel does not have it".to_owned(),
            error if is_forbidden(&error) => "this host does not allow it".to_owned(),
            error => reason(&error),
        })
    }
}

/// The descriptors of the programs that are loaded.
pub fn descriptors(ebpf: &Ebpf) -> Vec<RawFd> {
    let loaded = ebpf.programs().filter_map(|(_, program)| program.fd().ok());
    loaded.map(|fd| fd.as_fd().as_raw_fd()).collect()
}

/// How often the kernel skipped one of these programs because it was already running on that CPU.
pub fn recursion_misses(programs: &[RawFd]) -> u64 {
    let misses = |fd| {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
        let count = info
            .lines()
            .find_map(|line| line.strip_prefix("recursion_misses:"))?;
        count.trim().parse::<u64>().ok()
    };
    programs.iter().filter_map(misses).sum()
}
