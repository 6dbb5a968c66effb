//! Adds to frames what /proc shows of their processes. It reads with the rights of whoever looks,
//! so it shows them nothing that `ps` would not.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::time::{Duration, Instant};

use ringtune_model::frame::{Frame, Task};

use super::launch::user_name;
use super::process;

/// A process can change its name, user and command line, so they are read again after this long.
const FRESH: Duration = Duration::from_secs(1);
/// But only for so many in a frame, which bounds the cost of a crowd.
const MOST_REFRESHED: usize = 8;
/// A process that is out of the frames for this long is forgotten.
const KEPT: Duration = Duration::from_secs(10);
const LONGEST_COMMAND_BYTES: u64 = 1024;
const MOST_ANCESTORS: usize = 8;
const MOST_USERS: usize = 4096;

/// The processes that the latest frames have named.
pub struct Tasks {
    most: usize,
    with_commands: bool,
    /// Ours, unless /proc is that of another.
    pid_namespace: Option<u64>,
    known: HashMap<u32, Known>,
    users: HashMap<u32, String>,
}

struct Known {
    task: Task,
    read_at: Instant,
    /// The last look at its processor time.
    cpu_ns: u64,
    seen_at: Instant,
    /// One of its rings. A process that takes over its pid has others.
    ring: Option<u32>,
}

impl Tasks {
    /// Describes the `most` busiest processes of each frame.
    pub fn new(most: usize, with_commands: bool) -> Self {
        let own = std::process::id().to_string();
        let is_ours = fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*own);
        Self {
            most,
            with_commands,
            pid_namespace: process::pid_namespace().filter(|_| is_ours),
            known: HashMap::new(),
            users: HashMap::new(),
        }
    }

    /// Fills in `frame.tasks`, if its pids mean here what they meant where it was made.
    pub fn describe(&mut self, frame: &mut Frame) {
        if self.pid_namespace.is_none() || frame.pid_namespace != self.pid_namespace {
            return;
        }
        let (now, named) = (Instant::now(), busiest(frame, self.most));
        self.known.retain(|_, known| now - known.seen_at < KEPT);
        let read_at = |(pid, _): &(u32, _)| Some((self.known.get(pid)?.read_at, *pid));
        let mut stalest: Vec<_> = named.iter().filter_map(read_at).collect();
        stalest.retain(|(read_at, _)| now - *read_at >= FRESH);
        stalest.sort_unstable();
        stalest.truncate(MOST_REFRESHED);
        for (pid, ring) in named {
            let is_stale = stalest.iter().any(|stale| stale.1 == pid);
            frame.tasks.extend(self.look(pid, ring, is_stale, now));
        }
    }

    fn look(&mut self, pid: u32, ring: Option<u32>, is_stale: bool, now: Instant) -> Option<Task> {
        let before = self.known.remove(&pid);
        let cpu_ns = process::cpu_ns(pid)?;
        let before = before.filter(|before| before.cpu_ns <= cpu_ns);
        let cores = before.as_ref().map(|before| {
            (cpu_ns - before.cpu_ns) as f64 / (now - before.seen_at).as_nanos().max(1) as f64
        });
        let known_ring = before.as_ref().and_then(|before| before.ring);
        let (task, read_at) = match before {
            Some(before) if !is_stale && ring.is_none_or(|_| ring == known_ring) => {
                (before.task, before.read_at)
            }
            _ => (self.read(pid)?, now),
        };
        let known = Known {
            task: task.clone(),
            read_at,
            cpu_ns,
            seen_at: now,
            ring: ring.or(known_ring),
        };
        self.known.insert(pid, known);
        Some(Task { cores, ..task })
    }

    fn read(&mut self, pid: u32) -> Option<Task> {
        let mut task = look_up(pid)?;
        if self.users.len() == MOST_USERS {
            self.users.clear();
        }
        let user = self.users.entry(task.uid);
        task.user = user.or_insert_with(|| user_name(task.uid)).clone();
        task.command = self.with_commands.then(|| command(pid)).flatten();
        Some(task)
    }
}

