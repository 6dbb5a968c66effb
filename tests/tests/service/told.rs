//! What the operator is told: the gain, whose policy is shown, the log, and steering that is gone.

use std::collections::BTreeSet;
use std::time::Duration;

use ringtune_model::frame::{Command, Frame, Mode};
use ringtune_model::{Gain, Policy};
use ringtune_tests::postgres::{Cluster, Requests};
use ringtune_tests::product::{self, NOBODY, refusal, ringtune};
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};
use uring_engine::wire::Request;

use crate::postgres::report;

fn said(command: &mut std::process::Command) -> String {
    String::from_utf8_lossy(&product::succeed(command).stdout).into()
}

/// Makes the agent miss the steering of a program called `requests`, for as long as that is kept.
pub fn lose_steering(agent: &Agent, requests: &Requests) -> Dialogue {
    let mut steered = Dialogue::liburing(requests, &agent.environment());
    wait_until("it is steered", || {
        steered.hands_over();
        agent.tuned(steered.pid()).is_some()
    });
    drop(steered);
    let restarted = Dialogue::liburing(requests, &[]);
    wait_until("it is missed", || agent.ask("status")["gone"] != json!([]));
    restarted
}

#[test]
fn short_processes_measure_one_gain_log_each_event_once_and_keep_their_policy_when_frozen() {
    let agent = Agent::running(BRISK);
    assert!(said(&mut agent.command("status")).contains("no measured gain"));
    let data = agent.data();
    let gain: Gain = wait_for("a gain is proven", || {
        let _connection = Dialogue::reader(&agent, &data, 0);
        std::thread::sleep(Duration::from_millis(900));
        let gain = agent.ask("status")["programs"][0]["gain"].take();
        serde_json::from_value(gain).ok().filter(Gain::is_proven)
    });
    assert_eq!(gain.against, Policy::PG18);

    agent.ask("freeze");
    agent.ask("freeze");
    let status = said(&mut agent.command("status"));
    assert!(
        status.contains("reader (user 0), steered reads: ") && status.contains("% of the load"),
        "{status}"
    );
    let changes = || agent.log().matches("tuner").count();
    let mut counts = BTreeSet::new();
    for _ in 0..4 {
        let mut connection = Dialogue::reader(&agent, &data, 0);
        wait_until("a new process has the held policy", || {
            !connection.hands_over()
        });
        counts.insert(changes());
    }
    // One more may be for a load that only differs by whether a core is free.
    assert!(counts.len() <= 2 && changes() > 0, "{}", agent.log());
    assert_eq!(agent.log().matches("frozen: ").count(), 1);
    assert_eq!(agent.ask("off")["gain"], Value::Null);
}

#[test]
fn the_process_that_reads_is_shown_first_and_status_can_pick_one() {
    let (agent, requests) = (Agent::running(BRISK), Requests::build(&[]));
    let environment = agent.environment();
    let mut idle: Vec<_> = (0..20)
        .map(|_| Dialogue::liburing(&requests, &environment))
        .collect();
    let reader = Dialogue::reader(&agent, &agent.data(), 0);
    let status = wait_for("all are steered", || {
        idle.iter_mut().for_each(|process| _ = process.hands_over());
        Some(agent.ask("status")).filter(|status| status["host"]["steered"] == 21)
    });
    assert_eq!(status["tuned"][0]["pid"], reader.pid());
    let picked =
        |filter: &str| product::json(agent.command("status").args(["--json", "--filter", filter]));
    let [by_name, by_pid] = [picked("REQUESTS"), picked(&reader.pid().to_string())];
    assert_eq!(by_name["tuned"].as_array().unwrap().len(), 20);
    for (status, name) in [(by_name, "requests"), (by_pid, "reader")] {
        let programs = status["programs"].as_array().unwrap();
        assert!(
            programs.len() == 1 && programs[0]["name"] == name,
            "{status}"
        );
    }
}

