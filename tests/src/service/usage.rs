//! What a process holds and has used, as the kernel tells it.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::product;

const HASH_MAP: u64 = 1;

/// One look at a process.
#[derive(Clone, Debug)]
pub struct Usage {
    /// Its resident memory, less the pages of its BPF maps.
    pub resident_bytes: u64,
    /// The most that has been resident.
    pub peak_bytes: u64,
    /// The kernel's memory for its BPF maps and programs.
    pub kernel_bytes: u64,
    /// Its open descriptors.
    pub descriptors: u64,
    /// Its threads.
    pub threads: u64,
    /// The time that its BPF programs ran, while the kernel kept count.
    pub probe_ns: u64,
    /// How often they ran in that time.
    pub probe_runs: u64,
    hash_maps: Vec<u64>,
}

impl Usage {
    /// Looks at `pid`.
    pub fn of(pid: u32) -> Self {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("the process runs");
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).expect("the process runs");
        let descriptors: Vec<_> = descriptors
            .flatten()
            .flat_map(|entry| fs::read_to_string(entry.path()))
            .collect();
        // Several descriptors may stand for one object, and a link names its program too.
        let objects = |id: &str| -> BTreeMap<u64, &String> {
            let whole = descriptors
                .iter()
                .filter(|facts| field(facts, "memlock:").is_some());
            whole
                .filter_map(|facts| Some((field(facts, id)?, facts)))
                .collect()
        };
        let (maps, programs) = (objects("map_id:"), objects("prog_id:"));
        let of_programs = |label| {
            programs
                .values()
                .filter_map(|facts| field(facts, label))
                .sum::<u64>()
        };
        let of_status = |label| field(&status, label).expect("a line of the status");
        Self {
            resident_bytes: of_status("VmRSS:").saturating_sub(mapped_kib(pid)) << 10,
            peak_bytes: of_status("VmHWM:") << 10,
            kernel_bytes: maps
                .values()
                .filter_map(|facts| field(facts, "memlock:"))
                .sum::<u64>()
                + of_programs("memlock:"),
            descriptors: descriptors.len() as u64,
            threads: of_status("Threads:"),
            probe_ns: of_programs("run_time_ns:"),
            probe_runs: of_programs("run_cnt:"),
            hash_maps: maps
                .iter()
                .filter(|(_, facts)| field(facts, "map_type:") == Some(HASH_MAP))
                .map(|(id, _)| *id)
                .collect(),
        }
    }

    /// The entries in its BPF hash maps now. The other maps are arrays and queues of a fixed size.
    pub fn map_entries(&self) -> u64 {
        assert!(
            !self.hash_maps.is_empty(),
            "not run: the process has no probes"
        );
        let entries = |id: &u64| {
            let dump = product::json(Command::new("bpftool").args([
                "--json",
                "map",
                "dump",
                "id",
                &id.to_string(),
            ]));
            // A walk starts again when its entry is removed under it.
            let keys = dump
                .as_array()
                .expect("a list")
                .iter()
                .filter_map(|entry| entry.get("key").map(Value::to_string));
            keys.collect::<std::collections::BTreeSet<_>>().len() as u64
        };
        self.hash_maps.iter().map(entries).sum()
    }
}

/// The pages of BPF maps that count as resident. Kernels differ in which do.
fn mapped_kib(pid: u32) -> u64 {
    let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).expect("the process runs");
    smaps
        .split("anon_inode:bpf-map")
        .skip(1)
        .filter_map(|facts| field(facts, "Rss:"))
        .sum()
}

/// The processor time that `pid` has used, that of its ended threads included.
#[expect(unsafe_code, reason = "rustix has no call for another process's clock")]
pub fn cpu_ns(pid: u32) -> u64 {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: each call writes only through its last argument, which points to a local.
    let failed = unsafe {
        [
            libc::clock_getcpuclockid(pid.cast_signed(), &raw mut clock),
            libc::clock_gettime(clock, &raw mut time),
        ]
    };
    assert_eq!(failed, [0, 0], "the process runs");
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn field(lines: &str, label: &str) -> Option<u64> {
    lines
        .lines()
        .find_map(|line| line.strip_prefix(label))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}
