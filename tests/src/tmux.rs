//! A real terminal for a command to draw on: a private tmux server with one pane.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::product::require;

/// How long anything may take to appear. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs the command, notes its process, its status and the terminal's modes before and after,
/// and keeps the pane open.
const WRAPPER: &str = r#"notes=$1; shift
trap : INT
stty -g > "$notes/modes-before"
sh -c 'echo $$ > "$0/pid"; exec "$@"' "$notes" "$@"
status=$?
stty -g > "$notes/modes-after"
echo $status > "$notes/status"
exec sleep 600"#;

/// A command running in a pane. The server ends when this is dropped.
#[derive(Debug)]
pub struct Tmux {
    notes: TempDir,
}

impl Tmux {
    /// Runs `command`, a program and its arguments, in a terminal of this size.
    pub fn start(columns: u16, rows: u16, command: &[&dyn AsRef<OsStr>]) -> Self {
        let installed = Command::new("tmux").arg("-V").output().is_ok();
        require(installed, "tmux is not installed");
        let tmux = Self {
            notes: TempDir::new().expect("a temporary folder"),
        };
        let settings = tmux.path("settings");
        fs::write(&settings, "set -g status off\nset -g escape-time 0\n").expect("settings");
        let mut start = tmux.client();
        start.arg("-f").arg(settings).args(["new-session", "-d"]);
        start.args(["-x", &columns.to_string(), "-y", &rows.to_string()]);
        start
            .args(["sh", "-c", WRAPPER, "sh"])
            .arg(tmux.notes.path());
        start.args(command.iter().map(|word| word.as_ref()));
        assert!(
            start.status().expect("tmux runs").success(),
            "tmux did not start"
        );
        tmux
    }

    /// The text on the screen.
    pub fn screen(&self) -> String {
        self.ask(&["capture-pane", "-p"])
    }

    /// The screen with the escape sequences for its colours.
    pub fn coloured_screen(&self) -> String {
        self.ask(&["capture-pane", "-p", "-e", "-N"])
    }

    /// Waits until the screen shows `text`, and returns the screen.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    /// Waits until the screen passes `test`, and returns it. `what` names the wish in a failure.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut test: impl FnMut(&str) -> bool) -> String {
        self.poll(what, || Some(self.screen()).filter(|screen| test(screen)))
    }

    /// Presses keys, named as tmux names them: `q`, `Enter`, `Down`, `C-c`.
    pub fn press(&self, keys: &[&str]) {
        self.ask(&[&["send-keys", "--"], keys].concat());
    }

    /// Types `text` as it stands.
    pub fn type_text(&self, text: &str) {
        self.ask(&["send-keys", "-l", "--", text]);
    }

    /// Changes the terminal's size.
    pub fn resize(&self, columns: u16, rows: u16) {
        self.ask(&[
            "resize-window",
            "-x",
            &columns.to_string(),
            "-y",
            &rows.to_string(),
        ]);
    }

    /// The value of a tmux format, such as `#{pane_title}`.
    pub fn show(&self, format: &str) -> String {
        self.ask(&["display-message", "-p", format])
            .trim_end()
            .to_owned()
    }

    /// The command's process.
    #[track_caller]
    pub fn pid(&self) -> i32 {
        self.poll("the command to start", || self.number("pid"))
    }

    /// Sends the command a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid()).expect("a process"), signal).expect("it is running");
    }

    /// Waits for the command to end, and returns its status as a shell gives it.
    #[track_caller]
    pub fn wait_for_exit(&self) -> i32 {
        self.poll("the command to end", || self.number("status"))
    }

    /// Checks that the ended command left the screen, the cursor and the modes as it found them.
    #[track_caller]
    pub fn assert_restored(&self) {
        self.poll("the main screen and the cursor", || {
            (self.show("#{alternate_on} #{cursor_flag}") == "0 1").then_some(())
        });
        let modes = |name| fs::read_to_string(self.path(name)).expect("the command has ended");
        assert_eq!(
            modes("modes-before"),
            modes("modes-after"),
            "the terminal's modes changed"
        );
    }

    #[track_caller]
    fn poll<T>(&self, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(found) = look() {
                return found;
            }
            assert!(
                Instant::now() < deadline,
                "waited in vain for {what}:\n{}",
                self.screen()
            );
            sleep(Duration::from_millis(40));
        }
    }

    fn number(&self, name: &str) -> Option<i32> {
        fs::read_to_string(self.path(name))
            .ok()?
            .strip_suffix('\n')?
            .parse()
            .ok()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.notes.path().join(name)
    }

    fn client(&self) -> Command {
        let mut client = Command::new("tmux");
        client
            .env_remove("TMUX")
            .env_remove("NO_COLOR")
            .env("LC_ALL", "C.UTF-8");
        client.arg("-u").arg("-S").arg(self.path("socket"));
        client
    }

    fn ask(&self, arguments: &[&str]) -> String {
        let output = self.client().args(arguments).output().expect("tmux runs");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "tmux {arguments:?}: {complaint}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.client().arg("kill-server").output();
    }
}
