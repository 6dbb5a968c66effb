//! A block device with a chosen latency and injected errors: a loop device over a FUSE file that
//! is held in memory.
//!
//! Every read and write is answered after the delay, however many are in flight. A cache flush
//! costs nothing, as on a drive with power-loss protection.
//!
//! The disk is served by a process of its own, which takes everything down when its standard input
//! closes. So nothing is left when a test panics or is killed, and the server's CPU time is not
//! counted as the test's.

mod medium;
mod server;

use std::ffi::OsString;
use std::fmt;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

pub use server::serve;

/// A filesystem that the rig can make and mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    /// ext4 with 4 KiB blocks and no reserve for root.
    Ext4,
    /// XFS without reflinks. It needs a disk of at least 300 MiB.
    Xfs,
}

impl fmt::Display for Filesystem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        })
    }
}

/// The settings of a disk that is yet to start.
#[derive(Clone, Debug)]
pub struct Builder {
    size_bytes: u64,
    delay: Duration,
    /// Reads a second, or 0 for any number.
    cap: u64,
    filesystem: Option<Filesystem>,
    limit: Duration,
}

impl Builder {
    /// The size in bytes; 1 GiB unless set. Only what is written takes memory.
    pub fn size(mut self, bytes: u64) -> Self {
        self.size_bytes = bytes;
        self
    }

    /// The latency of each read and write; none unless set. It starts after the mount.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Makes this filesystem on the disk and mounts it at [`SlowDisk::dir`].
    pub fn filesystem(mut self, filesystem: Filesystem) -> Self {
        self.filesystem = Some(filesystem);
        self
    }

    /// The time after which the disk goes away by itself; 15 minutes unless set.
    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Applies one option of the `slow-disk` program.
    pub fn option(self, name: &str, value: &str) -> Result<Self> {
        let number = || {
            let number = value.parse::<u64>();
            number.with_context(|| format!("{name} takes a whole number, not {value:?}"))
        };
        Ok(match (name, value) {
            ("--size-mib", _) => self.size(number()?.saturating_mul(1 << 20)),
            ("--delay-us", _) => self.delay(Duration::from_micros(number()?)),
            ("--cap", _) => Self {
                cap: number()?,
                ..self
            },
            ("--limit-s", _) => self.limit(Duration::from_secs(number()?)),
            ("--fs", "ext4") => self.filesystem(Filesystem::Ext4),
            ("--fs", "xfs") => self.filesystem(Filesystem::Xfs),
            _ => bail!("{name} {value} is not understood"),
        })
    }

    /// Starts the disk. On a host that cannot, the error begins with "not run".
    pub fn start(self) -> Result<SlowDisk> {
        ensure!(
            rustix::process::geteuid().is_root() && Path::new("/dev/fuse").exists(),
            "not run: the slow disk needs root and /dev/fuse"
        );
        let home = tempfile::Builder::new().prefix("slow-disk-").tempdir()?;
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(&home, permissions)?;
        let program = program()?;
        let mut command = Command::new(&program);
        command
            .args(["--size-mib", &self.size_bytes.div_ceil(1 << 20).to_string()])
            .args(["--delay-us", &self.delay.as_micros().to_string()])
            .args(["--cap", &self.cap.to_string()])
            .args(["--limit-s", &self.limit.as_secs().max(1).to_string()]);
        if let Some(filesystem) = self.filesystem {
            command.args(["--fs", &filesystem.to_string()]);
        }
        // In a group of its own, it outlives a signal to the test's group and cleans up.
        let mut server = (command.arg("--serve").arg(home.path()).process_group(0))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let answers = BufReader::new(server.stdout.take().context("no pipe from the server")?);
        let mut link = Link { server, answers };
        let device = link.answer().inspect_err(|_| drop(link.server.wait()))?;
        Ok(SlowDisk {
            device: device.into(),
            dir: self.filesystem.map(|_| mount_point(home.path())),
            link: Mutex::new(link),
            _home: home,
        })
    }
}

/// A running disk. Dropping it unmounts and detaches it, so close its files first.
#[derive(Debug)]
pub struct SlowDisk {
    device: PathBuf,
    dir: Option<PathBuf>,
    link: Mutex<Link>,
    _home: TempDir,
}

