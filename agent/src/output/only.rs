//! The option that narrows `top`, `status` and `replay` to one server or one name.

use ringtune_model::frame::Filter;

use crate::os::tasks;

#[derive(Clone, Debug, clap::Args)]
pub struct Only {
    /// Show only these processes: part of their name, a pid, or their server's first pid, systemd service or PostgreSQL data folder
    #[arg(long, value_name = "NAME")]
    pub filter: Option<Filter>,
}

impl Only {
    /// Whether to show a process that is running now.
    pub fn keeps(&self, pid: u32, name: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| {
            // A pid from another namespace is some other process here.
            let task = tasks::look_up(pid).filter(|task| task.name == name);
            filter.picks(pid, name, task.as_ref())
        })
    }
}
