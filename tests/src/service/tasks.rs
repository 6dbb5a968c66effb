//! A cgroup that limits tasks.

use std::fs;
use std::path::{Path, PathBuf};

use crate::product;

/// It goes when it is dropped. What still runs in it moves to the top cgroup.
pub struct TaskGroup(PathBuf);

impl TaskGroup {
    /// An empty one, with no limit yet.
    pub fn create() -> Self {
        product::require_root();
        let own_hierarchy = Path::new("/sys/fs/cgroup/pids");
        let top = match own_hierarchy.join("cgroup.procs").exists() {
            true => own_hierarchy,
            false => Path::new("/sys/fs/cgroup"),
        };
        let group = Self(top.join(format!("ringtune-test-{:x}", fastrand::u64(..))));
        let made = fs::create_dir(&group.0).is_ok() && group.0.join("pids.max").exists();
        product::require(made, "this test needs the pids controller of cgroups");
        group
    }

    /// The words that run the rest of a command line in it.
    pub fn wrapper(&self) -> [&str; 4] {
        let folder = self.0.to_str().expect("a plain name");
        [
            "sh",
            "-c",
            r#"echo $$ >"$0/cgroup.procs" && exec "$@""#,
            folder,
        ]
    }

    /// Moves a process in.
    pub fn add(&self, pid: u32) {
        fs::write(self.0.join("cgroup.procs"), pid.to_string()).expect("a running process");
    }

    /// How many tasks it holds.
    pub fn count(&self) -> u32 {
        let count = fs::read_to_string(self.0.join("pids.current")).expect("our cgroup");
        count.trim().parse().expect("a number")
    }

    /// Sets its limit.
    pub fn limit(&self, tasks: u32) {
        fs::write(self.0.join("pids.max"), tasks.to_string()).expect("our cgroup");
    }
}

impl Drop for TaskGroup {
    fn drop(&mut self) {
        for _ in 0..500 {
            let Ok(left) = fs::read_to_string(self.0.join("cgroup.procs")) else {
                return;
            };
            for pid in left.lines() {
                let _ = fs::write(self.0.with_file_name("cgroup.procs"), pid);
            }
            // A process that is on its way out cannot be moved.
            if fs::remove_dir(&self.0).is_err() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
    }
}
