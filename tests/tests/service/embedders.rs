//! Programs that embed the engine and connect.

use std::fs;

use ringtune_model::{Direction, Key, Policy, Profile};
use ringtune_tests::product::NOBODY;
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::policies::marked;

fn is_stock(embedder: &mut Dialogue) -> bool {
    embedder.state()["policy"] == json!(Policy::default())
}

fn pin(agent: &Agent, embedder: &mut Dialogue) {
    agent.pin(embedder.pid(), Key::Depth, "23");
    wait_until("the embedder follows the agent", || {
        embedder.state()["policy"]["depth"] == 23
    });
}

#[test]
fn an_embedder_follows_the_agent_and_is_stock_without_it() {
    let mut agent = Agent::prepare(BRISK);
    let mut embedder = Dialogue::embedder(&agent, NOBODY, "store");
    wait_until("it reads with no agent", || embedder.state()["ios"] != 0);
    assert!(embedder.state()["trouble"].is_string() && is_stock(&mut embedder));

    agent.start();
    pin(&agent, &mut embedder);
    agent.ask("off");
    wait_until("off makes it stock", || is_stock(&mut embedder));
    assert_eq!(
        agent.tuned(embedder.pid()).unwrap()["policy"],
        json!(Policy::default())
    );
    agent.ask("thaw");
    wait_until("thaw brings the policy back", || {
        embedder.state()["policy"]["depth"] == 23
    });

    agent.signal(Signal::STOP);
    wait_until("a silent agent means stock", || is_stock(&mut embedder));
    agent.stop(Signal::KILL);
    agent.start();
    pin(&agent, &mut embedder);
    assert!(embedder.state()["trouble"].is_null());
    agent.stop(Signal::TERM);
    wait_until("no agent means stock", || is_stock(&mut embedder));
}

#[test]
fn an_embedder_gets_the_probes_figures_for_itself_alone() {
    let agent = Agent::running(BRISK);
    let mut busy = Dialogue::embedder(&agent, NOBODY, "busy");
    wait_until("its neighbour is far ahead", || {
        busy.state()["kernel"]["reads"]["submitted"].as_u64() > Some(5000)
    });
    let mut late = Dialogue::embedder(&agent, NOBODY - 1, "late");
    let counted = wait_for("it has the probes' figures", || {
        late.state()["kernel"]["reads"]["submitted"].as_u64()
    });
    assert!((1..=late.state()["ios"].as_u64().unwrap()).contains(&counted));
}

#[test]
fn what_is_learned_is_saved_and_applied_after_a_restart() {
    let mut agent = Agent::running(BRISK);
    let _embedder = Dialogue::embedder(&agent, NOBODY, "store");
    let path = agent.path(&format!(
        "agent.state/profiles/embedded-{NOBODY}-store.toml"
    ));
    let profile = wait_for("a profile is saved", || Profile::load(&path).ok());
    assert_eq!(profile.entries[0].direction, Direction::Read);
    agent.stop(Signal::KILL);

    fs::remove_file(&path).unwrap();
    marked(23).save(&path).unwrap();
    agent.start();
    let warning = "store.toml: the profile is from a different machine (cpus 999";
    assert!(agent.log().contains(warning), "{}", agent.log());
    wait_until("it gets the saved policy", || {
        agent.log().contains("depth 16 → 23")
    });
}
