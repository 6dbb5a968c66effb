//! Reads the tables of files, and of processes that use a disk without io_uring.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use aya::Ebpf;
use aya::maps::MapData;
use ringtune_model::kernel::{DiskUser, File, Totals};

use crate::Error;
use crate::host::{self, Mount};
use crate::layout::{
    self, FileRecord, NAMING_CUT, NAMING_DEVICE, NAMING_FILESYSTEM, PATH_BYTES, UserRecord,
};
use crate::ledger::{Ledger, Record};
use crate::load::{share, take};

pub struct Files {
    files: Ledger<FileRecord>,
    paths: aya::maps::HashMap<MapData, u32, [u8; PATH_BYTES]>,
    users: Ledger<UserRecord>,
}

impl Files {
    /// `kept` rows of each kind outlast their records.
    pub fn open(ebpf: &mut Ebpf, kept: usize) -> Result<Self, Error> {
        Ok(Self {
            files: Ledger::new(share(ebpf, "rt_files")?, kept),
            paths: take(ebpf, "rt_paths")?,
            users: Ledger::new(share(ebpf, "rt_users")?, kept),
        })
    }

    /// The busiest first, and last a row for what `totals` has and they have not.
    pub fn files(&mut self, totals: &Totals, now_ns: u64) -> Vec<File> {
        let mut places = Places::default();
        let rows = self.files.read(now_ns, |index, record| {
            // A device has no path.
            let names = self
                .paths
                .get(&(index as u32), 0)
                .unwrap_or([0; PATH_BYTES]);
            let _ = self.paths.remove(&(index as u32));
            places.describe(record, &names)
        });
        let mut rest = File::default();
        for flow in [totals.reads, totals.writes] {
            rest.requests += flow.completed + flow.outside_requests;
            rest.bytes += flow.bytes + flow.outside_bytes;
            rest.outside_requests += flow.outside_requests;
            rest.outside_bytes += flow.outside_bytes;
        }
        // Files that replace one another under one name share a row.
        let mut by_name = BTreeMap::<_, File>::new();
        for row in rows.into_iter().filter(|row| row.requests > 0) {
            rest.requests = rest.requests.saturating_sub(row.requests);
            rest.bytes = rest.bytes.saturating_sub(row.bytes);
            rest.outside_requests = rest.outside_requests.saturating_sub(row.outside_requests);
            rest.outside_bytes = rest.outside_bytes.saturating_sub(row.outside_bytes);
            let name = (row.path.clone(), row.device.clone());
            by_name
                .entry(name)
                .and_modify(|known| known.add(&row))
                .or_insert(row);
        }
        let mut rows: Vec<_> = by_name.into_values().collect();
        rows.sort_by_key(|row| Reverse((row.bytes, row.requests)));
        File::REST.clone_into(&mut rest.path);
        rows.extend((rest.requests > 0).then_some(rest));
        rows
    }

    /// The busiest first.
    pub fn users(&mut self, now_ns: u64) -> Vec<DiskUser> {
        let mut rows = self.users.read(now_ns, |_, record| {
            let mut row = DiskUser::default();
            row.pid = record.pid.load(Relaxed);
            row.name = layout::name(&record.name);
            row.io_worker = row.name == "postgres" && is_io_worker(row.pid);
            row
        });
        rows.retain(|row| row.reads + row.writes > 0);
        rows.sort_by_key(|row| Reverse((row.bytes(), row.pid)));
        rows
    }
}

/// PostgreSQL gives a process's job in its command line.
fn is_io_worker(pid: u32) -> bool {
    let title = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&title).contains(": io worker")
}

/// What has been looked up for the files that one look finds new.
#[derive(Default)]
struct Places {
    mounts: HashMap<String, Vec<Mount>>,
    devices: HashMap<u32, Option<String>>,
}

impl Places {
    fn describe(&mut self, record: &FileRecord, names: &[u8]) -> File {
        let (pid, device) = (record.pid.load(Relaxed), record.device.load(Relaxed));
        let names = names
            .split(|byte| *byte == 0)
            .take_while(|name| !name.is_empty());
        let names: Vec<_> = names
            .map(String::from_utf8_lossy)
            .filter(|name| name != "/")
            .collect();
        let inside: PathBuf = ["/"]
            .into_iter()
            .chain(names.iter().rev().map(AsRef::as_ref))
            .collect();

        let mut row = File::default();
        let name = self
            .devices
            .entry(device)
            .or_insert_with(|| host::device_name(device))
            .clone();
        let name = name.or_else(|| self.by_mount(pid, device, |mount| Some(mount.kind.clone())));
        row.device = name.unwrap_or_else(|| host::number(device));
        row.path = match record.naming.load(Relaxed) {
            NAMING_DEVICE => format!("/dev/{}", row.device),
            NAMING_CUT => format!("...{}", inside.display()),
            NAMING_FILESYSTEM => {
                let mounted =
                    |mount: &Mount| Some(mount.point.join(inside.strip_prefix(&mount.root).ok()?));
                let path = self.by_mount(pid, device, mounted);
                path.as_ref().unwrap_or(&inside).display().to_string()
            }
            _ => inside.display().to_string(),
        };
        (row.database, row.relation) = relation(Path::new(&row.path)).unzip();
        row
    }

