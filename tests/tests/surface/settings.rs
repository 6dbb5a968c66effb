//! The service's settings, and the variables that bring a program under it.

use std::fs;

use ringtune_tests::product::{ringtune, scratch};
use ringtune_tests::service::Agent;

use crate::listing::{assert_kept, broken};

fn holds(setting: &str) -> bool {
    let folder = scratch();
    let file = folder.path().join("agent.toml");
    fs::write(&file, setting).unwrap();
    let mut check = ringtune(["agent", "--check", "--config"]);
    check.arg(file).output().unwrap().status.success()
}

#[test]
fn every_released_setting_is_taken() {
    assert_kept(&broken(include_str!("released/settings.txt"), holds));
}

#[test]
fn a_setting_that_is_unknown_or_of_another_type_is_caught() {
    assert_eq!(
        broken("record = true\ngone = true\nrecord = [1]", holds),
        ["gone = true", "record = [1]"]
    );
}

#[test]
fn the_agent_prints_the_released_variables() {
    let printed = Agent::prepare("").environment();
    assert_kept(&broken("LD_PRELOAD\nRINGTUNE_POLICY", |variable| {
        printed.iter().any(|(name, _)| name == variable)
    }));
}
