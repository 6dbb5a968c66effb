//! Picks the processes of one server, or of one name, out of a frame.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use super::{Frame, Task};
use crate::kernel::{Shapes, Snapshot, Totals};
use crate::text;

/// The kernel cuts a process's name to this length.
const NAME_BYTES: usize = 15;

/// Part of a process's name, a pid, or a server: its first process, its service or its data folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter(String);

impl FromStr for Filter {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        match typed.trim() {
            "" => Err("give a process's name, a pid, a service or a data folder"),
            words => Ok(Self(words.into())),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::excerpt(&self.0))
    }
}

impl Filter {
    /// Whether it picks this process. Without its `task`, its server is not known.
    pub fn picks(&self, pid: u32, name: &str, task: Option<&Task>) -> bool {
        if let Ok(number) = self.0.parse::<u32>() {
            let is_server = task.is_some_and(|task| task.server_pid == number);
            return pid == number || is_server || name == self.0;
        }
        let (wanted, name) = (self.0.to_lowercase(), name.to_lowercase());
        let is_folder = |folder: &String| {
            let (folder, wanted) = (folder.to_lowercase(), wanted.trim_end_matches('/'));
            folder == wanted || folder.ends_with(&format!("/{wanted}"))
        };
        let is_service = |service: &String| {
            let (service, wanted) = (service.to_lowercase(), wanted.trim_end_matches(".service"));
            service == wanted || service.starts_with(&format!("{wanted}@"))
        };
        name.contains(&wanted)
            || (name.len() == NAME_BYTES && wanted.starts_with(&name))
            || task.is_some_and(|task| {
                task.folder.iter().any(is_folder) || task.service.iter().any(is_service)
            })
    }

    /// Leaves in `frame` only the processes that it picks, and makes the totals theirs. Devices,
    /// files, opcodes and the timings of a request's parts are not counted by process, and stay.
    ///
    /// Gives the place that each remaining subject had.
    pub fn apply(&self, frame: &mut Frame) -> Vec<usize> {
        let all = std::mem::take(&mut frame.tasks);
        let tasks: HashMap<_, _> = all.iter().map(|task| (task.pid, task)).collect();
        let mut picked = HashSet::new();
        let mut picks = |pid: u32, name: &str| {
            let is_picked = self.picks(pid, name, tasks.get(&pid).copied());
            picked.extend(is_picked.then_some(pid));
            is_picked
        };
        frame.tasks = Vec::from_iter(all.iter().filter(|t| picks(t.pid, &t.name)).cloned());
        if let Some(kernel) = &mut frame.kernel {
            // The row with the id 0 adds up many processes.
            (kernel.rings).retain(|ring| ring.id != 0 && picks(ring.pid, &ring.name));
            kernel.outside.retain(|user| picks(user.pid, &user.name));
            add_up(kernel);
            frame.bytes = kernel.uring.bytes;
        }
        let users: HashSet<_> = frame.tasks.iter().map(|task| task.uid).collect();
        frame.scans.retain(|scans| {
            users.contains(&scans.name.uid)
                || self.picks(0, "postgres", None)
                || scans.name.database.eq_ignore_ascii_case(&self.0)
        });
        let mut places = Vec::new();
        for (place, subject) in std::mem::take(&mut frame.subjects).into_iter().enumerate() {
            let is_picked = match subject.pid {
                Some(pid) => picks(pid, subject.name.trim_end_matches(&format!(" {pid}"))),
                // One that is no process is a command's own stream, or the scans on a device.
                None if subject.stream.is_some() => frame.kernel.is_some() && frame.bytes > 0,
                None => !frame.scans.is_empty(),
            };
            if is_picked {
                places.push(place);
                frame.subjects.push(subject);
            }
        }
        if frame.kernel.is_none() {
            frame.bytes = frame.stream_bytes();
        }
        let concerns = |words: &str| named_pid(words).is_none_or(|pid| picked.contains(&pid));
        frame.findings.retain(|found| concerns(&found.evidence));
        frame.limit.take_if(|limit| !concerns(limit));
        frame.filter = Some(self.0.clone());
        places
    }
}

fn add_up(kernel: &mut Snapshot) {
    let (mut totals, mut shapes) = (Totals::default(), Shapes::default());
    for ring in &kernel.rings {
        totals += ring.totals;
        shapes.merge(&ring.shapes);
    }
    kernel.uring.shapes = shapes;
    kernel.set_totals(totals);
}

/// The one process that a finding is about. One that holds for others too has none.
fn named_pid(words: &str) -> Option<u32> {
    let (_, rest) = words.split_once(" (pid ")?;
    let pid = rest.split_once(')')?.0.parse().ok();
    pid.filter(|_| !rest.contains(" other process"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::{Finding, Severity};
    use crate::frame::Subject;
    use crate::kernel::Ring;
    use crate::{Direction, Policy};

    fn backend() -> Task {
        Task {
            pid: 71,
            name: "postgres".into(),
            server_pid: 70,
            folder: Some("/var/lib/postgresql/18/main".into()),
            service: Some("postgresql@18-main".into()),
            ..Task::default()
        }
    }

    #[test]
    fn a_name_a_pid_or_any_name_of_its_server_picks_a_process() {
        let picks = |typed: &str| {
            let filter: Filter = typed.parse().unwrap();
            filter.picks(71, "postgres", Some(&backend()))
        };
        let folder = "/var/lib/postgresql/18/main/";
        let service = "postgresql@18-main.service";
        for typed in [" Postgres ", "gres", "71", "70", folder, "18/main", service] {
            assert!(picks(typed), "{typed}");
        }
        for typed in ["fio", "7", "/var/lib/postgresql/18/mai", "lib", "18", "/"] {
            assert!(!picks(typed), "{typed}");
        }
        let long: Filter = "a-very-long-program-name".parse().unwrap();
        assert!(long.picks(1, "a-very-long-pro", None));
        assert!(" ".parse::<Filter>().is_err());
    }

    #[test]
    fn the_totals_subjects_and_findings_become_those_of_the_picked() {
        let (mut frame, mut kernel) = (Frame::default(), Snapshot::default());
        for (pid, name, bytes) in [(9, "fio", 500), (71, "postgres", 20)] {
            let mut ring = Ring::default();
            (ring.id, ring.pid, ring.name) = (pid, pid, name.into());
            ring.totals.reads.bytes = bytes;
            kernel.rings.push(ring);
            let mut subject = Subject::new(format!("{name} {pid}"), Direction::Read, Policy::PG19);
            subject.pid = Some(pid);
            frame.subjects.push(subject);
            let evidence = format!("{name} (pid {pid}): it waits.");
            (frame.findings).push(Finding::new(name, Severity::Info, evidence, ""));
        }
        (frame.kernel, frame.tasks) = (Some(kernel), vec![backend()]);
        assert_eq!("70".parse::<Filter>().unwrap().apply(&mut frame), [1]);
        assert_eq!(frame.bytes, 20);
        let ids = Vec::from_iter(frame.findings.iter().map(|finding| &finding.id));
        assert_eq!(ids, ["postgres"]);
    }
}
