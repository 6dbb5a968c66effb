//! A full disk and a failing one, each a small filesystem of the test's own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::Result;
use ringtune_tests::product::{noise_file, refusal, scratch};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk, extents};
use uring_engine::write::WriteStream;
use uring_engine::{Error, FileOptions, MethodKind};

use crate::copy::{change_time, contents};
use crate::{METHODS, copy, names, write};

const DISK_BYTES: u64 = 16 << 20;

fn small_disk() -> Result<SlowDisk> {
    SlowDisk::builder()
        .size(DISK_BYTES)
        .filesystem(Filesystem::Ext4)
        .start()
}

fn assert_names(said: &str, file: &str, cause: &str) {
    let last = said.lines().last().unwrap_or_default();
    assert!(last.contains(file) && last.contains(cause), "{said}");
}

#[test]
fn a_full_disk_ends_each_command_with_the_files_name_and_leaves_nothing() -> Result<()> {
    let (disk, dir) = (small_disk()?, scratch());
    for workload in ["checkpoint", "bulk", "vacuum", "wal", "unlink"] {
        let said = refusal(&mut write(
            disk.dir(),
            &format!("--workload {workload} --size 32MiB"),
        ));
        assert_names(&said, "/000-00", "No space left");
    }
    noise_file(&dir.path().join("large"), DISK_BYTES, 0);
    let before = (contents(dir.path()), change_time(&dir.path().join("large")));
    let said = refusal(&mut copy(dir.path(), &disk.dir().join("copy"), ""));
    assert_names(&said, "/copy/large", "No space left");
    assert!(before == (contents(dir.path()), change_time(&dir.path().join("large"))));
    assert!(names(disk.dir()).is_empty());
    Ok(())
}

#[test]
fn blocks_that_meet_a_full_disk_stay_dirty_and_are_written_once_there_is_room() -> Result<()> {
    let disk = small_disk()?;
    let [path, ballast] = ["data", "ballast"].map(|name| disk.dir().join(name));
    for method in METHODS {
        for direct in [false, true] {
            noise_file(&ballast, 8 << 20, 0);
            let mut stream = WriteStream::builder().method(method.parse()?).build()?;
            let file = stream.create(&path, FileOptions::new().direct(direct))?;
            for number in 0..768 {
                stream.buffer(&file, number)?.fill(number as u8);
            }
            let said = stream.checkpoint().unwrap_err().to_string();
            assert_names(&said, "/data", "No space left");
            assert!(stream.dirty() > 0);
            fs::remove_file(&ballast)?;
            rustix::fs::syncfs(&file)?;
            stream.checkpoint()?;
            let expected: Vec<_> = (0..768).map(|number| [number as u8; 8192]).collect();
            assert!(
                fs::read(&path)? == expected.concat(),
                "{method}, direct {direct}"
            );
            drop((file, stream));
            fs::remove_file(&path)?;
            rustix::fs::syncfs(fs::File::open(disk.dir())?)?;
        }
    }
    Ok(())
}

#[test]
fn a_failed_fsync_stays_failed_although_the_kernel_would_now_say_yes() -> Result<()> {
    let disk = small_disk()?;
    for method in MethodKind::ALL {
        let path = disk.dir().join(method.name());
        noise_file(&path, 8192, 0);
        let mut stream = WriteStream::builder().method(method).build()?;
        let file = stream.open(&path, FileOptions::new())?;
        disk.fail_writes(extents(&path)?[0].clone())?;
        stream.write(&file, 0, &[1; 8192])?;
        let failed =
            |result| matches!(result, Err(Error::Sync { path: named, .. }) if named == path);
        assert!(failed(stream.checkpoint()));
        disk.heal()?;
        rustix::fs::fsync(&file)?;
        assert!(failed(stream.checkpoint()));
    }
    Ok(())
}

#[test]
fn a_disk_that_fails_during_a_workload_ends_it_with_the_files_name() -> Result<()> {
    let disk = small_disk()?;
    let workloads = ["checkpoint", "checkpoint-random", "vacuum", "wal"];
    let modes = workloads
        .iter()
        .flat_map(|workload| [(workload, "--direct"), (workload, "")]);
    for ((workload, mode), turn) in modes.zip([0, 1, 2, 3, 1, 2, 3, 0]) {
        let method = METHODS[turn];
        let files = if *workload == "wal" { "" } else { "--files 1" };
        let options = format!(
            "--workload {workload} --method {method} {mode} {files} --size 1MiB --duration 1m --interval 50ms --json"
        );
        let mut command = write(disk.dir(), &options);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        lines.next().expect("a line of progress")?;
        let file = disk.dir().join(&names(disk.dir())[0]).join("000-00000");
        extents(&file)?
            .into_iter()
            .try_for_each(|bytes| disk.fail_writes(bytes))?;
        let said = lines.last().expect("an error")?;
        let output = child.wait_with_output()?;
        disk.heal()?;
        assert_eq!(
            (output.status.code(), output.stdout.len()),
            (Some(1), 0),
            "{options}"
        );
        assert_names(&said, &file.display().to_string(), "Input/output error");
        assert!(names(disk.dir()).is_empty());
    }
    Ok(())
}

#[test]
fn a_copy_to_or_from_a_failing_disk_names_the_file_and_makes_no_copy() -> Result<()> {
    let dir = scratch();
    let good = dir.path().join("good");
    noise_file(&good, 1 << 20, 0);
    for mode in ["", "--buffered"] {
        let disk = small_disk()?;
        disk.fail_writes(0..DISK_BYTES)?;
        let said = refusal(&mut copy(&good, &disk.dir().join("copy"), mode));
        assert_names(&said, "/mount/copy", "Input/output error");
        assert!(!disk.dir().join("copy").exists());
    }
    let disk = small_disk()?;
    let bad = disk.dir().join("bad");
    noise_file(&bad, 1 << 20, 0);
    let start = extents(&bad)?[0].start;
    disk.fail_reads(start..start + 1)?;
    let said = refusal(&mut copy(&bad, &dir.path().join("copy"), "--direct"));
    assert_names(&said, "/mount/bad", "Input/output error");
    assert_eq!(names(dir.path()), ["good"]);
    Ok(())
}
