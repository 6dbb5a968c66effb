//! What these tests share: data, probes on this process, and a running `trace`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use ringtune_bpf::{Options, Probes, Target};
use ringtune_model::finding::{Finding, Severity};
use ringtune_model::kernel::Snapshot;
use ringtune_tests::direct;
use ringtune_tests::product::{noise_file, require_root, ringtune, scratch};
use ringtune_tests::ring::{Request, Ring};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BLOCK: u32 = 8192;
pub const FILE_BLOCKS: u64 = 1024;
pub const FILE_BYTES: u64 = FILE_BLOCKS * BLOCK as u64;

/// A file of [`FILE_BYTES`], which starts in the page cache.
pub struct Data {
    pub path: PathBuf,
    pub folder: TempDir,
}

impl Data {
    pub fn new() -> Self {
        Self::inside(scratch())
    }

    pub fn under(parent: &Path) -> Self {
        Self::inside(tempfile::tempdir_in(parent).expect("a folder"))
    }

    fn inside(folder: TempDir) -> Self {
        let path = folder.path().join("data");
        noise_file(&path, FILE_BYTES, 1);
        Self { path, folder }
    }

    pub fn open(&self) -> File {
        File::options()
            .read(true)
            .write(true)
            .open(&self.path)
            .expect("the data")
    }

    pub fn open_direct(&self) -> File {
        open_direct(&self.path)
    }

    /// Opens it with nothing cached and no read-ahead.
    pub fn open_cold(&self) -> File {
        let file = self.open();
        for advice in [Advice::DontNeed, Advice::Random] {
            fadvise(&file, 0, None, advice).expect("advice is taken");
        }
        file
    }
}

pub fn open_direct(path: &Path) -> File {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_DIRECT);
    options.open(path).expect("a direct open")
}

/// A small ext4 disk with data on it.
pub fn slow_data(delay: Duration) -> (SlowDisk, Data) {
    let disk = SlowDisk::builder()
        .size(64 << 20)
        .filesystem(Filesystem::Ext4);
    let disk = disk.start().expect("the slow disk");
    let data = Data::under(disk.dir());
    disk.set_delay(delay).expect("a delay");
    (disk, data)
}

/// The kernel's name for a disk.
pub fn name_of(disk: &SlowDisk) -> &str {
    let path = disk.device().to_str();
    path.and_then(|path| path.strip_prefix("/dev/"))
        .expect("a device")
}

/// The read of block `number`, counted round the file. No two in a row are neighbours.
pub fn block(file: &File, number: u64) -> Request {
    Request::read(file, BLOCK, number * 37 % FILE_BLOCKS * u64::from(BLOCK))
}

/// Reads `count` blocks on a new ring, with these `IOSQE_` flags.
pub fn read_blocks(file: &File, count: u64, depth: u32, flags: u32) {
    let request = |number| block(file, number).with(flags);
    let bytes = Ring::new(depth, 0).run(count, depth.into(), request);
    assert_eq!(bytes, count * u64::from(BLOCK));
}

/// Reads `count` scattered blocks with `pread`.
pub fn read_one_by_one(file: &File, count: u64) {
    for number in 0..count {
        let offset = number * 37 % FILE_BLOCKS * u64::from(BLOCK);
        direct::read::<{ BLOCK as usize }>(file, offset).expect("a block");
    }
}

/// Options under which every request is timed.
pub fn timing_all() -> Options {
    let mut options = Options::default();
    options.slow = Some(Duration::from_secs(3600));
    options
}

/// What the probes see of this process while `load` runs. They are attached once, since that is
/// slow in a guest.
pub fn observe(load: impl FnOnce()) -> Snapshot {
    static PROBES: LazyLock<Mutex<Probes>> = LazyLock::new(|| {
        require_root();
        let mut options = Options::default();
        options.linger = Some(Duration::MAX);
        Mutex::new(Probes::attach_with(Target::ThisProcess, &options).expect("the probes attach"))
    });
    let probes = PROBES.lock().unwrap_or_else(PoisonError::into_inner);
    during(&probes, load)
}

