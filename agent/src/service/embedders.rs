//! Tunes the programs that embed the engine and connect. They measure, and the tuner runs here.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtune_bpf::Probes;
use ringtune_model::kernel::Totals;
use ringtune_model::stream::Stats;
use ringtune_model::{Direction, KeySet, Observation, Policy, Probed, text};
use uring_engine::tune::Config;
use uring_engine::wire::{Channel, HEARTBEAT, Order, Peer, Reply, Slice};

use super::choices::Choices;
use crate::collect::feed;
use crate::os::process::{self, Handle};
use crate::os::thread::lock;
use crate::tuning::{
    Group, Journal, Kind, Knees, Member, Mode, Pin, Program, Reporter, Setup, Streams, Tunable,
    Tuned,
};

/// Fewer than root's connections, so that root's own embedders cannot keep `off` out.
const MOST_EMBEDDERS: usize = 256;
/// How often the figures that are only for show pass, in either direction.
const SHOW_EVERY: Duration = Duration::from_millis(200);
/// No count or time of one slice comes near this, and sums of many stay far from overflow.
const LARGEST_COUNT: u64 = 1 << 42;

/// Every embedder that is connected. Each connection's thread steps its own driver.
pub struct Embedders {
    choices: Arc<Choices>,
    journal: Arc<Journal>,
    mode: Mode,
    joined: u64,
    members: BTreeMap<u64, Arc<Embedder>>,
}

/// One direction of one process.
struct Embedder {
    direction: Direction,
    member: Mutex<Member<Remote>>,
    commanded: Condvar,
}

/// What passes between a driver and its connection, which must not wait for each other.
struct Remote {
    stock: Policy,
    /// The policy to send next.
    policy: Policy,
    /// The slice that came last.
    seen: Option<Observation>,
    /// Whether a command has cut the slice short.
    commanded: bool,
    stats: Option<Stats>,
}

impl Tunable for Remote {
    fn observe(&mut self, _: Duration) -> Option<Observation> {
        // After a command, the slice ran under a policy that the tuner no longer expects.
        self.seen.take().filter(|_| !self.commanded)
    }

    fn apply(&mut self, policy: Policy) {
        self.policy = policy;
    }

    fn stock(&self) -> Policy {
        self.stock
    }
}

/// Takes an embedder out of the group, however its thread ends.
struct Membership<'a>(&'a Mutex<Embedders>, u64);

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        lock(self.0).members.remove(&self.1);
    }
}

/// Tunes the peer as one of `all` until its connection ends, and tells why it did.
pub fn serve(
    all: &Mutex<Embedders>,
    channel: &mut Channel,
    peer: Peer,
    (direction, stock): (Direction, Policy),
    probes: Option<&Probes>,
    knees: &Knees,
) -> Result<Infallible> {
    stock.validate()?;
    // The process that connected may have ended since, and left its id to another user's.
    let handle = Handle::open(peer.pid);
    let name = process::identify(peer.pid)
        .filter(|(_, uid)| *uid == peer.uid)
        .map(|(name, _)| name);
    let handle = handle.filter(|_| name.is_some());
    let kernel = || {
        let totals = probes?.totals_by_process().remove(&peer.pid)?;
        handle.as_ref()?.is_running().then_some(totals)
    };

    let program = Program {
        kind: Kind::Embedded,
        uid: peer.uid,
        name: name.unwrap_or_else(|| "unknown".into()),
    };
    let remote = Remote {
        stock,
        policy: stock,
        seen: None,
        commanded: false,
        stats: None,
    };
    let (link, embedder) = lock(all).join(remote, program, direction, peer.pid)?;
    let _membership = Membership(all, link);
    let mut streams = Streams::new(knees, peer.pid);
    embedder.tune(channel, kernel, |seen, interval| {
        if direction == Direction::Read {
            seen.probed.most_depth = streams.most_depth(&interval.reads, seen.consumers);
        }
    })
}

impl Embedders {
    pub fn new(choices: &Arc<Choices>, journal: &Arc<Journal>) -> Self {
        Self {
            choices: Arc::clone(choices),
            journal: Arc::clone(journal),
            mode: Mode::Off,
            joined: 0,
            members: BTreeMap::new(),
        }
    }

    /// Gives its link.
    fn join(
        &mut self,
        remote: Remote,
        program: Program,
        direction: Direction,
        pid: u32,
    ) -> Result<(u64, Arc<Embedder>)> {
        ensure!(
            self.members.len() < MOST_EMBEDDERS,
            "the agent is tuning {MOST_EMBEDDERS} embedders, which is the limit"
        );
        let reporter = Reporter::new(&self.journal, program, direction, pid);
        let setup = self.setup(&reporter, remote.stock);
        let embedder = Arc::new(Embedder {
            direction,
            member: Mutex::new(Member::new(remote, pid, reporter, setup, self.mode)),
            commanded: Condvar::new(),
        });
        self.joined += 1;
        self.members.insert(self.joined, Arc::clone(&embedder));
        Ok((self.joined, embedder))
    }