    /// The first answer for a mount of the device, among the process's and then among ours.
    fn by_mount<T>(
        &mut self,
        pid: u32,
        device: u32,
        answer: impl Fn(&Mount) -> Option<T>,
    ) -> Option<T> {
        let number = host::number(device);
        [pid.to_string(), "self".to_owned()]
            .into_iter()
            .find_map(|process| {
                let mounts = self
                    .mounts
                    .entry(process)
                    .or_insert_with_key(|process| host::mounts(process));
                mounts
                    .iter()
                    .filter(|mount| mount.device == number)
                    .find_map(&answer)
            })
    }
}

/// The database and file number of a relation's file in a PostgreSQL data folder or tablespace.
fn relation(path: &Path) -> Option<(u32, u32)> {
    let mut names = path.iter().rev().filter_map(|name| name.to_str());
    let file = names.next()?;
    let (fork, segment) = file.split_once('.').unwrap_or((file, "0"));
    let (relation, fork) = fork.split_once('_').unwrap_or((fork, "main"));
    if !["main", "fsm", "vm", "init"].contains(&fork) || segment.parse::<u32>().is_err() {
        return None;
    }
    let database = match (names.next()?, names.next()) {
        ("global", _) => 0,
        (number, Some(above)) if above == "base" || above.starts_with("PG_") => {
            number.parse().ok()?
        }
        _ => return None,
    };
    Some((database, relation.parse().ok()?))
}

impl Record for FileRecord {
    type Row = File;

    fn key(&self) -> Option<u64> {
        (self.ready.load(Acquire) != 0).then(|| self.key.load(Relaxed))
    }

    fn requests(&self) -> u64 {
        self.requests.load(Relaxed) + self.outside_requests.load(Relaxed)
    }

    fn add_to(&self, row: &mut File) {
        let (requests, bytes) = (
            self.outside_requests.load(Relaxed),
            self.outside_bytes.load(Relaxed),
        );
        row.requests += self.requests.load(Relaxed) + requests;
        row.bytes = row
            .bytes
            .wrapping_add(self.bytes.load(Relaxed))
            .wrapping_add(bytes);
        row.deleted |= self.deleted.load(Relaxed) != 0;
        row.outside_requests += requests;
        row.outside_bytes += bytes;
    }

    fn rank(row: &File) -> u64 {
        row.bytes
    }
}

impl Record for UserRecord {
    type Row = DiskUser;

    fn key(&self) -> Option<u64> {
        (self.ready.load(Acquire) != 0).then(|| self.key.load(Relaxed))
    }

    fn requests(&self) -> u64 {
        self.requests.iter().map(|count| count.load(Relaxed)).sum()
    }

    fn add_to(&self, row: &mut DiskUser) {
        let mut own = DiskUser::default();
        [own.reads, own.writes] = self.requests.each_ref().map(|count| count.load(Relaxed));
        [own.read_bytes, own.written_bytes] =
            self.bytes.each_ref().map(|bytes| bytes.load(Relaxed));
        own.throttled = self.throttled.load(Relaxed);
        own.depth_sum = self.depth_sum.load(Relaxed);
        own.latency_ns = self.latency_ns.load(Relaxed);
        own.active_ns = self.active_ns.load(Relaxed);
        row.add(&own);
    }

    fn rank(row: &DiskUser) -> u64 {
        row.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_relations_files_get_its_numbers() {
        for (path, numbers) in [
            ("/data/base/5/16384", Some((5, 16384))),
            ("/data/base/5/16384_vm.12", Some((5, 16384))),
            ("/data/global/1262", Some((0, 1262))),
            ("/space/PG_18_202506291/16400/16401.1", Some((16400, 16401))),
            ("/data/base/5/pg_filenode.map", None),
            ("/data/base/5/16384.bak", None),
            ("/photos/2020/12", None),
        ] {
            assert_eq!(relation(Path::new(path)), numbers, "{path}");
        }
    }
}
