//! Tunes the programs that embed the engine and connect. They measure, and the tuner runs here.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtune_bpf::Probes;
use ringtune_model::frame::Subject;
use ringtune_model::kernel::Totals;
use ringtune_model::stream::Stats;
use ringtune_model::{Direction, KeySet, Observation, Policy, Probed};
use uring_engine::tune::{Config, Tuner};
use uring_engine::wire::{Channel, HEARTBEAT, Order, Peer, Reply, Slice};

use super::lock;
use super::process::{self, Handle};
use super::status::{Kind, Program, Tuned};
use super::store::Store;
use crate::mode::Mode;
use crate::pilot::feed;

/// Fewer than root's connections, so that root's own embedders cannot keep `off` out.
const MOST_EMBEDDERS: usize = 256;
/// How often the figures that are only for show pass, in either direction.
const SHOW_EVERY: Duration = Duration::from_millis(200);
/// No count or time of one slice comes near this, and sums of many stay far from overflow.
const LARGEST_COUNT: u64 = 1 << 42;

/// Every embedder that is connected.
pub struct Embedders(Mutex<Roll>);

struct Roll {
    mode: Mode,
    joined: u64,
    members: BTreeMap<u64, Arc<Embedder>>,
}

/// One direction of one process.
struct Embedder {
    program: Program,
    pid: u32,
    direction: Direction,
    stock: Policy,
    state: Mutex<State>,
    commanded: Condvar,
}

struct State {
    tuner: Tuner,
    off: bool,
    /// Whether a command has cut the slice short.
    commanded: bool,
    stats: Option<Stats>,
}

/// Takes an embedder off the roll, however its thread ends.
struct Membership<'a>(&'a Embedders, u64);

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).members.remove(&self.1);
    }
}

impl Embedders {
    pub fn new(mode: Mode) -> Self {
        Self(Mutex::new(Roll {
            mode,
            joined: 0,
            members: BTreeMap::new(),
        }))
    }

    /// Tunes the peer until its connection ends, and tells why it did.
    pub fn serve(
        &self,
        channel: &mut Channel,
        peer: Peer,
        (direction, stock): (Direction, Policy),
        store: &Store,
        probes: Option<&Probes>,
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
        let mut config = Config::new(stock, KeySet::all());
        config.seed = fastrand::u64(..);
        let tuner = Tuner::new(config, store.memory(&program, direction));
        let state = Mutex::new(State {
            tuner,
            off: false,
            commanded: false,
            stats: None,
        });
        let embedder = Arc::new(Embedder {
            program,
            pid: peer.pid,
            direction,
            stock,
            state,
            commanded: Condvar::new(),
        });
        let _membership = self.join(&embedder)?;
        embedder.tune(channel, kernel)
    }

    fn join(&self, embedder: &Arc<Embedder>) -> Result<Membership<'_>> {
        let mut roll = lock(&self.0);
        ensure!(
            roll.members.len() < MOST_EMBEDDERS,
            "the agent is tuning {MOST_EMBEDDERS} embedders, which is the limit"
        );
        embedder.set_mode(roll.mode);
        roll.joined += 1;
        let link = roll.joined;
        roll.members.insert(link, Arc::clone(embedder));
        Ok(Membership(self, link))
    }

    pub fn set_mode(&self, mode: Mode) {
        let mut roll = lock(&self.0);
        roll.mode = mode;
        roll.members
            .values()
            .for_each(|member| member.set_mode(mode));
    }

    /// Commands the tuner of one connection.
    pub fn with_tuner<T>(&self, link: u64, act: impl FnOnce(&mut Tuner) -> T) -> Result<T> {
        let member = lock(&self.0)
            .members
            .get(&link)
            .cloned()
            .context("that program has left")?;
        Ok(member.command(|state| act(&mut state.tuner)))
    }

    pub fn tuned(&self) -> Vec<Tuned> {
        let members = lock(&self.0).members.clone();
        members
            .into_iter()
            .map(|(link, member)| member.tuned(link))
            .collect()
    }
}

impl Embedder {
    fn tune(
        &self,
        channel: &mut Channel,
        kernel: impl Fn() -> Option<Totals>,
    ) -> Result<Infallible> {
        let (mut last, mut shown) = (kernel().unwrap_or_default(), None::<Instant>);
        loop {
            let (policy, patience) = {
                let mut state = lock(&self.state);
                state.commanded = false;
                (
                    self.policy(&state),
                    if state.off {
                        SHOW_EVERY
                    } else {
                        state.tuner.patience().min(HEARTBEAT)
                    },
                )
            };
            channel.send(&Reply::Ok(Order::Apply(policy)))?;
            drop(
                self.commanded
                    .wait_timeout_while(lock(&self.state), patience, |state| !state.commanded),
            );

            let show = shown.is_none_or(|shown| shown.elapsed() >= SHOW_EVERY);
            channel.send(&Reply::Ok(Order::Measure { stats: show }))?;
            let Slice { observation, stats } = channel.receive()?;
            let mut seen = checked(observation)?;
            if let Some(now) = kernel() {
                feed::add(
                    &mut seen,
                    &now.since(&std::mem::replace(&mut last, now)),
                    self.direction,
                );
                if show {
                    channel.send(&Reply::Ok(Order::Kernel(now.into())))?;
                }
            }
            if show {
                shown = Some(Instant::now());
            }
            let mut state = lock(&self.state);
            state.stats = stats.or(state.stats.take());
            // After a command, the slice ran under a policy that the tuner no longer expects.
            if !state.off && !state.commanded {
                state.tuner.observe(&seen);
            }
        }
    }

    fn policy(&self, state: &State) -> Policy {
        if state.off {
            self.stock
        } else {
            state.tuner.policy()
        }
    }

    fn command<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        state.commanded = true;
        self.commanded.notify_all();
        act(&mut state)
    }

    fn set_mode(&self, mode: Mode) {
        self.command(|state| {
            state.off = mode == Mode::Off;
            state.tuner.freeze(mode != Mode::Tuning);
        });
    }

    fn tuned(&self, link: u64) -> Tuned {
        let state = lock(&self.state);
        let mut subject = Subject::new(
            format!("{} {}", self.program.name, self.pid),
            self.direction,
            self.policy(&state),
        );
        subject.policy_name = "auto".into();
        subject.tuner = Some(state.tuner.status());
        subject.stream.clone_from(&state.stats);
        Tuned {
            program: self.program.clone(),
            pid: self.pid,
            link: Some(link),
            subject,
        }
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
