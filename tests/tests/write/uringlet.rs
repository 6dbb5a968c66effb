//! uringlet, with a request that really blocks on a disk.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use ringtune_tests::product::{noise_file, scratch};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use rustix::fs::{Advice, fadvise};
use uring_engine::{Control, Engine, FileOptions, MethodKind, Policy, Ramp, StreamOptions};

#[test]
fn cached_reads_finish_while_an_earlier_one_waits_for_the_disk() -> Result<()> {
    let disk = SlowDisk::builder()
        .size(16 << 20)
        .filesystem(Filesystem::Ext4)
        .start()?;
    let dir = scratch();
    let [cold, cached] = [disk.dir(), dir.path()].map(|folder| folder.join("data"));
    noise_file(&cold, 8192, 0);
    noise_file(&cached, 10 * 8192, 1);

    let mut policy = Policy::default();
    (policy.combine, policy.ramp) = (1, Ramp::Fixed);
    let engine = Engine::builder().method(MethodKind::Uringlet);
    let engine = engine.control(&Control::new(policy)).build()?;
    let finished = Arc::new(Mutex::new(Vec::new()));
    let noting = |first: u64| {
        let finished = Arc::clone(&finished);
        FileOptions::new().verify(move |number, _| {
            finished.lock().unwrap().push(first + number);
            Ok(())
        })
    };
    let (cold, cached) = (
        engine.open_with(cold, noting(0))?,
        engine.open_with(cached, noting(1))?,
    );
    fadvise(&cold, 0, None, Advice::DontNeed)?;
    disk.set_delay(Duration::from_secs(1))?;
    let blocks = cold.all_blocks().chain(cached.all_blocks());
    engine
        .stream(blocks, StreamOptions::new())
        .try_for_each(|block| block.map(drop))?;
    disk.set_delay(Duration::ZERO)?;

    let mut finished = finished.lock().unwrap().clone();
    assert_eq!(finished.pop(), Some(0));
    finished.sort_unstable();
    assert_eq!(finished, Vec::from_iter(1..=10));
    Ok(())
}