pub fn during(probes: &Probes, load: impl FnOnce()) -> Snapshot {
    let before = probes.snapshot().expect("a snapshot");
    load();
    probes.snapshot().expect("a snapshot").since(&before)
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("not run: {command:?}: {error}")),
        )
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `ringtune trace --json`, with its probes attached.
pub struct Tracer {
    pub process: Running,
    notes: BufReader<ChildStderr>,
}

pub struct Report {
    pub kernel: Snapshot,
    pub findings: Vec<Finding>,
    pub json: Value,
}

impl Tracer {
    pub fn start(arguments: &[&str]) -> Self {
        require_root();
        let mut command = ringtune(["trace", "--json"]);
        command
            .args(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = Running::start(&mut command);
        let notes = BufReader::new(process.0.stderr.take().expect("it is piped"));
        let mut tracer = Self { process, notes };
        tracer.wait_for_note("tracing ");
        tracer
    }

    /// Traces this process while `load` runs.
    pub fn over(load: impl FnOnce()) -> Report {
        let tracer = Self::start(&["--pid", &std::process::id().to_string()]);
        load();
        tracer.stop()
    }

    pub fn wait_for_note(&mut self, words: &str) {
        let mut said = String::new();
        while !said.contains(words) {
            let read = self.notes.read_line(&mut said).expect("text");
            assert!(read > 0, "trace ended without saying {words:?}:\n{said}");
        }
    }

    pub fn stop(self) -> Report {
        kill_process(Pid::from_child(&self.process.0), Signal::INT).expect("it is running");
        self.report()
    }

    /// Waits for it to end by itself.
    pub fn report(mut self) -> Report {
        let mut json = Vec::new();
        let mut stdout = self.process.0.stdout.take().expect("it is piped");
        stdout.read_to_end(&mut json).expect("a report");
        assert!(self.process.0.wait().expect("a status").success());
        Report::parse(&json)
    }
}

impl Report {
    pub fn parse(json: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(json).expect("one JSON object");
        assert_eq!(json["schema"], 1);
        Self {
            kernel: serde_json::from_value(json["kernel"].clone()).expect("a snapshot"),
            findings: serde_json::from_value(json["findings"].clone()).expect("findings"),
            json,
        }
    }

    /// The findings must be these and no others, but for those that a busy host can cause.
    #[track_caller]
    pub fn assert_findings(&self, ids: &[&str]) {
        let by_host =
            |id: &&str| ["cpu-starved", "call-per-request"].contains(id) && !ids.contains(id);
        let found = self.findings.iter().map(|finding| &*finding.id);
        let found: Vec<_> = found.filter(|id| !by_host(id)).collect();
        assert_eq!(found, ids, "{:#?}\n{:?}", self.findings, self.kernel.totals);
    }

    /// The finding must hold, and its evidence and advice must have these words.
    #[track_caller]
    pub fn assert_says(&self, id: &str, words: &[&str]) {
        let Some(finding) = self.finding(id) else {
            panic!(
                "no {id} in {:#?}\n{:?}\n{:?}",
                self.findings, self.kernel.totals, self.kernel.block
            );
        };
        let said = format!("{} {}", finding.evidence, finding.advice);
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
    }

    #[track_caller]
    pub fn assert_lacks(&self, id: &str) {
        assert_eq!(self.finding(id), None);
    }

    /// The program, which is described by `what`, must have used a ring and drawn no warning.
    #[track_caller]
    pub fn assert_no_warning(&self, what: &str) {
        let mut severities = self.findings.iter().map(|finding| finding.severity);
        assert!(
            severities.all(|severity| severity != Severity::Warning)
                && self.kernel.uring.completed > 0,
            "{what}: {:#?}",
            self.findings
        );
    }

    /// The sentence on what limits the target.
    pub fn limit(&self) -> &str {
        self.json["limit"].as_str().expect("a sentence")
    }

    pub fn finding(&self, id: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.id == id)
    }
}
