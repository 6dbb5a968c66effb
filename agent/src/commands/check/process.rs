//! The checks of one process. They go through its folder in /proc, so they hold in a container too.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use object::{Object, ObjectSymbol, ReadCache};
use ringtune_model::units;

use super::Item;

/// Enough for the rings and registered buffers of an ordinary server.
const MEMLOCK_BYTES: u64 = 8 << 20;
/// PostgreSQL makes a ring for each possible backend, on top of its files.
const OPEN_FILES: u64 = 1024;
const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_ADMIN: u32 = 21;
const AS_ROOT: &str = "Run it with sudo to see another user's process.";

pub fn items(pid: u32) -> Result<Vec<Item>> {
    if !ringtune_bpf::is_running(pid) {
        return Err(ringtune_bpf::Error::NoProcess(pid).into());
    }
    let process = Proc::new(&pid.to_string());
    let rings = process.rings();
    let mut items = vec![
        process.identity(pid),
        process.seccomp(rings),
        process.access(),
    ];
    items.extend(process.limits("process "));
    items.push(match rings {
        Some(rings) => Item::new("process rings", format!("{rings} open")).limited(
            rings == 0,
            "It is not using io_uring now. PostgreSQL 18 does so only with io_method = io_uring.",
        ),
        None => Item::new("process rings", "its descriptors cannot be read").limited(true, AS_ROOT),
    });
    items.push(process.linkage());
    Ok(items)
}

/// The value of `kernel.io_uring_disabled`, which came in Linux 6.6.
pub fn io_uring_disabled() -> Option<i64> {
    sysctl("io_uring_disabled")
}

fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(Path::new("/proc/sys/kernel").join(name))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// A process's folder in /proc.
pub struct Proc(PathBuf);

impl Proc {
    pub fn new(id: &str) -> Self {
        Self(Path::new("/proc").join(id))
    }

    /// Its limits on locked memory and open files, under names that begin with `prefix`.
    pub fn limits(&self, prefix: &str) -> [Item; 2] {
        let soft = |label| {
            let line = self.field("limits", label).unwrap_or_default();
            line.split_whitespace()
                .next()
                .unwrap_or("not shown")
                .to_owned()
        };
        let (memory, files) = (soft("Max locked memory"), soft("Max open files"));
        let exempt = self.has_capability(CAP_IPC_LOCK);
        let bytes = memory.parse::<u64>().ok();
        let memory = bytes.map_or(memory, |bytes| units::size(bytes as f64));
        let memory = if exempt {
            memory + ", which CAP_IPC_LOCK lifts"
        } else {
            memory
        };
        let (rings, needed) = self.ring_memory();
        // Its user's other rings and registered buffers share the limit.
        let wanted = (2 * needed).next_power_of_two().max(MEMLOCK_BYTES);
        let memory = match rings {
            0 => memory,
            _ => format!(
                "{memory}; its {rings} rings need {}",
                units::size(needed as f64)
            ),
        };
        let few_files = files.parse().is_ok_and(|files: u64| files < OPEN_FILES);
        [
            Item::new(&format!("{prefix}locked memory"), memory).limited(
                !exempt && bytes.is_some_and(|bytes| bytes < wanted),
                &format!(
                    "Registered buffers count against it, and on recent kernels so do rings, for all of a user's \
                     processes together. Raise it to {} with `ulimit -l`, LimitMEMLOCK= in a systemd unit, or \
                     `--ulimit memlock=` for a container.",
                    units::size(wanted as f64)
                ),
            ),
            Item::new(&format!("{prefix}open files"), files).limited(
                few_files,
                "Each ring takes a descriptor. Raise it with `ulimit -n`, or LimitNOFILE= in a systemd unit.",
            ),
        ]
    }

    /// How many rings it has, and the bytes of their queues.
    fn ring_memory(&self) -> (usize, u64) {
        let page = rustix::param::page_size() as u64;
        let bytes = |descriptor: fs::DirEntry| {
            let facts = format!("fdinfo/{}", descriptor.file_name().to_str()?);
            let entries = |label| {
                Some(
                    u64::from_str_radix(self.field(&facts, label)?.strip_prefix("0x")?, 16).ok()?
                        + 1,
                )
            };
            let (submissions, completions) = (entries("SqMask:")?, entries("CqMask:")?);
            let queues = [64 * submissions, 64 + 16 * completions + 4 * submissions];
            Some(
                queues
                    .iter()
                    .map(|bytes| bytes.next_multiple_of(page))
                    .sum::<u64>(),
            )
        };
        let descriptors = fs::read_dir(self.0.join("fdinfo"))
            .into_iter()
            .flatten()
            .flatten();
        descriptors
            .filter_map(bytes)
            .fold((0, 0), |(rings, sum), bytes| (rings + 1, sum + bytes))
    }

