//! Runs a command beside a filesystem on a slow disk, and takes the disk down afterwards.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ringtune_tests::slow_disk::{self, Filesystem, SlowDisk};

const USAGE: &str = "\
usage: slow-disk [--size-mib 1024] [--delay-us 1000] [--cap READS_A_SECOND] [--fs ext4|xfs] [--limit-s 900] -- COMMAND...
COMMAND finds the mount point in SLOW_DISK_DIR and the device in SLOW_DISK_DEVICE.";

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let mut options = Vec::new();
    while let Some(name) = arguments.next().filter(|name| name != "--") {
        let value = arguments.next().context(USAGE)?;
        if name == "--serve" {
            slow_disk::serve(&apply(SlowDisk::builder(), &options)?, value.as_ref())?;
            return Ok(ExitCode::SUCCESS);
        }
        options.push([name, value].map(|word| word.to_string_lossy().into_owned()));
    }
    let Some(program) = arguments.next() else {
        bail!(USAGE);
    };
    let defaults = SlowDisk::builder()
        .delay(Duration::from_millis(1))
        .filesystem(Filesystem::Ext4);
    let disk = apply(defaults, &options).context(USAGE)?.start()?;
    let end = Command::new(&program)
        .args(arguments)
        .env("SLOW_DISK_DIR", disk.dir())
        .env("SLOW_DISK_DEVICE", disk.device())
        .status()
        .with_context(|| format!("cannot start {}", program.display()))?;
    let status = end.code().or(end.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(status.unwrap_or(1) as u8))
}

fn apply(settings: slow_disk::Builder, options: &[[String; 2]]) -> Result<slow_disk::Builder> {
    (options.iter()).try_fold(settings, |settings, [name, value]| {
        settings.option(name, value)
    })
}