impl SlowDisk {
    /// The default settings: 1 GiB, no delay, no filesystem.
    pub fn builder() -> Builder {
        Builder {
            size_bytes: 1 << 30,
            delay: Duration::ZERO,
            cap: 0,
            filesystem: None,
            limit: Duration::from_secs(900),
        }
    }

    /// The block device, such as `/dev/loop3`.
    pub fn device(&self) -> &Path {
        &self.device
    }

    /// Where the filesystem is mounted. Panics if none was asked for.
    pub fn dir(&self) -> &Path {
        self.dir.as_deref().expect("this disk has no filesystem")
    }

    /// Sets the latency of requests that arrive from now on.
    pub fn set_delay(&self, delay: Duration) -> Result<()> {
        self.order(format_args!("delay {}", delay.as_micros()))
    }

    /// The read requests that the device has served.
    pub fn reads(&self) -> Result<u64> {
        let name = self.device().file_name().context("a device's name")?;
        let counts = fs::read_to_string(Path::new("/sys/block").join(name).join("stat"))?;
        Ok(counts
            .split_whitespace()
            .next()
            .context("a count")?
            .parse()?)
    }

    /// Lets only so many reads start each second, as a cloud volume does; or any number.
    pub fn set_cap(&self, reads_per_second: Option<u32>) -> Result<()> {
        let turn = reads_per_second.map_or(0, |cap| 1_000_000_000 / cap);
        self.order(format_args!("turn {turn}"))
    }

    /// Fails with EIO every read that touches these bytes of the device.
    pub fn fail_reads(&self, bytes: Range<u64>) -> Result<()> {
        self.order(format_args!("fail-reads {} {}", bytes.start, bytes.end))
    }

    /// Fails with EIO every write that touches these bytes of the device, storing none of it.
    pub fn fail_writes(&self, bytes: Range<u64>) -> Result<()> {
        self.order(format_args!("fail-writes {} {}", bytes.start, bytes.end))
    }

    /// Ends all injected errors.
    pub fn heal(&self) -> Result<()> {
        self.order(format_args!("heal"))
    }

    fn order(&self, order: fmt::Arguments<'_>) -> Result<()> {
        let mut link = self.link.lock().expect("no order panics");
        let orders = link
            .server
            .stdin
            .as_mut()
            .context("no pipe to the server")?;
        writeln!(orders, "{order}").context("the slow disk has stopped")?;
        link.answer().map(drop)
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        let Ok(link) = self.link.get_mut() else {
            return;
        };
        // Waiting closes the server's input. One that a signal ended has cleaned up nothing.
        if link.server.wait().is_ok_and(|end| end.code().is_none()) {
            server::take_down(&self.device, self.dir.as_deref());
        }
    }
}

#[derive(Debug)]
struct Link {
    server: Child,
    answers: BufReader<ChildStdout>,
}

impl Link {
    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        ensure!(!line.is_empty(), "the slow disk has stopped");
        Ok(line.trim_end().to_owned())
    }
}

/// The bytes of its device that a file occupies, in the file's order. It syncs the file first.
pub fn extents(file: &Path) -> Result<Vec<Range<u64>>> {
    const SECTOR_BYTES: u64 = 512;
    let table = output(Command::new("filefrag").args(["-se", "-b512"]).arg(file))?;
    // A row is "number: first..last: first..last: ...", in the file and then on the device.
    let extent = |row: &str| {
        let (first, last) = row.split(':').nth(2)?.split_once("..")?;
        let sector = |text: &str| text.trim().parse::<u64>().ok();
        Some(sector(first)? * SECTOR_BYTES..(sector(last)? + 1) * SECTOR_BYTES)
    };
    Ok(table.lines().filter_map(extent).collect())
}

fn mount_point(home: &Path) -> PathBuf {
    home.join("mount")
}

/// The `slow-disk` program, which cargo builds beside, or one folder above, whatever is running.
fn program() -> Result<PathBuf> {
    let running = std::env::current_exe()?;
    let folders = running.ancestors().skip(1).take(2);
    let mut candidates = folders.map(|folder| folder.join("slow-disk"));
    let found = candidates.find(|path| path.is_file());
    found.context("not run: slow-disk is not built; run `cargo build --workspace`")
}

fn output(command: &mut Command) -> Result<String> {
    let name = OsString::from(command.get_program());
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("not run: cannot start {}", name.display()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