    fn read(&self, file: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.0.join(file)).ok()?).into_owned())
    }

    /// The rest of the line that starts with `label`.
    fn field(&self, file: &str, label: &str) -> Option<String> {
        Some(
            self.read(file)?
                .lines()
                .find_map(|line| line.strip_prefix(label))?
                .trim()
                .to_owned(),
        )
    }

    /// Whether it is known to be in another namespace of this kind than we are.
    fn is_apart(&self, kind: &str) -> bool {
        let link = |process: &Self| fs::read_link(process.0.join("ns").join(kind)).ok();
        link(self).is_some_and(|theirs| Some(theirs) != link(&Self::new("self")))
    }

    /// A capability in a user namespace of its own does not count.
    fn has_capability(&self, number: u32) -> bool {
        let mask = self
            .field("status", "CapEff:")
            .and_then(|hex| u64::from_str_radix(&hex, 16).ok());
        mask.is_some_and(|mask| mask >> number & 1 == 1) && !self.is_apart("user")
    }

    fn identity(&self, pid: u32) -> Item {
        let name = self.field("status", "Name:").unwrap_or_default();
        let apart: Vec<_> = ["pid", "mnt", "user"]
            .into_iter()
            .filter(|kind| self.is_apart(kind))
            .collect();
        let place = match apart.is_empty() {
            true => String::new(),
            false => format!(", in a container (its own {} namespace)", apart.join(", ")),
        };
        Item::new("process", format!("{pid} ({name}){place}"))
    }

    fn rings(&self) -> Option<usize> {
        let links = fs::read_dir(self.0.join("fd")).ok()?.flatten();
        let links = links.filter_map(|entry| fs::read_link(entry.path()).ok());
        Some(
            links
                .filter(|link| link == Path::new("anon_inode:[io_uring]"))
                .count(),
        )
    }

    /// A filter cannot be read without stopping the process, but an open ring speaks for it.
    fn seccomp(&self, rings: Option<usize>) -> Item {
        let filtered = self
            .field("status", "Seccomp:")
            .is_some_and(|mode| mode != "0");
        let has_ring = rings > Some(0);
        let detail = match (filtered, has_ring) {
            (false, _) => "no filter",
            (true, true) => "a filter, under which it has a ring open",
            (true, false) => "a filter, which may be what keeps it from io_uring",
        };
        Item::new("process seccomp", detail).limited(
            filtered && !has_ring,
            "Docker's and containerd's default profiles deny io_uring. Allow io_uring_setup, \
             io_uring_enter and io_uring_register in the profile, or add @aio to a systemd unit's SystemCallFilter=.",
        )
    }

    fn access(&self) -> Item {
        let in_group = || {
            let group = sysctl("io_uring_group").unwrap_or(-1).to_string();
            let ids =
                ["Gid:", "Groups:"].map(|label| self.field("status", label).unwrap_or_default());
            // The last of the four ids on the first line is the one that permissions go by.
            ids[0]
                .split_whitespace()
                .last()
                .into_iter()
                .chain(ids[1].split_whitespace())
                .any(|id| id == group)
        };
        let allowed = match io_uring_disabled() {
            None | Some(0) => true,
            Some(1) => self.has_capability(CAP_SYS_ADMIN) || in_group(),
            Some(_) => false,
        };
        let detail = if allowed {
            "lets it make rings"
        } else {
            "keeps it from making rings"
        };
        Item::new("process access", format!("kernel.io_uring_disabled {detail}")).failed(
            !allowed,
            "Run `sysctl kernel.io_uring_disabled=0`; or, at 1, put its user in kernel.io_uring_group.",
        )
    }

    fn linkage(&self) -> Item {
        let name = "process liburing";
        let Some(maps) = self.read("maps") else {
            return Item::new(name, "its mappings cannot be read").limited(true, AS_ROOT);
        };
        let paths = maps
            .lines()
            .filter_map(|line| line.find('/').map(|start| &line[start..]));
        if let Some(path) = paths.into_iter().find(|path| path.contains("/liburing")) {
            return Item::new(name, format!("linked dynamically, from {path}"));
        }
        let detail = match defines_liburing(&self.0.join("exe")) {
            Some(true) => "linked statically",
            Some(false) => "not found: no library is loaded, and no symbol of it is in the program",
            None => "no library is loaded, and the program's file cannot be read",
        };
        Item::new(name, detail).limited(
            true,
            "`trace` works however a program reaches io_uring. `steer` needs it linked against liburing.so.",
        )
    }
}

fn defines_liburing(program: &Path) -> Option<bool> {
    let file = ReadCache::new(File::open(program).ok()?);
    let elf = object::File::parse(&file).ok()?;
    let mut defined = elf
        .symbols()
        .chain(elf.dynamic_symbols())
        .filter(|symbol| symbol.is_definition());
    Some(defined.any(|symbol| {
        symbol
            .name()
            .is_ok_and(|name| name.starts_with("io_uring_queue_init"))
    }))
}
