//! What the agent makes of the devices and filesystems under the programs that it tunes.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use fuser::{FileAttr, FileType, ReplyAttr, ReplyData, Request, Session, SessionACL};
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_for, wait_until};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use ringtune_tests::{direct, product};
use rustix::mount::{MountFlags, UnmountFlags};
use uring_engine::{Control, Direction, Engine, FileOptions, Link, StreamOptions};

use crate::postgres::report;

#[test]
fn an_embedder_keeps_to_its_share_of_the_knee_and_has_its_gain_measured() {
    let agent = Agent::running(BRISK);
    let disk = SlowDisk::builder().delay(Duration::from_millis(1));
    let disk = disk
        .size(128 << 20)
        .filesystem(Filesystem::Ext4)
        .start()
        .unwrap();
    let path = disk.dir().join("data");
    product::noise_file(&path, 32 << 20, 1);
    disk.set_cap(Some(4000)).unwrap();

    // Its start is too shallow, and the cap is reached at a depth of 4 or so.
    let (control, done) = (Control::default(), Arc::new(AtomicBool::new(false)));
    let mut start = control.policy(Direction::Read);
    start.depth = 1;
    control.set_policy(Direction::Read, start);
    let _link = Link::start(&control, Direction::Read, agent.path("agent.sock")).unwrap();
    let reader = thread::spawn({
        let (control, done, path) = (control.clone(), Arc::clone(&done), path.clone());
        move || {
            let engine = Engine::builder().control(&control).pool_bytes(4 << 20);
            let engine = engine.build().unwrap();
            let file = engine
                .open_with(path, FileOptions::new().direct(true))
                .unwrap();
            let blocks = (0..).map(|step| file.block(step * 7 % file.blocks()));
            let blocks = blocks.take_while(|_| !done.load(Relaxed));
            (engine.stream(blocks, StreamOptions::new())).for_each(|block| drop(block.unwrap()));
        }
    });
    let row = || agent.tuned(std::process::id());
    let gain = wait_for("its gain is proven", || {
        Some(row()?["gain"].take()).filter(|gain| gain["low"].as_f64() > Some(1.0))
    });
    assert_eq!(gain["against"]["depth"], 1);

    // PostgreSQL's scans become the device's second user. Only their real I/O earns them a share.
    let scans = report(fs::metadata(disk.dir()).unwrap().dev(), "t", 1);
    let file = direct::open(&path).unwrap();
    let depth = || control.policy(Direction::Read).depth;
    let is_share = |depth| {
        let cut = format!("{depth}: the device's knee leaves each stream a depth of {depth}\n");
        depth <= 12 && agent.log().contains(&cut)
    };
    // Its tuner may give way to them before the agent knows the knee, and leave nothing to cut.
    wait_until("it is held to its share", || {
        wait_until("it uses the whole device", || depth() >= 4);
        // The agent knows a knee once it has seen one rate at two depths that are far apart.
        thread::sleep(Duration::from_secs(1));
        let (end, mut was_held) = (Instant::now() + Duration::from_secs(1), false);
        thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| {
                    while Instant::now() < end {
                        direct::read::<8192>(&file, 0).unwrap();
                    }
                });
            }
            while Instant::now() < end {
                agent.send_report(&scans);
                was_held |= is_share(depth());
                thread::sleep(Duration::from_millis(20));
            }
        });
        was_held
    });
    done.store(true, Relaxed);
    reader.join().unwrap();
}

/// A file of zeros that is served through the page cache, and by no block device.
struct Remote;

impl fuser::Filesystem for Remote {
    fn getattr(&mut self, _: &Request<'_>, ino: u64, _: Option<u64>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            size: 1 << 40,
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o400,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        };
        reply.attr(&Duration::from_secs(86_400), &attributes);
    }

    fn read(
        &mut self,
        _: &Request<'_>,
        _: u64,
        _: u64,
        _: i64,
        size: u32,
        _: i32,
        _: Option<u64>,
        reply: ReplyData,
    ) {
        thread::sleep(Duration::from_micros(300));
        reply.data(&vec![0; size as usize]);
    }
}

#[test]
fn reads_that_wait_for_a_file_server_are_cold() {
    let agent = Agent::running(BRISK);
    let path = agent.path("remote");
    File::create_new(&path).unwrap();
    let channel = File::options()
        .read(true)
        .write(true)
        .open("/dev/fuse")
        .unwrap();
    let options = format!(
        "fd={},rootmode=100000,user_id=0,group_id=0",
        channel.as_raw_fd()
    );
    let options = CString::new(options).unwrap();
    rustix::mount::mount("remote", &path, "fuse", MountFlags::RDONLY, &*options)
        .expect("not run: cannot mount a FUSE file");
    thread::spawn(move || Session::from_fd(Remote, channel.into(), SessionACL::All).run());
    let file = File::open(&path);
    rustix::mount::unmount(&path, UnmountFlags::DETACH).unwrap();

    let file = file.unwrap();
    let open = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    let reader = Dialogue::reader(&agent, open.as_ref(), 0);
    wait_until("its load is known to be cold", || {
        (agent.tuned(reader.pid())).is_some_and(|row| row["regime"]["source"] == "cold")
    });
}
