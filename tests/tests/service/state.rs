//! The state folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

use ringtune_tests::product::{self, NOBODY, refusal};
use ringtune_tests::service::{Agent, BRISK};
use rustix::process::Signal;

#[test]
fn a_folder_that_another_user_could_change_is_refused() {
    let open = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    let give = |path: &Path| chown(path, Some(NOBODY), None).unwrap();
    let flaws: [&dyn Fn(&Path); 8] = [
        &|state| open(state, 0o777),
        &|state| open(state, 0o1777),
        &|state| open(state, 0o775),
        &|state| give(state),
        &|state| open(state.parent().unwrap(), 0o777),
        &|state| give(state.parent().unwrap()),
        &|state| {
            fs::write(state.join("preload.so"), "").unwrap();
            give(&state.join("preload.so"));
        },
        &|state| {
            let theirs = state.with_file_name("theirs");
            fs::create_dir(&theirs).unwrap();
            fs::rename(state, theirs.join("state")).unwrap();
            symlink("theirs/state", state).unwrap();
            give(&theirs);
        },
    ];
    for (number, flaw) in flaws.iter().enumerate() {
        let agent = Agent::prepare("");
        let state = agent.path("above/state");
        fs::create_dir_all(&state).unwrap();
        flaw(&state);
        // The first ends by itself, even if it is not refused.
        for options in [&["--environment"][..], &[]] {
            let said = refusal(
                agent
                    .command("agent")
                    .arg("--state")
                    .arg(&state)
                    .args(options),
            );
            assert!(
                said.contains("can write to") && said.contains("above"),
                "{number}: {said}"
            );
        }
        assert!(!agent.path("agent.sock").exists() && !state.join("profiles").exists());
    }
}

#[test]
fn a_folder_of_the_first_release_opens_whole() {
    let fixture = product::checkout().join("tests/data/state-v1");
    let mut agent = Agent::prepare(BRISK);
    let state = agent.path("agent.state");
    product::succeed(
        Command::new("cp")
            .args(["-r", "--no-preserve=mode"])
            .args([&fixture, &state]),
    );
    let frames = |folder: &Path| {
        let played =
            product::json(product::ringtune(["replay", "--json"]).arg(folder.join("agent.rec")));
        played["frames"].as_u64().unwrap()
    };
    assert_eq!(frames(&fixture), 7);

    agent.start();
    let status = agent.ask("status");
    assert_eq!(status["mode"], "frozen");
    assert_eq!(status["host"]["troubles"], serde_json::json!({}));
    assert!(!agent.log().contains("afresh"), "{}", agent.log());
    agent.stop(Signal::TERM);
    assert!(frames(&state) > 7);
    for name in [
        "agent.rec",
        "mode.toml",
        "profiles/embedded-65534-store.toml",
    ] {
        let [now, then] = [&state, &fixture].map(|folder| fs::read(folder.join(name)).unwrap());
        assert!(now.starts_with(&then), "{name}");
    }
}
