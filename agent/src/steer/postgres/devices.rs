//! The devices that PostgreSQL's backends report on, as a group of tuned things. Its loop also
//! keeps every device's knee up to date.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::frame::Frame;
use ringtune_model::scan::{ScanCounts, Scans};
use ringtune_model::{Direction, text};
use rustix::fs::{major, minor};

use super::depth::{BLOCK_BYTES, Follower, SLICE, Scanners};
use super::ledger::{Ledger, Sender};
use super::link::{Link, Order};
use crate::os::thread::lock;
use crate::tuning::{
    Benefit, Claim, Claimant, Driver, Group, Kind, Knees, Load, Mode, Pin, Program, Room, Setup,
    Tuned,
};

/// The pace while nothing reads. The orders must be renewed twice a second.
const RESTING: Duration = Duration::from_millis(250);
/// The pace stays brisk for this long after a scan.
const LINGER: Duration = Duration::from_secs(5);
/// A device that is not pinned is forgotten after this long without a scan. Its curves stay.
const FORGET: Duration = Duration::from_secs(3600);
/// A frame has the rows that had a report within this time, up to so many.
const SHOWN: (Duration, usize) = (Duration::from_secs(60), 128);
/// What the extension reads.
const MOST_NUMBERS: usize = 128;
/// Numbers that name no block device can be made up, so they get only some of those places.
const MOST_UNNAMED: usize = 32;
const MOST_UNNAMED_OF_A_USER: usize = 8;

pub struct Devices {
    mode: Mode,
    is_observed: bool,
    link: Option<Link>,
    /// Why the orders could not be written, when they last were due.
    trouble: Option<String>,
    ordered: Option<(Instant, Vec<(u64, Order)>)>,
    ledger: Arc<Mutex<Ledger>>,
    knees: Arc<Knees>,
    joined: u64,
    members: BTreeMap<u64, Member>,
}

struct Member {
    /// The kernel's name for the disk, or `MAJOR:MINOR` for a filesystem that has none.
    name: String,
    is_disk: bool,
    /// The `st_dev` of each of its filesystems that was reported.
    numbers: Vec<u64>,
    /// The process that reported last, and when.
    sender: Sender,
    reported: Instant,
    driver: Driver<Scanners, Follower>,
}

impl Member {
    /// Gives the scans their part of the room, beside the streams that are tuned on the device.
    fn step(&mut self, knees: &Knees, mut load: Option<Load>, awake: usize) {
        let (scanners, mut room) = (&mut self.driver.thing, knees.room(&self.name, BLOCK_BYTES));
        if let Some(load) = load.as_mut().filter(|_| awake > 0) {
            load.depth = (load.depth - knees.depth_of_streams(&self.name)).max(1.0);
            let (depth, readers) = (load.depth, scanners.count());
            let each = knees.claim(&self.name, Claimant::Scans, Claim { depth, readers });
            if let (Room::Known(all), Some(each)) = (room, each) {
                room = Room::Known(all.min(each * f64::from(readers)));
            }
        }
        scanners.share(room, load, awake);
        self.driver.step();
    }
}

impl Devices {
    pub fn new(knees: Arc<Knees>) -> Self {
        Self {
            mode: Mode::Off,
            is_observed: false,
            link: None,
            trouble: None,
            ordered: None,
            ledger: Arc::default(),
            knees,
            joined: 0,
            members: BTreeMap::new(),
        }
    }

    /// Makes the files beside `socket` by which the extension finds the agent.
    pub fn open(&mut self, socket: &Path) {
        match Link::open(socket, Arc::clone(&self.ledger)) {
            Ok(link) => self.link = Some(link),
            Err(why) => self.trouble = Some(format!("{why:#}")),
        }
        self.order();
    }

    /// Only watches the scans, or sets their depths again. `off` stops their hints all the same.
    pub fn set_observed(&mut self, is_observed: bool) {
        self.is_observed = is_observed;
        for member in self.members.values_mut() {
            (member.driver).adjust(|follower| follower.set_observed(is_observed));
        }
        self.order();
    }

    /// Removes those files.
    pub fn close(&mut self) {
        self.link = None;
    }

    /// Why the extension is on its own.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    /// Every row, and the counts of all that there have been.
    pub fn scans(&self) -> (Vec<Scans>, ScanCounts) {
        let ledger = lock(&self.ledger);
        (ledger.rows(Duration::MAX), ledger.all)
    }

