//! The settings that choose each program's policy, and profiles from other hosts.

use std::fs;
use std::path::PathBuf;

use ringtune_model::profile::{Entry, Machine};
use ringtune_model::{Direction, Policy, Profile, Regime, Source};
use ringtune_tests::postgres::Requests;
use ringtune_tests::product::{self, NOBODY, refusal, ringtune};
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::postgres::report;

/// A profile with a depth that no tuner would choose, for whichever regime a noisy machine shows.
pub fn marked(depth: u32) -> Profile {
    let mut marked = Policy::default();
    marked.depth = depth;
    let sources = Source::ALL
        .iter()
        .flat_map(|source| [1, 2, 4, 8, 16].map(|run| Regime::new(*source, run)));
    let regimes = sources.flat_map(|plain| {
        (0..8).map(move |marks| {
            let mut regime = plain;
            (regime.slow_device, regime.heavy_consumer, regime.spare_core) =
                (marks & 1 > 0, marks & 2 > 0, marks & 4 > 0);
            regime
        })
    });
    let entry = |regime| Entry::new(Direction::Read, regime, marked);
    let mut machine = Machine::default();
    machine.cpus = Some(999);
    Profile::new(machine, regimes.map(entry).collect())
}

fn saved(agent: &Agent, name: &str, profile: &Profile) -> PathBuf {
    profile.save(agent.path(name)).unwrap();
    agent.path(name)
}

fn reload(agent: &Agent, settings: &str) {
    let reloads = || agent.ask("status")["host"]["reloads"].as_u64();
    let before = reloads();
    agent.configure(&format!("{BRISK}{settings}"));
    agent.signal(Signal::HUP);
    wait_until("the settings are taken", || reloads() > before);
}

#[test]
fn each_program_gets_the_policy_that_the_settings_give_it() {
    let agent = Agent::running(&format!("{BRISK}policy = 'async'"));
    let (requests, environment) = (Requests::build(&[]), agent.environment());
    let start = || Dialogue::liburing(&requests, &environment);
    let mut steered = start();
    assert!(
        steered.hands_over(),
        "a policy for all holds from the first read"
    );
    let [mut store, mut other] =
        ["store", "other"].map(|name| Dialogue::embedder(&agent, NOBODY, name));
    let follows = |embedder: &mut Dialogue, policy: Policy| {
        wait_until("it has the policy", || {
            embedder.state()["policy"] == json!(policy)
        });
    };
    follows(&mut store, Policy::ASYNC);

    let profile = marked(23);
    saved(&agent, "fleet.toml", &profile);
    reload(
        &agent,
        "policy = 'async'\n[program.Store]\npolicy = 'fleet.toml'\n[program.requests]\nobserve = true",
    );
    follows(&mut store, profile.entries[0].policy);
    follows(&mut other, Policy::ASYNC);
    assert!(!steered.hands_over() && !start().hands_over());
    let row = wait_for("it is still watched", || agent.tuned(steered.pid()));
    assert_eq!(row["policy_name"], "observe");
    assert_eq!(agent.tuned(store.pid()).unwrap()["trials"], 0);
    wait_until("the profile is warned of", || {
        agent.log().contains("cpus 999")
    });

    reload(
        &agent,
        "observe = true\n[program.requests]\nobserve = false\npolicy = 'async'",
    );
    assert!(steered.hands_over());
    follows(&mut store, Policy::default());
    agent.ask("off");
    assert!(!steered.hands_over());

    agent.configure("policy = '/no/such.toml'");
    assert!(refusal(agent.command("agent").arg("--check")).contains("/no/such.toml"));
    agent.signal(Signal::HUP);
    wait_until("the reload is refused", || {
        agent.log().contains("/no/such.toml")
    });
}