#[test]
fn a_server_that_is_restarted_without_the_variables_is_missed_until_it_is_dismissed() {
    let (mut agent, cluster) = (Agent::running(BRISK), Cluster::create().unwrap());
    cluster.configure("shared_buffers = 1MB").unwrap();
    let environment = agent.environment();
    let variables = Vec::from_iter(environment.iter().map(|(name, value)| (&**name, &**value)));
    let restart = |variables| {
        cluster.stop().unwrap();
        cluster.start_with(variables).unwrap();
    };
    let gone = |agent: &Agent| agent.ask("status")["gone"].as_array().unwrap().clone();
    cluster.start_with(&variables).unwrap();
    cluster.fill("t", 2000).unwrap();
    wait_until("it is steered", || {
        cluster.sql("SELECT sum(i), pg_sleep(0.1) FROM t").unwrap();
        agent.ask("status")["programs"][0]["name"] == "postgres"
    });
    assert_eq!(gone(&agent), [] as [Value; 0]);
    restart(&variables[..1]);
    assert_eq!(gone(&agent)[0]["lacks"], "RINGTUNE_POLICY");
    restart(&variables);
    assert!(gone(&agent).is_empty());

    agent.stop(Signal::TERM);
    restart(&[]);
    agent.start();
    let missed = &gone(&agent)[0];
    assert_eq!(
        (&missed["name"], &missed["uid"]),
        (&json!("postgres"), &json!(NOBODY))
    );
    assert!(said(&mut agent.command("status")).contains("is no longer steered"));
    let mut check = ringtune(["check", "--pid", &missed["pid"].to_string(), "--state"]);
    let checked = said(check.arg(agent.path("agent.state")));
    for words in [
        "is no longer steered",
        "not steered: it was started without LD_PRELOAD",
    ] {
        assert!(checked.contains(words), "{checked}");
    }
    assert_eq!(agent.log().matches("is no longer steered").count(), 1);

    assert!(refusal(agent.unprivileged("dismiss").arg("postgres")).contains("only root"));
    assert!(refusal(agent.command("dismiss").arg("other")).contains("no program called"));
    product::succeed(agent.command("dismiss").arg("postgres"));
    agent.stop(Signal::KILL);
    agent.start();
    assert!(gone(&agent).is_empty());
}

#[test]
fn a_second_server_that_never_opted_in_is_not_missed() {
    let (agent, requests) = (Agent::running(BRISK), Requests::build(&[]));
    let elsewhere = Requests::build(&[]);
    drop(lose_steering(&agent, &requests));
    let mut both = [
        Dialogue::liburing(&requests, &agent.environment()),
        Dialogue::liburing(&elsewhere, &[]),
    ];
    both.iter_mut().for_each(|process| _ = process.hands_over());
    assert_eq!(agent.ask("status")["gone"], json!([]));
}

#[test]
fn the_extensions_saving_is_called_an_estimate() {
    let agent = Agent::running(BRISK);
    let mut bytes = report(1, "t", 5);
    bytes[280..].copy_from_slice(&1_500_000_000_u64.to_ne_bytes());
    (0..2).for_each(|_| agent.send_report(&bytes));
    wait_until("it is added up", || {
        agent.ask("status")["programs"][0]["saved_ns_estimate"] == 3_000_000_000_u64
    });
    let status = said(&mut agent.command("status"));
    assert!(status.contains("of waiting saved (an estimate"), "{status}");
}

#[test]
fn with_nothing_tuned_there_is_nothing_to_save_and_frames_still_show_the_mode() {
    let agent = Agent::running(BRISK);
    let mut channel = agent.connect();
    let mut obey = |command| {
        channel.request(&Request::Command(command)).unwrap();
        let answer: String = channel.reply().unwrap();
        channel.request(&Request::Frame).unwrap();
        (answer, channel.reply::<Frame>().unwrap().mode)
    };
    assert!(obey(Command::SaveProfile).0.starts_with("nothing to save"));
    assert_eq!(obey(Command::Freeze).1, Some(Mode::Frozen));
    assert_eq!(obey(Command::Thaw).1, Some(Mode::Tuning));
}