    fn setup(&self, reporter: &Reporter, stock: Policy) -> Setup {
        let auto = Config::new(stock, KeySet::all());
        (self.choices).setup(reporter.program(), reporter.direction(), auto)
    }

    /// Gives every embedder a new tuner, under changed settings.
    pub fn retune(&self) {
        for embedder in self.members.values() {
            embedder.command(|member| {
                let setup = self.setup(member.reporter(), member.driver.thing.stock);
                member.retune(setup, self.mode);
            });
        }
    }
}

impl Group for Embedders {
    fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        for embedder in self.members.values() {
            embedder.command(|member| member.set_mode(mode));
        }
    }

    fn pin(&mut self, link: Option<u64>, pin: &Pin) -> Result<String> {
        let embedder = link.and_then(|link| self.members.get(&link));
        embedder
            .context("that program has left")?
            .command(|member| {
                member.pin(pin)?;
                Ok(text::safe(&member.reporter().name()))
            })
    }

    fn tuned(&self) -> Vec<Tuned> {
        let tuned = |(&link, embedder): (&u64, &Arc<Embedder>)| {
            let member = lock(&embedder.member);
            let mut tuned = member.tuned(Some(link));
            tuned.subject.stream.clone_from(&member.driver.thing.stats);
            tuned
        };
        self.members.iter().map(tuned).collect()
    }
}

impl Embedder {
    fn tune(
        &self,
        channel: &mut Channel,
        kernel: impl Fn() -> Option<Totals>,
        mut limit: impl FnMut(&mut Observation, &Totals),
    ) -> Result<Infallible> {
        let (mut last, mut shown) = (kernel().unwrap_or_default(), None::<Instant>);
        loop {
            let (policy, slice) = {
                let driver = &mut lock(&self.member).driver;
                driver.thing.commanded = false;
                (driver.thing.policy, driver.slice())
            };
            channel.send(&Reply::Ok(Order::Apply(policy)))?;
            let wait = slice.map_or(SHOW_EVERY, |slice| slice.min(HEARTBEAT));
            let is_calm = |member: &mut Member<Remote>| !member.driver.thing.commanded;
            drop(
                self.commanded
                    .wait_timeout_while(lock(&self.member), wait, is_calm),
            );

            let show = shown.is_none_or(|shown| shown.elapsed() >= SHOW_EVERY);
            channel.send(&Reply::Ok(Order::Measure { stats: show }))?;
            let Slice { observation, stats } = channel.receive()?;
            let mut seen = checked(observation)?;
            if let Some(now) = kernel() {
                let interval = now.since(&std::mem::replace(&mut last, now));
                feed::add(&mut seen, &interval, self.direction);
                limit(&mut seen, &interval);
                if show {
                    channel.send(&Reply::Ok(Order::Kernel(now.into())))?;
                }
            }
            if show {
                shown = Some(Instant::now());
            }
            let mut member = lock(&self.member);
            member.add_load(seen.bytes);
            let remote = &mut member.driver.thing;
            (remote.stats, remote.seen) = (stats.or(remote.stats.take()), Some(seen));
            member.step();
        }
    }

    fn command<T>(&self, act: impl FnOnce(&mut Member<Remote>) -> T) -> T {
        let mut member = lock(&self.member);
        member.driver.thing.commanded = true;
        self.commanded.notify_all();
        act(&mut member)
    }
}

/// An observation that any user may have made up, fit for a tuner. Only the agent speaks for the probes.
pub fn checked(mut seen: Observation) -> Result<Observation> {
    let counts = [
        seen.elapsed_ns,
        seen.active_ns,
        seen.bytes,
        seen.ios,
        seen.io_blocks,
        seen.direct_ios,
        seen.async_ios,
        seen.full_ios,
        seen.in_flight_sum,
    ];
    let optional = [
        seen.wait_ns,
        seen.submit_ns,
        seen.cpu_ns,
        seen.p99_ns,
        seen.device_bytes,
    ];
    let possible = counts
        .into_iter()
        .chain(optional.into_iter().flatten())
        .all(|count| count <= LARGEST_COUNT)
        && seen.demand.is_none_or(|share| (0.0..=1.0).contains(&share))
        && seen
            .spare_cores
            .is_none_or(|cores| (0.0..=1e6).contains(&cores));
    ensure!(
        possible,
        "the measurement holds a figure that cannot be true"
    );
    seen.probed = Probed::default();
    Ok(seen)
}
