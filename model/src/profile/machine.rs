//! The machine that a profile was measured on.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use serde::Serialize;

use crate::text;

/// What a policy's speed depends on, beside the load. What could not be found out is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Machine {
    /// The kernel's release.
    pub kernel: Option<String>,
    /// The processor's model.
    pub cpu: Option<String>,
    /// How many processors the program could use.
    pub cpus: Option<u64>,
    /// The block device that held the files.
    pub device: Option<String>,
    /// The type of their filesystem.
    pub filesystem: Option<String>,
    /// The size in bytes of the blocks that the policies count.
    pub block_size: Option<u64>,
}

impl Machine {
    /// This machine, with the device and filesystem of `path`.
    pub fn detect(path: Option<&Path>) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let model = |line: &str| {
            Some(
                line.strip_prefix("model name")?
                    .split_once(':')?
                    .1
                    .trim()
                    .into(),
            )
        };
        let number = path.and_then(device_number);
        let device = |number| fs::read_link(format!("/sys/dev/block/{number}")).ok();
        let filesystem = |line: &str| {
            let (mount, source) = line.split_once(" - ")?;
            (mount.split(' ').nth(2) == number.as_deref())
                .then(|| source.split(' ').take(1).collect())
        };
        Self {
            kernel: read("/proc/sys/kernel/osrelease")
                .lines()
                .next()
                .map(Into::into),
            cpu: read("/proc/cpuinfo").lines().find_map(model),
            cpus: std::thread::available_parallelism()
                .ok()
                .map(|cpus| cpus.get() as u64),
            device: number
                .as_ref()
                .and_then(device)
                .and_then(|link| Some(link.file_name()?.to_string_lossy().into())),
            filesystem: read("/proc/self/mountinfo").lines().find_map(filesystem),
            block_size: None,
        }
    }

    /// Each fact's name, with its value if it is known, safe to print.
    pub fn facts(&self) -> [(&'static str, Option<String>); 6] {
        let safe = |name: &Option<String>| name.as_deref().map(text::safe);
        [
            ("kernel", safe(&self.kernel)),
            ("cpu", safe(&self.cpu)),
            ("cpus", self.cpus.map(|cpus| cpus.to_string())),
            ("device", safe(&self.device)),
            ("filesystem", safe(&self.filesystem)),
            ("block_size", self.block_size.map(|bytes| bytes.to_string())),
        ]
    }

    /// The facts that both know and that differ, each like `cpus 8 → 2`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let pairs = self.facts().into_iter().zip(other.facts());
        pairs
            .filter_map(|((name, ours), (_, theirs))| {
                let (ours, theirs) = ours.zip(theirs)?;
                (!ours.eq_ignore_ascii_case(&theirs)).then(|| format!("{name} {ours} → {theirs}"))
            })
            .collect()
    }
}

/// `major:minor` of the device that `path` is, or lies on.
fn device_number(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    let device = if metadata.file_type().is_block_device() {
        metadata.rdev()
    } else {
        metadata.dev()
    };
    let major = (device >> 8) & 0xfff;
    let minor = (device & 0xff) | ((device >> 12) & 0xffff_ff00);
    Some(format!("{major}:{minor}"))
}
