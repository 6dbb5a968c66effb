//! Starts a command as the user who invoked sudo, and holds it until the probes are on.

mod account;
mod held_output;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use ringtune_model::text;
use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use crate::os::thread;
use crate::os::usage;
use account::Account;
pub use account::user_name;
pub use held_output::HeldOutput;

/// A command that has not been started.
pub struct Launch {
    command: Command,
    account: Option<Account>,
    own_session: bool,
}

/// A process that exists, and has not run any of its program. Dropping this ends it.
pub struct Held {
    pid: u32,
    name: String,
    go: PipeWriter,
    spawner: JoinHandle<io::Result<std::process::Child>>,
}

/// A running command. Dropping this leaves it running.
pub struct Child(std::process::Child);

impl Launch {
    /// A program and its arguments. Under sudo it will run as the invoking user.
    pub fn new(words: &[OsString]) -> Self {
        let mut command = Command::new(words.first().map_or(OsStr::new(""), OsString::as_os_str));
        command.args(words.iter().skip(1));
        Self {
            command,
            account: None,
            own_session: false,
        }
    }

    /// Runs it as this user instead, if one is named.
    pub fn user(mut self, name: Option<&str>) -> Result<Self> {
        self.account = name.map(Account::named).transpose()?;
        Ok(self)
    }

    /// Sets a variable in its environment.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives it a session of its own, out of reach of the terminal's signals.
    pub fn own_session(mut self) -> Self {
        self.own_session = true;
        self
    }

    /// Sends its output to our stderr, to keep stdout for a report.
    pub fn stdout_to_stderr(mut self) -> Self {
        self.command.stdout(io::stderr());
        self
    }

    /// Gives it no input and sends all its output to `file`, to keep the terminal for a dashboard.
    pub fn output_to(mut self, file: &std::fs::File) -> io::Result<Self> {
        self.command.stdin(std::process::Stdio::null());
        self.command
            .stdout(file.try_clone()?)
            .stderr(file.try_clone()?);
        Ok(self)
    }

    /// Creates the process, which then waits for [`Held::release`].
    #[expect(unsafe_code, reason = "code that runs between fork and exec")]
    pub fn hold(self) -> Result<Held> {
        let Self {
            mut command,
            account,
            own_session,
        } = self;
        let name = text::safe(&command.get_program().to_string_lossy());
        if name.is_empty() {
            return Err(usage::error("name the command to run after --"));
        }
        let account = account.map_or_else(Account::behind_sudo, |named| Ok(Some(named)))?;
        command.envs(account.iter().flat_map(Account::environment));

        let (mut pid_reader, pid_writer) = io::pipe()?;
        let (go_reader, go) = io::pipe()?;
        let our_end = go.as_raw_fd();
        let prepare = move || {
            // SAFETY: this is the child's copy, which nothing in the child uses again. While it
            // stayed open, the child could not notice that we had gone.
            unsafe { rustix::io::close(our_end) };
            if own_session {
                rustix::process::setsid()?;
            }
            account.as_ref().map_or(Ok(()), Account::assume)?;
            (&pid_writer).write_all(&std::process::id().to_ne_bytes())?;
            if (&go_reader).read_exact(&mut [0]).is_err() {
                // Ends the child at once, without running the parent's exit handlers.
                signal_hook::low_level::exit(1);
            }
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls: it neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        // `spawn` returns only once the program runs, so it needs a thread to wait in.
        let spawner = thread::spawn("launch", move || command.spawn())?;

        let mut pid = [0; 4];
        match pid_reader.read_exact(&mut pid) {
            Ok(()) => Ok(Held {
                pid: u32::from_ne_bytes(pid),
                name,
                go,
                spawner,
            }),
            Err(error) => Err(started(spawner, &name)
                .err()
                .unwrap_or_else(|| error.into())),
        }
    }
}

impl Held {
    /// The id that the command will have.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Lets it run.
    pub fn release(mut self) -> Result<Child> {
        // If it was killed while it waited, its status tells.
        let _ = self.go.write_all(&[1]);
        started(self.spawner, &self.name)
    }
}

fn started(spawner: JoinHandle<io::Result<std::process::Child>>, name: &str) -> Result<Child> {
    let outcome = spawner.join().map_err(|_| anyhow!("cannot start {name}"))?;
    outcome.map(Child).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::NotFound => "; check its name, or give its path, as sudo has its own PATH",
            ErrorKind::PermissionDenied => "; check that the user it runs as may execute it",
            _ => "",
        };
        anyhow!("cannot start {name}: {error}{remedy}")
    })
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Its status, if it has ended.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        self.0.try_wait().context("cannot wait for the command")
    }

    /// Sends it a signal, unless it has ended. If it leads a process group, those of the keyboard
    /// go to the whole group, as a terminal's do.
    pub fn signal(&mut self, number: i32) {
        if let (Ok(None), Some(signal)) = (self.0.try_wait(), Signal::from_named_raw(number)) {
            let pid = Pid::from_child(&self.0);
            // It can only fail if the process is already on its way out.
            let _ = match signal != Signal::TERM && getpgid(Some(pid)) == Ok(pid) {
                true => kill_process_group(pid, signal),
                false => kill_process(pid, signal),
            };
        }
    }
}

/// A command's status as our own; as in a shell, 128 plus the number of a signal that ended it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    shell_status(status).into()
}

/// The number that a shell gives for `status`.
pub fn shell_status(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.unwrap_or(1) as u8
}
