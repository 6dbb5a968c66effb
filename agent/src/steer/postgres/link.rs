//! The two files beside the agent's socket: NAME.postgres for reports, and NAME.depths for orders.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtune_model::text;
use rustix::net::sockopt::set_socket_passcred;
use rustix::time::{ClockId, clock_gettime};

use super::ledger::Ledger;
use super::report::{self, Report};
use crate::os::memory::Unfinished;
use crate::os::thread::{self, lock};

const MAGIC: &str = "ringtune-depths-1";
/// The most datagrams that are read in a period, which bounds the work that senders can cause.
const BATCH: (usize, Duration) = (2000, Duration::from_millis(100));

/// What scans on a device are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    NoHints,
    /// The extension chooses.
    Own,
    Depth(u32),
}

impl Order {
    fn number(self) -> i64 {
        match self {
            Self::NoHints => 0,
            Self::Own => -1,
            Self::Depth(depth) => depth.into(),
        }
    }
}

/// Dropping it removes both files, which leaves the extension on its own at once.
pub struct Link {
    depths: PathBuf,
    reports: PathBuf,
    _unfinished: [Unfinished; 2],
}

impl Link {
    /// Adds the reports to `ledger` for the rest of the process's life.
    pub fn open(socket: &Path, ledger: Arc<Mutex<Ledger>>) -> Result<Self> {
        let [depths, reports] = ["depths", "postgres"].map(|ending| socket.with_extension(ending));
        check_leftover(&depths, |found| {
            let mut start = [0; MAGIC.len()];
            let mut read = || fs::File::open(&depths)?.read_exact(&mut start);
            found.is_file() && (found.len() == 0 || read().is_ok() && start == MAGIC.as_bytes())
        })?;
        check_leftover(&reports, |found| {
            let connected = || UnixDatagram::unbound()?.connect(&reports);
            found.file_type().is_socket()
                && connected().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        })?;
        let _ = fs::remove_file(&reports);
        let cannot = format!(
            "cannot listen at {} (choose a shorter or another --socket)",
            text::path(&reports)
        );
        let listener = UnixDatagram::bind(&reports).context(cannot.clone())?;
        let link = Self {
            _unfinished: [&depths, &reports].map(|path| Unfinished::new(path)),
            depths,
            reports,
        };
        set_socket_passcred(&listener, true).context(cannot.clone())?;
        fs::set_permissions(&link.reports, Permissions::from_mode(0o666)).context(cannot)?;
        thread::spawn("reports", move || listen(&listener, &ledger))?;
        Ok(link)
    }

    /// Replaces the orders. They are of no use after a crash, so nothing waits for a disk.
    pub fn order(&self, others: Order, devices: &[(u64, Order)]) -> Result<()> {
        let now = clock_gettime(ClockId::Monotonic);
        let heartbeat = now.tv_sec * 1_000_000_000 + now.tv_nsec;
        let mut lines = format!("{MAGIC} {heartbeat} {}\n", others.number());
        for (device, order) in devices {
            lines += &format!("{device} {}\n", order.number());
        }
        let replace = || {
            let folder = self.depths.parent().unwrap_or(Path::new("/"));
            let mut draft = tempfile::Builder::new()
                .prefix(".ringtune-")
                .tempfile_in(folder)?;
            (draft.as_file()).set_permissions(Permissions::from_mode(0o644))?;
            draft.write_all(lines.as_bytes())?;
            io::Result::Ok(draft.persist(&self.depths)?)
        };
        let replaced = replace().map_err(|error| io::Error::from(error.kind()));
        replaced
            .map(drop)
            .with_context(|| format!("cannot write {}", text::path(&self.depths)))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Orders that stay lapse within 2 s, and the next agent replaces both.
        let _ = fs::remove_file(&self.depths);
        let _ = fs::remove_file(&self.reports);
    }
}

/// Checks that `path` is free, or holds only what an agent has left behind.
fn check_leftover(path: &Path, is_leftover: impl FnOnce(&fs::Metadata) -> bool) -> Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    ensure!(
        found.uid() == rustix::process::geteuid().as_raw() && is_leftover(&found),
        "{} is in use, or is not an agent's; move it, or choose another --socket",
        text::path(path)
    );
    Ok(())
}

fn listen(socket: &UnixDatagram, ledger: &Mutex<Ledger>) {
    // One byte more, so that a datagram that is too long shows as such.
    let mut bytes = [0; report::BYTES + 1];
    loop {
        let began = Instant::now();
        for _ in 0..BATCH.0 {
            let received = receive(socket, &mut bytes);
            let report = received.and_then(|(length, sender)| {
                Report::parse(&bytes[..length], sender.uid, sender.pid.cast_unsigned())
            });
            if let Some(report) = report {
                lock(ledger).add(report, Instant::now());
            }
        }
        std::thread::sleep(BATCH.1.saturating_sub(began.elapsed()));
    }
}

/// Waits for a datagram, and gives its length and its sender. rustix cannot hold the pid of a sender
/// in another namespace, which is 0.
#[allow(unsafe_code, reason = "recvmsg, with the sender's credentials")]
fn receive(socket: &UnixDatagram, bytes: &mut [u8]) -> Option<(usize, libc::ucred)> {
    /// With no room for more, the kernel closes any descriptors that were sent along.
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::ucred);

    let mut data = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: both hold only integers and raw pointers, for which zero is a value.
    let (mut control, mut message): (Control, libc::msghdr) = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of::<Control>() as _;
    // SAFETY: `message` points to buffers that outlive the call, with their true lengths.
    let length = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, 0) };
    let Control(header, sender) = control;
    let is_vouched =
        (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_CREDENTIALS);
    Some((length.try_into().ok()?, sender)).filter(|_| is_vouched)
}
