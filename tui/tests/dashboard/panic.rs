//! A panic on any thread gives the terminal back before it is told.

use std::process::Command;
use std::{env, thread};

use ringtune_tui::Terminal;

const INNER: &str = "RINGTUNE_TEST_PANICS";

/// The test runs itself again, on a terminal that `script` provides.
#[test]
fn a_panic_is_told_on_the_main_screen_with_the_modes_restored() {
    if env::var_os(INNER).is_some() {
        let _terminal = Terminal::open(drop).unwrap();
        let _ = thread::spawn(|| panic!("the last words")).join();
        // Without destructors, only the panic itself can have restored anything.
        std::process::exit(0);
    }
    let shell =
        format!(r#"stty rows 24 cols 80; stty -g; "${INNER}" --nocapture panic::; echo; stty -g"#);
    let mut script = Command::new("script");
    script.args(["--quiet", "--command", &shell, "/dev/null"]);
    script
        .env("SHELL", "/bin/sh")
        .env(INNER, env::current_exe().unwrap());
    let output = script.output().expect("not run: script is missing");
    let shown = String::from_utf8_lossy(&output.stdout);

    let steps =
        ["\x1b[?1049h", "\x1b[?1049l", "\x1b[?25h", "the last words"].map(|step| shown.find(step));
    assert!(steps[0].is_some() && steps.is_sorted(), "{shown:?}");
    assert_eq!(
        shown.lines().next(),
        shown.lines().last(),
        "the modes changed"
    );
}