#[test]
fn a_bound_that_is_passed_moves_a_program_that_would_be_left_as_it_is() {
    for bound in [
        "max_p99 = '1ns'",
        "[program.reader]\nmax_cpu_per_gib = '1ms'",
    ] {
        let agent = Agent::running(BRISK);
        let mut reader = Dialogue::reader(&agent, &agent.data(), 3000);
        wait_until("it sets its own pace, and so has no trials", || {
            agent
                .tuned(reader.pid())
                .is_some_and(|row| row["activity"] == "paced")
        });
        reload(&agent, bound);
        wait_until(bound, || !reader.hands_over());
    }
}

#[test]
fn an_observed_server_keeps_its_own_depth_and_off_still_stops_its_hints() {
    let agent = Agent::running(BRISK);
    let orders = || fs::read_to_string(agent.path("agent.depths")).unwrap();
    let has_order = |order: &str| orders().lines().any(|line| line == order);
    agent.send_report(&report(1, "t", 1));
    wait_until("the device is known", || has_order("1 -1"));
    agent.pin_where(
        |name| name.starts_with("postgres"),
        ringtune_model::Key::Depth,
        "7",
    );
    assert!(has_order("1 7"));
    reload(&agent, "[program.postgres]\nobserve = true");
    assert!(has_order("1 -1"), "{}", orders());
    agent.ask("off");
    assert!(has_order("1 0"), "{}", orders());
}

fn import(agent: &Agent, file: PathBuf) -> std::process::Command {
    let mut command = ringtune(["profile", "import", "--socket"]);
    command.arg(agent.path("agent.sock")).arg(file);
    command
}

#[test]
fn a_running_agent_tunes_on_from_an_imported_profile_and_loses_nothing() {
    let mut agent = Agent::prepare(BRISK);
    let own = agent.path(&format!(
        "agent.state/profiles/embedded-{NOBODY}-store.toml"
    ));
    let learned = Entry::new(
        Direction::Write,
        Regime::new(Source::Direct, 4),
        Policy::ASYNC,
    );
    fs::create_dir_all(own.parent().unwrap()).unwrap();
    Profile::new(Machine::detect(None), vec![learned])
        .save(&own)
        .unwrap();
    agent.start();
    agent.ask("freeze");
    let mut store = Dialogue::embedder(&agent, NOBODY, "store");
    wait_for("it is tuned", || agent.tuned(store.pid()));

    let file = saved(&agent, "fleet.toml", &marked(23));
    let mut unprivileged = product::unprivileged(agent.folder());
    unprivileged.args(import(&agent, file.clone()).get_args());
    assert!(refusal(&mut unprivileged).contains("only root"));
    let said = product::succeed(import(&agent, file).args(["--program", "STORE"]));
    assert!(
        String::from_utf8_lossy(&said.stdout).contains("tunes store on"),
        "{said:?}"
    );
    wait_until("it has the imported policy", || {
        store.state()["policy"]["depth"] == 23
    });

    let mut other = Dialogue::embedder(&agent, NOBODY, "other");
    wait_until("another program's load is known", || {
        agent
            .tuned(other.pid())
            .is_some_and(|row| row["regime"].is_object())
    });
    assert_eq!(other.state()["policy"], json!(Policy::default()));
    agent.ask("thaw");
    wait_until("it is tuned on", || {
        agent.tuned(store.pid()).unwrap()["trials"] != 0
    });
    agent.stop(Signal::TERM);
    let entries = Profile::load(&own).unwrap().entries;
    assert!(
        entries
            .iter()
            .any(|entry| (entry.name(), entry.policy) == (learned.name(), learned.policy))
    );
}

#[test]
fn a_profile_that_is_imported_first_is_warned_of_and_used_by_the_next_agent() {
    let mut agent = Agent::prepare(BRISK);
    product::succeed(&mut import(
        &agent,
        saved(&agent, "fleet.toml", &marked(23)),
    ));
    agent.start();
    let log = agent.log();
    assert!(
        log.contains("different machine") && log.contains("cpus 999"),
        "{log}"
    );
    let _store = Dialogue::embedder(&agent, NOBODY, "store");
    wait_until("it gets the imported policy", || {
        agent.log().contains("depth 16 → 23")
    });
}
