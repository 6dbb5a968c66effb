//! The extension with the real agent.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ringtune_model::frame::{Command, Frame};
use ringtune_model::{Key, Profile};
use ringtune_tests::postgres::extension::Counts;
use ringtune_tests::postgres::output;
use ringtune_tests::product::ringtune;
use ringtune_tests::service::{Agent, BRISK, wait_for, wait_until};
use rustix::process::Signal;
use uring_engine::wire::Request;

use crate::rig::{INDEX, Run, SlowServer};

struct Rig {
    agent: Agent,
    server: SlowServer,
}

impl Rig {
    fn start() -> Self {
        let (server, agent) = (SlowServer::start(18), Agent::running(BRISK));
        Self { agent, server }
    }

    /// A cold scan of about as many blocks as `rows`, in a new backend.
    fn scan(&self, setup: &str, rows: u32) -> Counts {
        self.server.evict();
        let socket = self.agent.path("agent.sock");
        let link = format!("SET ringtune.agent_socket = '{}'", socket.display());
        let statement = format!("SELECT pad FROM t WHERE a < {rows}");
        Run::of(
            &self.server.cluster,
            &format!("{INDEX}; {link}; {setup}"),
            &statement,
        )
        .counts
    }

    fn ordered(&self) -> Option<i32> {
        let device = fs::metadata(self.server.disk.dir()).unwrap().dev();
        let orders = fs::read_to_string(self.agent.path("agent.depths")).unwrap();
        let depth = |line: &str| line.strip_prefix(&format!("{device} "))?.parse().ok();
        orders.lines().find_map(depth)
    }

    /// Gives the dashboard's command for the one subject, and the frame before it.
    fn command(&self, command: Command) -> (Frame, Result<String, String>) {
        let mut channel = self.agent.connect();
        channel.request(&Request::Frame).unwrap();
        let frame = channel.reply().unwrap();
        channel.request(&Request::Command(command)).unwrap();
        (frame, channel.reply().map_err(|why| why.to_string()))
    }

    fn pin(&self, key: Key, value: &str) -> (Frame, Result<String, String>) {
        let (subject, value) = (0, value.into());
        self.command(Command::Set {
            subject,
            key,
            value,
        })
    }
}

#[test]
fn the_operators_commands_reach_the_scans_and_lapse_with_the_agent() {
    let mut rig = Rig::start();
    let first = rig.scan("", 1500);
    let row = wait_for("the device is tuned", || {
        rig.agent.ask("status")["tuned"].get(0).cloned()
    });
    let uid = fs::metadata(rig.server.cluster.data()).unwrap().uid();
    assert_eq!((&row["kind"], &row["uid"]), (&"hinted".into(), &uid.into()));

    let (frame, pinned) = rig.pin(Key::Depth, "2");
    pinned.unwrap();
    let scans = &frame.scans[0];
    assert_eq!((scans.name.uid, &*scans.name.table), (uid, "public.t"));
    // A report that finds the socket full goes with the next, and the last has none.
    assert!(
        (first.hinted / 2..=first.hinted).contains(&scans.counts.hinted),
        "{scans:?}"
    );
    let series = format!(
        "ringtune_postgres_hinted_blocks_total{{user=\"{uid}\",database=\"{}\",table=\"public.t\",query_id=\"{}\"}}",
        scans.name.database, scans.name.query_id
    );
    assert_eq!(rig.agent.metric(&series), Some(scans.counts.hinted as f64));
    assert!(
        rig.pin(Key::Combine, "2")
            .1
            .unwrap_err()
            .contains("only depth")
    );
    let held = rig.scan("", 300);
    assert!(held.hinted > 200 && held.in_flight <= 2.0, "{held:?}");
    assert_eq!(rig.scan("SET ringtune.enabled = off", 100).hinted, 0);

    rig.agent.ask("freeze");
    let (subject, key) = (0, Key::Depth);
    rig.command(Command::Release { subject, key }).1.unwrap();
    assert!(rig.scan("", 300).in_flight <= 2.0);
    rig.agent.ask("off");
    assert_eq!(rig.scan("", 100).hinted, 0);

    rig.agent.stop(Signal::KILL);
    std::thread::sleep(Duration::from_secs(2));
    let alone = rig.scan("", 600);
    assert!(alone.hinted > 400 && alone.in_flight > 3.0, "{alone:?}");

    // The next agent replaces what that one left, and leaves nothing.
    rig.agent.start();
    assert_eq!(rig.scan("", 100).hinted, 0);
    rig.agent.ask("thaw");
    assert!(rig.scan("", 300).hinted > 200);
    assert!(rig.agent.stop(Signal::TERM).success());
    for name in ["agent.depths", "agent.postgres"] {
        assert!(!rig.agent.path(name).exists());
    }
}

#[test]
fn the_knee_of_a_capped_disk_is_found_kept_and_given_up_with_the_cap() {
    let mut rig = Rig::start();
    let is_at_knee = |rig: &Rig| rig.ordered().is_some_and(|depth| (1..8).contains(&depth));
    let has_knee = |rig: &Rig| {
        let name = rig.server.disk.device().file_name().unwrap().display();
        let series = format!("ringtune_block_knee_depth{{device=\"{name}\",size=\"small\"}}");
        rig.agent.metric(&series).is_some_and(|knee| knee < 6.0)
    };
    rig.server.disk.set_cap(Some(1000)).unwrap();
    wait_until("the knee is found", || {
        rig.scan("", 1500);
        has_knee(&rig) && is_at_knee(&rig)
    });
    let counts = rig.scan("", 300);
    assert!(counts.hinted > 200 && counts.in_flight < 12.0, "{counts:?}");

    // The next agent knows it from the profile, whose export has the depth too.
    rig.agent.stop(Signal::TERM);
    let name = rig.server.disk.device().file_name().unwrap().display();
    let path = rig
        .agent
        .path(&format!("agent.state/profiles/device-{name}.toml"));
    let saved = Profile::load(&path).unwrap();
    assert!(saved.curves[0].points.len() > 1, "{saved:?}");
    let export = output(ringtune(["profile", "export", "--format", "postgresql"]).arg(&path));
    let depth = saved.entries[0].policy.depth;
    assert!(
        export
            .unwrap()
            .contains(&format!("ringtune.max_depth = {depth} "))
    );
    let known = "[curve.1]\nrequest_bytes = 8192\npoints = '1:500 2:1000 16:1000'";
    fs::write(
        &path,
        format!("version = 1\n{known}\ndevice = '{name}'\n[end]"),
    )
    .unwrap();
    rig.agent.start();
    rig.agent.ask("freeze");
    // Too few reads to teach it anything.
    rig.scan("", 12);
    assert_eq!(wait_for("the device has an order", || rig.ordered()), 3);
    rig.agent.ask("thaw");

    rig.server.disk.set_cap(None).unwrap();
    wait_until("scans go deep again", || {
        rig.scan("", 2300).in_flight > 16.0
    });
}
