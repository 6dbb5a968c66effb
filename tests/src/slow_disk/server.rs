//! The process that serves a slow disk: it sets the disk up, obeys orders and takes it down.
//!
//! Whatever touches the device runs as a child process. If the server waited on its own device, it
//! could not be killed.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fuser::{Session, SessionACL};
use rustix::mount::{MountFlags, UnmountFlags};

use super::medium::{Behaviour, Medium};
use super::{Builder, Filesystem, mount_point, output};

/// How long a device that is still open somewhere is served after the end.
const GRACE: Duration = Duration::from_secs(3);

/// Serves a disk in the empty folder `home` until standard input closes or the time is up.
pub fn serve(settings: &Builder, home: &Path) -> Result<()> {
    // A real disk does not slow down when the cores are busy. This one still works if refused.
    let _ = rustix::process::setpriority_process(None, -10);
    let medium = Medium::new(usize::try_from(settings.size_bytes)?);
    let (device, released) = attach(&medium, &home.join("medium"))?;
    let dir = mount_point(home);
    let served = (settings.filesystem)
        .map_or(Ok(()), |kind| make_and_mount(kind, &device, &dir))
        .and_then(|()| obey(settings, &medium, &device));
    *medium.behaviour() = Behaviour::default();
    take_down(&device, settings.filesystem.map(|_| dir.as_path()));
    let _ = released.recv_timeout(GRACE);
    let _ = fs::remove_dir(&dir);
    let _ = fs::remove_dir(home);
    served
}

/// Puts a loop device over the medium. The channel closes once the kernel has let go of the medium.
fn attach(medium: &Medium, file: &Path) -> Result<(PathBuf, mpsc::Receiver<()>)> {
    File::create_new(file)?;
    let channel = File::options().read(true).write(true).open("/dev/fuse")?;
    let fd = channel.as_raw_fd();
    let options = CString::new(format!("fd={fd},rootmode=100000,user_id=0,group_id=0"))?;
    rustix::mount::mount("slow-disk", file, "fuse", MountFlags::NOATIME, &*options)
        .context("not run: cannot mount a FUSE file")?;
    let mut session = Session::from_fd(medium.clone(), channel.into(), SessionACL::All);
    let (held, released) = mpsc::channel();
    thread::spawn(move || {
        let _held = held;
        session.run()
    });
    let timer = medium.clone();
    thread::spawn(move || timer.answer_when_due());
    let arguments = ["--find", "--show", "--direct-io=on"];
    let device = output(Command::new("losetup").args(arguments).arg(file));
    // The loop device keeps the file open, so the mount can go now and is never left behind.
    rustix::mount::unmount(file, UnmountFlags::DETACH)?;
    fs::remove_file(file)?;
    Ok((device?.into(), released))
}

fn make_and_mount(kind: Filesystem, device: &Path, dir: &Path) -> Result<()> {
    let (make, mount): (&[&str], _) = match kind {
        // With its tables zeroed beforehand, ext4 starts no background writes.
        Filesystem::Ext4 => (
            &["-b4096", "-m0", "-Enodiscard,assume_storage_prezeroed=1"],
            "noatime,noinit_itable",
        ),
        Filesystem::Xfs => (&["-K", "-mreflink=0"], "noatime"),
    };
    output(Command::new(format!("mkfs.{kind}")).args(make).arg(device))?;
    fs::create_dir(dir)?;
    output(
        Command::new("mount")
            .args(["-o", mount])
            .args([device, dir]),
    )?;
    Ok(())
}

/// Names the device, then carries out one order a line, answering each.
fn obey(settings: &Builder, medium: &Medium, device: &Path) -> Result<()> {
    let start = Instant::now();
    let (sender, orders) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.send(line)));
    medium.behaviour().delay = settings.delay;
    medium.behaviour().turn =
        Duration::from_nanos(1_000_000_000_u64.checked_div(settings.cap).unwrap_or(0));
    writeln!(io::stdout(), "{}", device.display())?;
    loop {
        let order = match orders.recv_timeout(settings.limit.saturating_sub(start.elapsed())) {
            Ok(order) => order?,
            Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
            Err(mpsc::RecvTimeoutError::Timeout) => bail!("the time limit has passed"),
        };
        let mut behaviour = medium.behaviour();
        match order.split(' ').collect::<Vec<_>>()[..] {
            ["delay", micros] => behaviour.delay = Duration::from_micros(micros.parse()?),
            ["turn", nanos] => behaviour.turn = Duration::from_nanos(nanos.parse()?),
            ["fail-reads", start, end] => behaviour.bad_reads.push(start.parse()?..end.parse()?),
            ["fail-writes", start, end] => behaviour.bad_writes.push(start.parse()?..end.parse()?),
            ["heal"] => (behaviour.bad_reads, behaviour.bad_writes) = Default::default(),
            _ => bail!("unknown order {order:?}"),
        }
        writeln!(io::stdout(), "done")?;
    }
}

/// Unmounts and detaches. If either is still in use, the kernel finishes at the last close.
pub(super) fn take_down(device: &Path, dir: Option<&Path>) {
    let mut unmount = dir.map(|dir| {
        let mut command = Command::new("umount");
        command.arg("--lazy").arg(dir);
        command
    });
    let mut detach = Command::new("losetup");
    for command in unmount.iter_mut().chain([detach.arg("-d").arg(device)]) {
        if let Err(error) = output(command) {
            let _ = writeln!(io::stderr(), "slow-disk: {error:#}");
        }
    }
}
