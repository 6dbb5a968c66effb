//! Programs that are tuned well get no warning. `postgres.rs` has that test for PostgreSQL.

use std::process::Command;
use std::time::Duration;

use ringtune_tests::fio::Job;
use ringtune_tests::product::{noise_file, succeed};

use crate::rig::{FILE_BYTES, Tracer, slow_data};

#[test]
fn fios_usual_jobs() {
    let (_disk, data) = slow_data(Duration::from_millis(1));
    for options in [
        "rw=randread bs=4k direct=1 iodepth=32",
        "rw=randrw bs=8k direct=1 iodepth=16",
        "rw=read bs=128k direct=1 iodepth=8",
        "rw=randwrite bs=4k direct=1 iodepth=16 fsync=32",
        "rw=read bs=4k invalidate=1 iodepth=4",
        "rw=randread bs=4k invalidate=1 iodepth=16",
        "rw=read bs=1m invalidate=0 iodepth=32",
    ] {
        let pairs = options
            .split(' ')
            .filter_map(|option| option.split_once('='));
        let job = pairs.fold(Job::new(&data.path), |job, (key, value)| {
            job.set(key, value)
        });
        let job = job.lasting(Duration::from_millis(400));
        Tracer::over(|| drop(job.run().expect("fio runs"))).assert_no_warning(options);
    }
}

#[test]
fn qemu_img_as_it_measures_and_converts_an_image() {
    let (_disk, data) = slow_data(Duration::from_millis(1));
    let image =
        |name: &str| format!("driver=raw,file.filename={name},file.aio=io_uring,cache.direct=on");
    let (source, copy) = (image("data"), image("copy"));
    noise_file(&data.folder.path().join("copy"), FILE_BYTES, 2);
    for arguments in [
        "bench -f raw -i io_uring -t none -d 16 -c 2000 -s 4k -S 64k data",
        "bench -f raw -i io_uring -t none -d 16 -c 1000 -s 8k -w data",
        &format!("convert -n -W -t none -T none --image-opts {source} --target-image-opts {copy}"),
    ] {
        let mut command = Command::new("qemu-img");
        command.args(arguments.split(' ')).current_dir(&data.folder);
        Tracer::over(|| drop(succeed(&mut command))).assert_no_warning(arguments);
    }
}
