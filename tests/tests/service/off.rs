//! Off means off, and stop means stop.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::thread;

use ringtune_model::{Direction, Policy};
use ringtune_tests::postgres::Steer;
use ringtune_tests::product::{self, refusal};
use ringtune_tests::service::{Agent, BRISK, PATIENCE, TaskGroup, wait_until};
use rustix::process::Signal;
use serde_json::Value;
use uring_engine::wire::{Channel, Request};

/// What `before` gives is kept for one round.
fn race_freeze_against_off<T>(socket: &Path, rounds: u32, before: impl Fn() -> T) {
    let ask = |request, start: &Barrier| {
        let mut channel = Channel::connect(socket, PATIENCE, 1 << 20).unwrap();
        start.wait();
        channel.request(&request).unwrap();
        channel.reply::<Value>().unwrap()["mode"].take()
    };
    for round in 0..rounds {
        assert_eq!(ask(Request::Thaw, &Barrier::new(1)), "tuning");
        let (_kept, start) = (before(), Barrier::new(8));
        thread::scope(|scope| {
            for _ in 0..7 {
                scope.spawn(|| ask(Request::Freeze, &start));
            }
            ask(Request::Off, &start);
        });
        assert_eq!(
            ask(Request::Status, &Barrier::new(1)),
            "off",
            "round {round}"
        );
    }
}

#[test]
fn freeze_racing_off_leaves_it_off() {
    let mut agent = Agent::running(BRISK);
    // With many embedders a change of mode takes long, and so the requests meet.
    let embedder = |_| {
        let (mut channel, direction, stock) = (agent.connect(), Direction::Read, Policy::default());
        channel
            .request(&Request::Tune { direction, stock })
            .unwrap();
        channel.reply::<Value>().unwrap();
        channel
    };
    let embedders = || (0..32).map(embedder).collect::<Vec<_>>();
    race_freeze_against_off(&agent.path("agent.sock"), 100, embedders);
    agent.stop(Signal::KILL);
    agent.start();
    assert_eq!(agent.ask("status")["mode"], "off");

    let mut command = product::ringtune(["steer", "--policy", "async"]);
    let mut steer = Steer::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()), ["cat"]);
    wait_until("it has started", || steer.said().contains("s "));
    race_freeze_against_off(&steer.policy_file().with_extension("sock"), 200, || ());
    steer.report();
}

/// A small disk, which is unmounted when this is dropped.
struct Disk<'a>(&'a Path);

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(self.0, rustix::mount::UnmountFlags::DETACH);
    }
}

#[test]
fn off_outlasts_a_restart_on_a_full_disk() {
    let mut agent = Agent::prepare(&format!("{BRISK}record = false"));
    let state = agent.path("agent.state");
    fs::create_dir(&state).unwrap();
    let options = "size=1m,nr_inodes=32,mode=755";
    product::succeed(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", options, "none"])
            .arg(&state),
    );
    let _disk = Disk(&state);
    agent.start();
    let fill = || {
        let _ = fs::write(state.join("filler"), vec![1; 1 << 20]);
        (0..32).for_each(|number| drop(fs::write(state.join(number.to_string()), "")));
    };
    fill();
    assert_eq!(agent.ask("off")["mode"], "off");
    agent.stop(Signal::KILL);
    agent.start();
    assert_eq!(agent.ask("status")["mode"], "off");

    // Any other mode is saved once there is room.
    assert!(refusal(&mut agent.command("thaw")).contains("will not outlast a restart"));
    fs::remove_file(state.join("filler")).unwrap();
    wait_until("the mode is saved", || {
        fs::read_to_string(state.join("mode.toml"))
            .unwrap()
            .contains("tuning")
    });
}

#[test]
fn off_works_when_no_thread_can_start() {
    let (group, agent) = (TaskGroup::create(), Agent::running(BRISK));
    group.add(agent.pid());
    group.limit(1);
    let ([shell, words @ ..], off) = (group.wrapper(), agent.command("off"));
    product::succeed(
        Command::new(shell)
            .args(words)
            .arg(off.get_program())
            .args(off.get_args()),
    );
    assert_eq!(agent.ask("status")["mode"], "off");
    assert!(refusal(&mut agent.command("top")).contains("limit on tasks"));
}

#[test]
fn sigterm_stops_an_agent_whose_log_is_full() {
    let mut agent = Agent::prepare(BRISK);
    let (_unread, mut log) = io::pipe().unwrap();
    let room = rustix::pipe::fcntl_setpipe_size(&log, 4096).unwrap();
    log.write_all(&vec![b'\n'; room]).unwrap();
    let child = agent.command("agent").stderr(log).spawn().unwrap();
    agent.adopt(child);
    wait_until("it records, though it cannot log", || {
        let played = product::ringtune(["replay", "--json"])
            .arg(agent.path("agent.state/agent.rec"))
            .output()
            .unwrap();
        serde_json::from_slice::<Value>(&played.stdout)
            .is_ok_and(|report| report["frames"].as_u64() > Some(2))
    });
    assert!(agent.stop(Signal::TERM).success());
    assert!(!agent.path("agent.sock").exists());
}