    /// The member that `sender` reports on, if there is one or there is a place for it.
    fn admit(&mut self, sender: Sender) -> Option<u64> {
        let find = |members: &BTreeMap<u64, Member>, is_it: &dyn Fn(&Member) -> bool| {
            Some(*members.iter().find(|(_, member)| is_it(member))?.0)
        };
        let number = sender.device;
        if let Some(link) = find(&self.members, &|member| member.numbers.contains(&number)) {
            return Some(link);
        }
        let (disk, members) = (disk_of(number), || self.members.values());
        let unnamed = || members().filter(|member| !member.is_disk);
        let of_user = unnamed().filter(|member| member.sender.uid == sender.uid);
        if members().map(|member| member.numbers.len()).sum::<usize>() >= MOST_NUMBERS
            || disk.is_none()
                && (unnamed().count() >= MOST_UNNAMED || of_user.count() >= MOST_UNNAMED_OF_A_USER)
        {
            return None;
        }
        let is_disk = disk.is_some();
        let name = disk.unwrap_or_else(|| format!("{}:{}", major(number), minor(number)));
        let link = find(&self.members, &|member| member.name == name).unwrap_or_else(|| {
            self.joined += 1;
            self.joined
        });
        let member = self.members.entry(link).or_insert_with(|| {
            let mut follower = Follower::new(self.knees.room(&name, BLOCK_BYTES));
            follower.set_observed(self.is_observed);
            Member {
                name,
                is_disk,
                numbers: Vec::new(),
                sender,
                reported: Instant::now(),
                driver: Driver::new(Scanners::new(), follower, self.mode),
            }
        });
        member.numbers.push(number);
        Some(link)
    }

    /// Writes the orders, if they have changed or are due to be renewed.
    fn order(&mut self) {
        let Some(link) = &self.link else {
            return;
        };
        let orders = self.members.values().flat_map(|member| {
            let order = member.driver.thing.order;
            member.numbers.iter().map(move |&number| (number, order))
        });
        let orders = Vec::from_iter(orders);
        if (self.ordered.as_ref())
            .is_some_and(|(at, old)| *old == orders && at.elapsed() < RESTING - SLICE)
        {
            return;
        }
        let others = match self.mode {
            Mode::Off => Order::NoHints,
            _ => Order::Own,
        };
        let now = Instant::now();
        let written = link.order(others, &orders);
        self.trouble = written.err().map(|why| format!("{why:#}"));
        self.ordered = Some((now, orders));
    }
}

impl Group for Devices {
    fn wait(&self) -> Option<Duration> {
        let is_busy = |member: &Member| member.reported.elapsed() < LINGER;
        Some(match self.members.values().any(is_busy) {
            true => SLICE,
            false => RESTING,
        })
    }

    fn look(&mut self) {
        let (now, mut awake) = (Instant::now(), BTreeMap::<u64, usize>::new());
        let ended = self.knees.look();
        let senders = lock(&self.ledger).awake(now);
        for sender in senders {
            let link = self.admit(sender);
            if let Some((link, member)) =
                link.and_then(|link| Some((link, self.members.get_mut(&link)?)))
            {
                (member.sender, member.reported) = (sender, now);
                *awake.entry(link).or_default() += 1;
            }
        }
        (self.members).retain(|_, member| {
            now - member.reported < FORGET || member.driver.tuner().is_pinned()
        });
        for (link, member) in &mut self.members {
            // A device's slice may outlast a look. One that the probes do not see has none.
            let load = ended.get(&member.name);
            if load.is_some() || !self.knees.sees(&member.name) {
                let awake = awake.get(link).copied().unwrap_or(0);
                member.step(&self.knees, load.copied().flatten(), awake);
            }
        }
        self.order();
    }

    fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        for member in self.members.values_mut() {
            member.driver.set_mode(mode);
        }
        self.ordered = None;
        self.order();
    }

    fn pin(&mut self, link: Option<u64>, pin: &Pin) -> Result<String> {
        let member = link.and_then(|link| self.members.get_mut(&link));
        let member = member.context("no scan has used that device lately")?;
        member.driver.pin(pin)?;
        let whom = format!("PostgreSQL's scans on {}", text::safe(&member.name));
        self.order();
        Ok(whom)
    }

    fn tuned(&self) -> Vec<Tuned> {
        let tuned = |(&link, member): (&u64, &Member)| {
            let name = format!("postgres on {}", member.name);
            let chooser = match member.driver.thing.order {
                _ if self.is_observed => Setup::OBSERVE,
                Order::Own => "extension",
                _ => "auto",
            };
            let subject = (member.driver).subject(name.clone(), Direction::Read, chooser);
            let program = Program {
                kind: Kind::Hinted,
                uid: member.sender.uid,
                name,
            };
            Tuned::new(program, member.sender.pid, Some(link), subject)
        };
        self.members.iter().map(tuned).collect()
    }

    fn benefits(&self) -> Vec<Benefit> {
        let benefit = |(uid, saved_ns)| Benefit {
            program: Program {
                kind: Kind::Hinted,
                uid,
                name: Program::POSTGRES.into(),
            },
            direction: Direction::Read,
            gain: None,
            bytes: 0,
            saved_ns_estimate: Some(saved_ns),
        };
        lock(&self.ledger).saved_ns().map(benefit).collect()
    }

    fn add_to(&self, frame: &mut Frame) {
        frame.scans = lock(&self.ledger).rows(SHOWN.0);
        frame.scans.truncate(SHOWN.1);
        frame.curves = self.knees.recent_curves();
    }
}

/// The kernel's name for the whole disk that holds a filesystem.
fn disk_of(number: u64) -> Option<String> {
    let link = format!("/sys/dev/block/{}:{}", major(number), minor(number));
    let mut folder = fs::canonicalize(link).ok()?;
    if folder.join("partition").exists() {
        folder.pop();
    }
    // sysfs writes a slash in a name as `!`.
    Some(folder.file_name()?.to_string_lossy().replace('!', "/"))
}
