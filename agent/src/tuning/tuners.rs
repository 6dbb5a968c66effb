//! All that one command tunes: the loop, the mode, and the operator's commands.

use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};
use ringtune_model::frame::{Command, Frame};
use ringtune_model::text;

use super::{Address, Benefit, Group, Journal, Mode, Pin, Store, Tuned};
use crate::os::thread::{self, lock};

const KEPT_NOTICES: usize = 64;

/// Dropping it ends the loops.
pub struct Tuners {
    /// The mode, and whether it is final. It is held while the mode changes.
    mode: Mutex<(Mode, bool)>,
    /// How the user is told of a mode.
    meaning: fn(Mode) -> &'static str,
    /// Where the mode outlasts a restart.
    store: Option<Arc<Store>>,
    pub journal: Arc<Journal>,
    groups: Vec<Arc<Mutex<dyn Group>>>,
    loops: Mutex<Vec<(Sender<()>, JoinHandle<()>)>>,
    /// The latest notices, and how many there have been.
    notices: Mutex<(VecDeque<String>, u64)>,
}

impl Tuners {
    pub fn new(mode: Mode, meaning: fn(Mode) -> &'static str, store: Option<Arc<Store>>) -> Self {
        Self {
            mode: Mutex::new((mode, false)),
            meaning,
            store,
            journal: Journal::new(),
            groups: Vec::new(),
            loops: Mutex::default(),
            notices: Mutex::default(),
        }
    }

    /// Brings a group under the mode, and starts its loop on a thread called `name`.
    pub fn add<G: Group + 'static>(&mut self, name: &str, mut group: G) -> Result<Arc<Mutex<G>>> {
        group.set_mode(self.mode());
        let mut wait = group.wait();
        let group = Arc::new(Mutex::new(group));
        if wait.is_some() {
            let (shared, (running, stopped)) = (Arc::clone(&group), mpsc::channel());
            let run = move || {
                while wait.is_some_and(|wait| {
                    stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout)
                }) {
                    let mut group = lock(&shared);
                    group.look();
                    wait = group.wait();
                }
            };
            lock(&self.loops).push((running, thread::spawn(name, run)?));
        }
        self.groups.push(group.clone());
        Ok(group)
    }

    /// Ends the loops, and leaves every policy as it is.
    pub fn end_loops(&self) {
        for (running, thread) in lock(&self.loops).drain(..) {
            drop(running);
            // A loop that has panicked has said so already.
            let _ = thread.join();
        }
    }

    pub fn mode(&self) -> Mode {
        lock(&self.mode).0
    }

    /// The mode that the operator has asked for. Once all is stopped, there is none.
    pub(super) fn asked_mode(&self) -> Option<Mode> {
        let (mode, is_final) = *lock(&self.mode);
        (!is_final).then_some(mode)
    }

    /// Puts a mode in force, and then saves it, so that a slow or full disk cannot delay `off`.
    /// Says what asking for it has led to.
    pub fn set_mode(&self, wanted: Mode) -> Result<String> {
        let mode = {
            let (mode, is_final) = &mut *lock(&self.mode);
            ensure!(
                !*is_final,
                "the agent is stopping; ask again once it has restarted"
            );
            let before = std::mem::replace(mode, mode.then(wanted));
            self.enforce(*mode);
            self.store.iter().for_each(|store| store.note_mode(*mode));
            if *mode != before {
                self.notice((self.meaning)(*mode).into());
            }
            *mode
        };
        let saved = self.store.iter().try_for_each(|store| store.save_mode());
        saved.with_context(|| {
            format!(
                "the mode is now {}, but will not outlast a restart until it can be saved",
                mode.name()
            )
        })?;
        Ok((self.meaning)(mode).into())
    }

    /// Returns everything to stock for good, and leaves the saved mode as it is.
    pub fn stop(&self) {
        let mut mode = lock(&self.mode);
        *mode = (Mode::Off, true);
        self.enforce(Mode::Off);
    }

    fn enforce(&self, mode: Mode) {
        self.groups
            .iter()
            .for_each(|group| lock(group).set_mode(mode));
    }

    /// Does what a key of the dashboard asks, and says what was done. `find` gives the address of
    /// one of that dashboard's subjects, and `save` saves the profiles.
    pub fn obey(
        &self,
        command: Command,
        find: impl FnOnce(usize) -> Option<Address>,
        save: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        let (subject, key, value) = match command {
            Command::Freeze => return self.set_mode(Mode::Frozen),
            Command::Thaw => return self.set_mode(Mode::Tuning),
            Command::SaveProfile => return save(),
            Command::Quit => return Ok(String::new()),
            Command::Set {
                subject,
                key,
                value,
            } => (subject, key, Some(value)),
            Command::Release { subject, key } => (subject, key, None),
        };
        let Address { group, link } =
            find(subject).context("there is no such program or stream")?;
        let pin = Pin { key, value };
        let whom = lock(&self.groups[group]).pin(link, &pin)?;
        let done = match &pin.value {
            Some(value) => format!("{key} is pinned at {} for {whom}", text::excerpt(value)),
            None => format!("{key} may move again for {whom}"),
        };
        self.notice(done.clone());
        Ok(done)
    }

    /// What each group has to show. Those that do most of the work are first.
    pub fn tuned(&self) -> Vec<Tuned> {
        self.gather(|group| group.tuned())
    }

    /// The same, with the things that are not worth showing.
    pub fn all(&self) -> Vec<Tuned> {
        self.gather(|group| group.all())
    }

    fn gather(&self, things: fn(&dyn Group) -> Vec<Tuned>) -> Vec<Tuned> {
        let mut all = Vec::new();
        for (place, group) in self.groups.iter().enumerate() {
            for mut tuned in things(&*lock(group)) {
                tuned.address.group = place;
                all.push(tuned);
            }
        }
        // Two classes, so that processes with like loads keep their places.
        let most = all.iter().flat_map(|each| each.load).fold(0.0, f64::max);
        all.sort_by_key(|each| each.load.is_some_and(|load| load < most / 2.0));
        all
    }

    /// Whether tuning has helped each program. While it is off, no gain holds.
    pub fn benefits(&self) -> Vec<Benefit> {
        let mut all = self.journal.benefits();
        if self.mode() == Mode::Off {
            all.iter_mut().for_each(|benefit| benefit.gain = None);
        }
        all.extend(self.groups.iter().flat_map(|group| lock(group).benefits()));
        all
    }

    pub(super) fn add_to(&self, frame: &mut Frame) {
        for group in &self.groups {
            lock(group).add_to(frame);
        }
    }

    /// Gives a line to every reader of frames.
    pub fn notice(&self, line: String) {
        let (lines, count) = &mut *lock(&self.notices);
        if lines.len() == KEPT_NOTICES {
            lines.pop_front();
        }
        lines.push_back(line);
        *count += 1;
    }

    /// The notices after the first `seen`, and how many there have been.
    pub(super) fn notices_since(&self, seen: u64) -> (Vec<String>, u64) {
        let news = self.groups.iter().flat_map(|group| lock(group).take_news());
        news.for_each(|line| self.notice(line));
        let (lines, count) = &*lock(&self.notices);
        let known = lines.len().saturating_sub((count - seen) as usize);
        (lines.iter().skip(known).cloned().collect(), *count)
    }
}

impl Drop for Tuners {
    fn drop(&mut self) {
        self.end_loops();
    }
}
