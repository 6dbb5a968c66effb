//! What /proc and /sys tell of the numbers that the probes record: mounts, devices and cgroups.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The files that hold a cgroup's limits on I/O, in both versions.
const LIMIT_FILES: [&str; 5] = [
    "io.max",
    "blkio.throttle.read_iops_device",
    "blkio.throttle.read_bps_device",
    "blkio.throttle.write_iops_device",
    "blkio.throttle.write_bps_device",
];

/// A device's number as the kernel keeps it, in the form `major:minor`.
pub fn number(device: u32) -> String {
    format!("{}:{}", device >> 20, device & 0xf_ffff)
}

fn device_folder(device: u32) -> PathBuf {
    Path::new("/sys/dev/block").join(number(device))
}

/// The name of a block device or a partition.
pub fn device_name(device: u32) -> Option<String> {
    let link = fs::read_link(device_folder(device)).ok()?;
    Some(link.file_name()?.to_string_lossy().into_owned())
}

/// What the offsets and sizes of direct I/O on a device must be multiples of.
pub fn alignment_bytes(device: u32) -> Option<u64> {
    // A partition has its disk's.
    ["queue", "../queue"].into_iter().find_map(|queue| {
        let file = device_folder(device).join(queue).join("logical_block_size");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    })
}

pub struct Mount {
    pub device: String,
    /// The folder of the filesystem that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    options: String,
}

/// The mounts that a process sees, given its folder's name in /proc.
pub fn mounts(process: &str) -> Vec<Mount> {
    let listing = fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    let path = |field: &str| {
        let escapes = [
            ("\\040", " "),
            ("\\011", "\t"),
            ("\\012", "\n"),
            ("\\134", "\\"),
        ];
        let plain = |text: String, (code, sign): (&str, &str)| text.replace(code, sign);
        PathBuf::from(escapes.into_iter().fold(field.to_owned(), plain))
    };
    let mount = |line: &str| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut fields = mount.split(' ').skip(2);
        Some(Mount {
            device: fields.next()?.to_owned(),
            root: path(fields.next()?),
            point: path(fields.next()?),
            kind: filesystem.split(' ').next()?.to_owned(),
            options: filesystem.rsplit(' ').next()?.to_owned(),
        })
    };
    String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(mount)
        .collect()
}

/// Names the limits that hold requests back, and remembers them when their cgroups are gone.
#[derive(Default)]
pub struct Throttles {
    /// By disk: the latest cgroup's id and folder.
    cgroups: HashMap<String, (u64, Option<PathBuf>)>,
    limits: HashMap<String, String>,
}

impl Throttles {
    /// The limits on `disk` of the cgroup with this id, and of those above it.
    pub fn describe(&mut self, disk: &str, id: u64) -> Option<String> {
        let known = self.cgroups.entry(disk.to_owned()).or_default();
        if known.0 != id {
            *known = (id, find_cgroup(id));
        }
        if let Some(limits) = known.1.as_deref().and_then(|folder| limits(folder, disk)) {
            self.limits.insert(disk.to_owned(), limits);
        }
        self.limits.get(disk).cloned()
    }
}

/// A cgroup's id is the inode number of its folder, in the hierarchy that controls I/O.
fn find_cgroup(id: u64) -> Option<PathBuf> {
    let mounts = mounts("self");
    let first_version = |mount: &&Mount| mount.options.split(',').any(|option| option == "blkio");
    let second_version = || mounts.iter().find(|mount| mount.kind == "cgroup2");
    let mut waiting = vec![
        mounts
            .iter()
            .find(first_version)
            .or_else(second_version)?
            .point
            .clone(),
    ];
    while let Some(folder) = waiting.pop() {
        if fs::metadata(&folder).is_ok_and(|found| found.ino() == id) {
            return Some(folder);
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        waiting.extend(below.map(|entry| entry.path()));
    }
    None
}

fn limits(cgroup: &Path, disk: &str) -> Option<String> {
    let number = fs::read_to_string(format!("/sys/block/{disk}/dev")).ok()?;
    let limit = |file: PathBuf| {
        let text = fs::read_to_string(&file).ok()?;
        let mut lines = text.lines().filter_map(|line| line.split_once(' '));
        let (_, values) = lines.find(|(device, _)| *device == number.trim())?;
        let set: Vec<_> = values
            .split(' ')
            .filter(|value| !value.ends_with("=max"))
            .collect();
        Some(format!("{} in {}", set.join(" "), file.display()))
    };
    let files = cgroup
        .ancestors()
        .flat_map(|folder| LIMIT_FILES.map(|name| folder.join(name)));
    let found: Vec<_> = files.filter_map(limit).collect();
    (!found.is_empty()).then(|| found.join(", "))
}
