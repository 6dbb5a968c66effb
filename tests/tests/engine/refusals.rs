//! Hosts that refuse a ring, or the memory for one. Each restriction is put on one thread.

use std::thread;

use ringtune_tests::product::{self, NOBODY};
use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};
use uring_engine::{MethodKind, Policy};

use crate::rig::{self, Data};

fn in_a_thread(test: impl FnOnce() + Send) {
    thread::scope(|scope| drop(scope.spawn(test)));
}

/// Asserts that `io_uring` is refused for `cause`, and that `auto` says so and goes on.
fn falls_back(data: &Data, cause: &str) {
    let refused = rig::builder(MethodKind::IoUring, Policy::PG19).build();
    let message = refused.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
    let engine = rig::engine(MethodKind::Auto, Policy::PG19);
    assert_eq!(engine.method(), MethodKind::Worker);
    assert!(engine.notes().concat().contains(cause));
    data.scan(&engine, false);
}

/// Makes one system call fail with EPERM, in this thread and those that it starts.
#[expect(unsafe_code, reason = "installs a seccomp filter")]
fn deny(call: libc::c_long) {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which is valid for the call.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    product::require(result == 0, "this kernel has no seccomp filters");
}

#[test]
fn a_seccomp_filter_is_named_and_auto_goes_on_with_workers() {
    let data = Data::of_blocks(50);
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter] {
        in_a_thread(|| {
            deny(call);
            falls_back(&data, "a seccomp filter denies it");
        });
    }
}

#[test]
fn a_filter_that_denies_only_registration_costs_nothing_but_speed() {
    let data = Data::of_blocks(50);
    in_a_thread(|| {
        deny(libc::SYS_io_uring_register);
        let engine = rig::engine(MethodKind::IoUring, Policy::ASYNC);
        data.scan(&engine, true);
        data.scan(&engine, false);
        assert!(engine.notes().concat().contains("plain buffers"));
    });
}

#[test]
fn a_user_with_64_kib_of_lockable_memory_reads_into_plain_buffers() {
    product::require_root();
    let data = Data::of_blocks(50);
    let usual = getrlimit(Resource::Memlock);
    let small = Rlimit {
        current: Some(64 << 10),
        ..usual
    };
    // The limit is the process's, but root's threads are exempt.
    setrlimit(Resource::Memlock, small).unwrap();
    in_a_thread(|| {
        rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
        // The user's other processes may leave no room even for a ring, and then a note says that.
        let engine = rig::engine(MethodKind::Auto, Policy::PG19);
        data.scan(&engine, true);
        let notes = engine.notes().concat();
        assert!(notes.contains("RLIMIT_MEMLOCK is 64 KiB"), "{notes}");
    });
    setrlimit(Resource::Memlock, usual).unwrap();
}
