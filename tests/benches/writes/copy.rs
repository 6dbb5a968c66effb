//! `ringtune copy` against `cp` and a sync, from start to exit. An I/O stands for a MiB here.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_tests::product::{noise_file, ringtune, scratch, succeed};
use rustix::fs::{Advice, fadvise, syncfs};

use crate::measure::{Sample, cost_of, header, race};

struct Source {
    root: PathBuf,
    files: Vec<PathBuf>,
    bytes: u64,
}

impl Source {
    fn new(root: PathBuf, files: u64, each_bytes: u64) -> Result<Self> {
        fs::create_dir(&root)?;
        let paths: Vec<_> = (0..files).map(|name| root.join(name.to_string())).collect();
        noise_file(&paths[0], each_bytes, 0);
        (paths[1..].iter()).try_for_each(|path| fs::copy(&paths[0], path).map(drop))?;
        syncfs(File::open(&root)?)?;
        Ok(Self {
            root,
            files: paths,
            bytes: files * each_bytes,
        })
    }

    fn set_cached(&self, cached: bool) -> Result<()> {
        for path in &self.files {
            let mut file = File::open(path)?;
            match cached {
                true => drop(std::io::copy(&mut file, &mut std::io::sink())?),
                false => fadvise(&file, 0, None, Advice::DontNeed)?,
            }
        }
        Ok(())
    }
}

pub fn run() -> Result<()> {
    let (dir, disk) = (scratch(), crate::slow_disk()?);
    disk.set_delay(Duration::ZERO)?;
    let large = Source::new(dir.path().join("large"), 1, 512 << 20)?;
    let small = Source::new(dir.path().join("small"), 2000, 40 << 10)?;
    let slow_large = Source::new(disk.dir().join("large"), 1, 256 << 20)?;
    let slow_small = Source::new(disk.dir().join("small"), 500, 40 << 10)?;
    disk.set_delay(crate::SLOW)?;
    header("Source");
    for (cell, source, cached) in [
        ("512 MiB, cached", &large, true),
        ("512 MiB, cold", &large, false),
        ("2,000 x 40 KiB, cached", &small, true),
        ("256 MiB, 1 ms disk", &slow_large, false),
        ("500 x 40 KiB, 1 ms disk", &slow_small, false),
    ] {
        race(cell, "bytes", &["cp, sync", "ringtune"], 1, |rival| {
            source.set_cached(cached).expect("the source can be read");
            sample(source, &dir.path().join("copy"), rival == 1).expect("the copy can be removed")
        });
    }
    Ok(())
}

fn sample(source: &Source, to: &Path, ours: bool) -> Result<Sample> {
    let (start, paths) = (Instant::now(), [&source.root, to]);
    let (_, cpu_ns, wakeups) = cost_of(libc::RUSAGE_CHILDREN, || match ours {
        true => succeed(ringtune(["copy", "--no-probes"]).args(paths)),
        false => {
            succeed(
                Command::new("cp")
                    .args(["-r", "--preserve=mode", "--reflink=never"])
                    .args(paths),
            );
            succeed(Command::new("sync").arg("--file-system").arg(to))
        }
    });
    let (seconds, mebibytes) = (start.elapsed().as_secs_f64(), (source.bytes >> 20) as f64);
    fs::remove_dir_all(to)?;
    syncfs(File::open(to.with_file_name("."))?)?;
    Ok(Sample {
        rate: source.bytes as f64 / seconds,
        latency_ns: f64::NAN,
        cpu_ns: cpu_ns / mebibytes,
        wakeups: wakeups / mebibytes,
    })
}