/// The running processes that moved most bytes, each with its first ring.
fn busiest(frame: &Frame, most: usize) -> Vec<(u32, Option<u32>)> {
    let mut all = HashMap::<u32, (u64, Option<u32>)>::new();
    let mut add = |pid, bytes: u64, ring: Option<u32>| {
        let (sum, first) = all.entry(pid).or_default();
        (*sum, *first) = (sum.saturating_add(bytes), first.or(ring));
    };
    if let Some(kernel) = &frame.kernel {
        for ring in kernel.rings.iter().filter(|ring| !ring.exited) {
            add(ring.pid, ring.totals.file().bytes, Some(ring.id));
        }
        for user in &kernel.outside {
            add(user.pid, user.bytes(), None);
        }
    }
    for pid in frame.subjects.iter().filter_map(|subject| subject.pid) {
        add(pid, 0, None);
    }
    all.remove(&0);
    let mut all = Vec::from_iter(all);
    all.sort_unstable_by_key(|(pid, (bytes, _))| (Reverse(*bytes), *pid));
    let busiest = all.into_iter().take(most);
    busiest.map(|(pid, (_, ring))| (pid, ring)).collect()
}

/// A process's name, user id and server.
pub fn look_up(pid: u32) -> Option<Task> {
    let (name, uid) = process::identify(pid)?;
    let namesake_above = |pid: &u32| {
        let parent = stat(*pid)?.1;
        (stat(parent)?.0 == name).then_some(parent)
    };
    let line = std::iter::successors(Some(pid), namesake_above);
    // Each of a server's processes works in its data folder.
    let is_postgres = matches!(&*name, "postgres" | "postmaster");
    let folder = is_postgres.then(|| fs::read_link(format!("/proc/{pid}/cwd")).ok());
    Some(Task {
        pid,
        uid,
        server_pid: line.take(MOST_ANCESTORS).last()?,
        folder: folder.flatten().map(|path| path.to_string_lossy().into()),
        service: service(&fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default()),
        name,
        ..Task::default()
    })
}

/// A process's name and parent.
fn stat(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    Some((name.into(), rest.split_whitespace().nth(1)?.parse().ok()?))
}

/// The innermost unit, if that is a service. A login's processes are in a scope.
fn service(cgroups: &str) -> Option<String> {
    let is_unit = |part: &&str| part.ends_with(".service") || part.ends_with(".scope");
    let unit = cgroups
        .lines()
        .find_map(|line| line.rsplit('/').find(is_unit))?;
    unit.strip_suffix(".service").map(String::from)
}

fn command(pid: u32) -> Option<String> {
    let (file, mut bytes) = (File::open(format!("/proc/{pid}/cmdline")).ok()?, Vec::new());
    (file.take(LONGEST_COMMAND_BYTES).read_to_end(&mut bytes)).ok()?;
    let command = String::from_utf8_lossy(&bytes).replace('\0', " ");
    Some(command.trim_end().to_owned()).filter(|command| !command.is_empty())
}

#[cfg(test)]
mod tests {
    use ringtune_model::frame::Subject;
    use ringtune_model::{Direction, Policy};

    use super::*;

    fn about_us(pid_namespace: Option<u64>) -> Frame {
        let mut subject = Subject::new("us", Direction::Read, Policy::PG19);
        subject.pid = Some(std::process::id());
        Frame {
            subjects: vec![subject],
            pid_namespace,
            ..Frame::default()
        }
    }

    #[test]
    fn a_second_look_has_the_processor_time_and_the_command_is_never_saved() {
        let mut tasks = Tasks::new(1, true);
        let [first, second] = [(); 2].map(|()| {
            let mut frame = about_us(process::pid_namespace());
            tasks.describe(&mut frame);
            frame.tasks.remove(0)
        });
        assert_eq!(first.cores, None);
        assert!(second.cores.unwrap() > 0.0);
        let program = std::env::args().next().unwrap();
        assert!(second.command.as_ref().unwrap().starts_with(&program));
        assert!(!serde_json::to_string(&second).unwrap().contains(&program));
    }

    #[test]
    fn the_pids_of_another_namespace_are_not_looked_up() {
        for other in [None, Some(1)] {
            let mut frame = about_us(other);
            Tasks::new(1, true).describe(&mut frame);
            assert_eq!(frame.tasks, []);
        }
    }

    #[test]
    fn a_login_is_no_service() {
        let database = "0::/system.slice/system-postgresql.slice/postgresql@18-main.service\n";
        assert_eq!(service(database).unwrap(), "postgresql@18-main");
        let login = "0::/user.slice/user@1000.service/app.slice/terminal.scope\n";
        assert_eq!(service(login), None);
    }
}
