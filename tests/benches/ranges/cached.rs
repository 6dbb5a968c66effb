//! Ranges in the page cache, from tokio tasks.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use ringtune_tests::pairs;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, spawn_blocking};
use uring_engine::{Reader, SharedFile};

use crate::{offsets, print_rows, seconds};

const RIVALS: [&str; 3] = ["reader", "`tokio::fs`", "`pread` in `spawn_blocking`"];

/// The reader gives a new buffer each time. Its rivals use one again.
async fn task(rival: usize, file: SharedFile, starts: Vec<u64>, length: usize) -> Result<()> {
    let (mut buffer, path): (_, PathBuf) = (vec![1; length], file.path().into());
    let plain = Arc::new(File::open(&path)?);
    let mut tokio_file = tokio::fs::File::from_std(File::open(&path)?);
    for start in starts {
        match rival {
            0 => drop(black_box(file.read(start..start + length as u64).await?)),
            1 => {
                tokio_file.seek(SeekFrom::Start(start)).await?;
                tokio_file.read_exact(&mut buffer).await?;
            }
            _ => {
                let plain = Arc::clone(&plain);
                let read = move || plain.read_exact_at(&mut buffer, start).map(|()| buffer);
                buffer = spawn_blocking(read).await??;
            }
        }
    }
    Ok(())
}

pub fn run(path: &Path) -> Result<()> {
    io::copy(&mut File::open(path)?, &mut io::sink())?;
    let (runtime, file) = (Runtime::new()?, Reader::new()?.open(path)?);
    let mut random = fastrand::Rng::with_seed(0);
    println!("\n| Load | Rival | µs per range | The reader's lead |\n|---|---|---|---|");
    for (kibibytes, count) in [(4, 2048), (1024, 512)] {
        for tasks in [1, 8] {
            let rounds = pairs::interleave(RIVALS.len(), |rival| {
                let starts = offsets(&mut random, kibibytes << 10, count);
                let length = (kibibytes as usize) << 10;
                let each = |starts: &[u64]| task(rival, file.clone(), starts.into(), length);
                let all = async {
                    let tasks = JoinSet::from_iter(starts.chunks(count / tasks).map(each));
                    tasks.join_all().await.into_iter().collect::<Result<()>>()
                };
                seconds(|| runtime.block_on(all).expect("reads")) / count as f64
            });
            let load = format!("{kibibytes} KiB, tasks: {tasks}");
            print_rows(&load, &RIVALS, &rounds, 1e-6);
        }
    }
    Ok(())
}
