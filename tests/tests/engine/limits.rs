//! Too few tasks, and too little memory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use ringtune_tests::product;
use rustix::process::{Resource, Uid, getpid};
use uring_engine::tune::{Autopilot, Config, Memory, Tuner};
use uring_engine::{Control, Direction, Engine, FileOptions, MethodKind, Policy, StreamOptions};

use crate::rig::{self, Data, METHODS, policy};

/// Runs `test` as a user who has no other process, and may have this many tasks.
fn with_tasks(tasks: u64, test: impl FnOnce()) {
    product::require_root();
    rig::in_a_child(|| {
        let user = (1 << 30) + getpid().as_raw_nonzero().get() as u32;
        rustix::thread::set_thread_uid(Uid::from_raw(user)).unwrap();
        rig::limit(Resource::Nproc, tasks);
        test();
    });
}

#[test]
fn every_method_and_policy_reads_with_any_number_of_tasks() {
    let data = Data::of_blocks(300);
    // The kernel may hand over every read of a file in memory.
    let in_memory = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    fs::write(&in_memory, &data.bytes).unwrap();
    fs::set_permissions(&in_memory, fs::Permissions::from_mode(0o644)).unwrap();
    for (method, tasks) in METHODS.into_iter().flat_map(|m| [1, 2, 3].map(|n| (m, n))) {
        with_tasks(tasks, || {
            for path in [&data.path, in_memory.path()] {
                let engine = rig::engine(method, Policy::ASYNC);
                let options = FileOptions::new().verify(|_, _| Ok(()));
                let file = engine.open_with(path, options).unwrap();
                for settings in ["workers=8", "workers=1", "complete=pool"] {
                    (engine.control()).set_policy(Direction::Read, policy(Policy::ASYNC, settings));
                    let stream = engine.stream(file.all_blocks(), StreamOptions::new().bulk(true));
                    assert!(stream.map(|block| data.check(&block.unwrap())).eq(0..300));
                }
            }
        });
    }
}

#[test]
fn with_no_task_to_spare_polling_ends_and_the_limit_is_named() {
    let data = Data::of_blocks(300);
    with_tasks(1, || {
        let engine = rig::engine(MethodKind::IoUring, Policy::ASYNC);
        let file = data.open(&engine, false);
        let mut stream = engine.stream(file.all_blocks(), StreamOptions::new());
        for number in 0..300 {
            let block = loop {
                match stream.poll_next() {
                    std::task::Poll::Ready(delivery) => break delivery.unwrap().0,
                    std::task::Poll::Pending => rig::await_descriptor(&engine),
                }
            };
            assert_eq!(data.check(&block.unwrap()), number);
        }
        let tuner = Tuner::new(Config::default(), Memory::default());
        let refusal = Autopilot::start(&Control::default(), Direction::Read, tuner).unwrap_err();
        let uringlet = rig::engine(MethodKind::Uringlet, Policy::ASYNC);
        for said in [
            engine.notes().concat(),
            uringlet.notes().concat(),
            refusal.to_string(),
        ] {
            assert!(said.contains("ulimit -u"), "{said}");
        }
    });
}

#[test]
fn with_too_few_tasks_run_does_under_async_what_it_does_under_inline() {
    let (data, folder) = (Data::of_blocks(300), product::scratch());
    let program = product::unprivileged(folder.path());
    let user = (1 << 30) + std::process::id();
    let crc = format!("{:08x}", crc32fast::hash(&data.bytes));
    let passes = |tasks: u32, policy| {
        let mut command = Command::new("prlimit");
        (command.arg(format!("--nproc={tasks}"))).arg(program.get_program());
        command.args(["run", "--verify=crc32", "--json", "--policy", policy]);
        let output = command.arg(&data.path).uid(user).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains(&crc) && output.status.success()
    };
    let fewest = (1..20).find(|&tasks| passes(tasks, "inline"));
    assert!(passes(fewest.expect("inline never passes"), "async"));
}

#[test]
fn a_pool_whose_tables_do_not_fit_in_memory_is_an_error() {
    rig::in_a_child(|| {
        let pages = fs::read_to_string("/proc/self/statm").unwrap();
        let pages: u64 = pages.split(' ').next().unwrap().parse().unwrap();
        let (used, pool) = (pages * rustix::param::page_size() as u64, 16 << 30);
        rig::limit(Resource::As, used + pool + (16 << 20));
        let builder = Engine::builder().block_size(512).pool_bytes(pool as usize);
        let message = builder.build().unwrap_err().to_string();
        assert!(message.starts_with("cannot allocate a pool"), "{message}");
    });
}
