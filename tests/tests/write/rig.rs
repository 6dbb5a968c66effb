//! The slow disk itself.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk, extents};
use rustix::fs::{Advice, fadvise};

fn evicted(path: &Path) -> Result<File> {
    let file = File::open(path)?;
    fadvise(&file, 0, None, Advice::DontNeed)?;
    fadvise(&file, 0, None, Advice::Random)?;
    Ok(file)
}

#[test]
fn the_disk_delays_and_fails_the_reads_that_it_is_told_to() -> Result<()> {
    let disk = SlowDisk::builder().size(64 << 20);
    let disk = disk.filesystem(Filesystem::Ext4).start()?;
    let path = disk.dir().join("data");
    fs::write(&path, vec![7; 1 << 20])?;
    let start = extents(&path)?[0].start;
    disk.fail_reads(start + 4096..start + 4097)?;
    disk.set_delay(Duration::from_millis(30))?;

    let (file, mut page, began) = (evicted(&path)?, [0; 4096], Instant::now());
    file.read_exact_at(&mut page, 0)?;
    assert!(began.elapsed() >= Duration::from_millis(30));
    assert_eq!(page, [7; 4096]);
    let error = file.read_exact_at(&mut page, 4096).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::EIO));
    disk.heal()?;
    Ok(file.read_exact_at(&mut page, 4096)?)
}

#[test]
fn a_killed_owner_leaves_no_mount_and_no_device() -> Result<()> {
    let mut owner = Command::new(env!("CARGO_BIN_EXE_slow-disk"))
        .args(["--size-mib", "64", "--", "sh", "-c"])
        .arg("echo $SLOW_DISK_DIR $SLOW_DISK_DEVICE; read -r _")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut line = String::new();
    BufReader::new(owner.stdout.take().expect("it is piped")).read_line(&mut line)?;
    let (dir, device) = line.trim().split_once(" /dev/").expect("not run: no disk");
    // The kernel gives a device a new sequence number whenever it is attached or detached.
    let sequence = || fs::read_to_string(format!("/sys/block/{device}/diskseq"));
    let is_mounted = || fs::read_to_string("/proc/mounts").map(|mounts| mounts.contains(dir));
    let attached = sequence()?;
    assert!(is_mounted()?);

    owner.kill()?;
    owner.wait()?;
    let deadline = Instant::now() + Duration::from_secs(30);
    while Path::new(dir).exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(!Path::new(dir).exists() && !is_mounted()?);
    assert_ne!(sequence()?, attached);
    Ok(())
}
