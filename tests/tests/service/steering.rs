//! Programs that are started with the steering library.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use ringtune_model::Key;
use ringtune_tests::postgres::{self, Cluster, Requests};
use ringtune_tests::product::NOBODY;
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_for, wait_until};
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Has the agent hand every read of the program over.
pub fn steer(agent: &Agent, program: &mut Dialogue) {
    wait_until("the agent has found the program", || {
        program.hands_over();
        agent.tuned(program.pid()).is_some()
    });
    agent.pin(program.pid(), Key::AsyncShare, "1");
    agent.pin(program.pid(), Key::AsyncBlocks, "1");
    wait_until("its reads are handed over", || program.hands_over());
}

#[test]
fn only_a_program_that_opted_in_is_steered_whichever_starts_first() {
    let (mut agent, requests) = (Agent::prepare(BRISK), Requests::build(&[]));
    let mut program = Dialogue::liburing(&requests, &agent.environment());
    assert!(!program.hands_over());
    let mut bystander = Dialogue::liburing(&requests, &[]);

    agent.start();
    assert!(!bystander.hands_over());
    steer(&agent, &mut program);
    assert!(!bystander.hands_over() && agent.tuned(bystander.pid()).is_none());

    // No wait here: `off` holds by the time that it returns.
    agent.ask("off");
    assert!(!program.hands_over());
    agent.ask("thaw");
    wait_until("thaw brings the policy back", || program.hands_over());

    agent.stop(Signal::KILL);
    wait_until("a dead agent means stock", || !program.hands_over());
    agent.start();
    steer(&agent, &mut program);
    agent.stop(Signal::TERM);
    assert!(!program.hands_over());
}

/// Takes every number for a namespace up to `last`, for as long as the files are kept.
#[expect(unsafe_code, reason = "unshares")]
fn take_namespace_numbers(last: u64) -> Vec<File> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let take = move || {
        let mut taken = Vec::<File>::new();
        while taken
            .last()
            .is_none_or(|file| file.metadata().unwrap().ino() < last)
        {
            // SAFETY: only the host's name stops being shared, and only by this thread.
            unsafe { unshare_unsafe(UnshareFlags::NEWUTS) }.unwrap();
            taken.push(File::open("/proc/thread-self/ns/uts").unwrap());
        }
        taken
    };
    std::thread::spawn(take).join().unwrap()
}

#[test]
fn containers_whose_processes_have_one_pid_are_told_apart() {
    let (agent, requests) = (Agent::running(BRISK), Requests::build(&[]));
    let environment = agent.environment();
    let start = |_| {
        let mut program = Dialogue::contained(&requests, &environment);
        program.hands_over();
        program
    };
    let mut programs: Vec<_> = (0..8).map(start).collect();
    // The rest get namespaces whose numbers end in the same bits.
    let first = fs::metadata(format!("/proc/{}/ns/pid_for_children", programs[0].pid()));
    let _taken = take_namespace_numbers(first.unwrap().ino() + 1023);
    programs.extend((0..8).map(start));
    wait_until("each is steered", || {
        for program in &mut programs {
            program.hands_over();
        }
        agent.ask("status")["host"]["steered"] == 16
    });
}

#[test]
fn a_program_that_has_ended_is_not_counted_as_steered() {
    let (agent, requests) = (Agent::running("interval = '10s'"), Requests::build(&[]));
    let mut program = Dialogue::liburing(&requests, &agent.environment());
    steer(&agent, &mut program);
    assert_eq!(agent.ask("status")["host"]["steered"], 1);
    drop(program);
    assert_eq!(agent.ask("status")["host"]["steered"], 0);
}

#[test]
fn a_postgresql_that_pg_ctl_starts_in_the_background_is_steered() {
    let (agent, cluster) = (Agent::running(BRISK), Cluster::create().unwrap());
    // So few buffers that every scan reads, and so shallow that PostgreSQL itself hands nothing over.
    cluster
        .configure("shared_buffers = 1MB\neffective_io_concurrency = 1")
        .unwrap();
    postgres::output(
        cluster
            .command("pg_ctl")
            .envs(agent.environment())
            .args(["start", "--log"])
            .arg(cluster.log()),
    )
    .unwrap();
    cluster.fill("t", 5000).unwrap();

    let scan = "DO $$ BEGIN LOOP ASSERT (SELECT sum(i) FROM t) = 12502500; END LOOP; END $$";
    let mut session = cluster
        .psql()
        .args(["--command", scan])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let asked = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'DO%'";
    let backend = wait_for("the scans have started", || {
        cluster.sql(asked).unwrap().parse().ok()
    });
    let row = wait_for("the backend is steered", || agent.tuned(backend));
    assert_eq!(
        (&row["kind"], &row["uid"], &row["name"]),
        (&"steered".into(), &NOBODY.into(), &"postgres".into())
    );

    // The share of the next thousand reads that are handed over.
    let share = || {
        let count = |name| {
            agent
                .metric(&format!(
                    "ringtune_process_{name}_total{{process=\"postgres\"}}"
                ))
                .unwrap_or(0.0)
        };
        let before = (count("forced_async"), count("submitted"));
        wait_until("it has read on", || count("submitted") > before.1 + 1000.0);
        (count("forced_async") - before.0) / (count("submitted") - before.1)
    };
    agent.pin(backend, Key::AsyncShare, "1");
    agent.pin(backend, Key::AsyncBlocks, "1");
    wait_until("its reads are handed over", || share() > 0.9);
    agent.ask("off");
    wait_until("its reads are its own again", || share() < 0.1);

    assert!(
        session.try_wait().unwrap().is_none(),
        "a scan gave a wrong sum"
    );
    cluster.stop().unwrap();
    session.wait().unwrap();
}
