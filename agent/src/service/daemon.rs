//! Starts the service's parts, and then does whatever waits for a disk.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ringtune_model::frame::Frame;
use ringtune_model::text;
use signal_hook::consts::SIGHUP;

use super::agent::Agent;
use super::log::Log;
use super::settings::{Settings, Sources};
use super::view::TimedView;
use super::{folders, metrics};
use crate::control::{listener, socket};
use crate::os::signals::{Hangup, Signals};
use crate::os::tasks::Tasks;
use crate::os::thread::lock;
use crate::os::{heap, limits};
use crate::output::{Lines, Recorder};
use crate::tuning::{Remarks, Store};

const TRIM_EVERY: Duration = Duration::from_secs(10);

/// Runs the service until a signal stops it. `sources` gave the `settings`, and a reload reads them again.
pub fn run(sources: Sources, settings: Settings) -> Result<()> {
    heap::share();
    let (sender, signals) = mpsc::channel();
    Signals::catch(Hangup::Reloads, move |signal| _ = sender.send(signal))?;
    let log = Log::start()?;
    limits::allow_more_files();

    // Whatever can refuse comes before whatever another agent would notice.
    let plans = sources.plans(&settings)?;
    listener::check_socket(&settings.socket)?;
    let metrics = settings.metrics.map(metrics::Port::bind).transpose()?;
    folders::make_socket_folder(settings.socket.parent().unwrap_or(Path::new("/")))?;
    folders::make_state_folder(&settings.state())?;
    let mut remarks = Remarks::default();
    let store = Store::open(&settings.state(), &mut remarks)?;
    let (listener, _name) = listener::listen(&settings.socket)?;

    let agent = Arc::new(Agent::start(&settings, plans, store, remarks)?);
    agent.save_expected();
    let view = TimedView::new(&agent.core);
    let mut daemon = Daemon {
        sources,
        settings,
        agent,
        view,
        tasks: Tasks::new(RECORDED_TASKS, false),
        lines: Lines::default(),
        log,
        recorder: None,
        metrics: None,
    };
    daemon.serve_metrics(metrics)?;
    let agent = Arc::clone(&daemon.agent);
    socket::serve(listener, move |channel, peer, has_thread| {
        agent.converse(channel, peer, has_thread)
    })?;
    lock(&daemon.agent.devices).open(&daemon.settings.socket);
    daemon.agent.check_postgres();
    // Finding the end of a long recording takes a while, and `off` must not wait for it.
    daemon.open_recording();
    let (socket, mode) = (
        text::path(&daemon.settings.socket),
        daemon.agent.core.tuners.mode(),
    );
    daemon.agent.notice(format!(
        "started, and listening at {socket}; {}",
        mode.meaning()
    ));
    daemon.run(&signals);
    Ok(())
}

/// So many rings have a row of their own in a recorded frame, which bounds its size.
const RECORDED_RINGS: usize = 10;
/// And so many processes have their user and processor time there.
const RECORDED_TASKS: usize = 16;

struct Daemon {
    sources: Sources,
    settings: Settings,
    agent: Arc<Agent>,
    view: TimedView,
    tasks: Tasks,
    lines: Lines,
    log: Log,
    recorder: Option<Recorder>,
    metrics: Option<metrics::Server>,
}

impl Daemon {
    fn run(&mut self, signals: &Receiver<i32>) {
        let [mut framed, mut saved, mut trimmed] = [Instant::now(); 3];
        self.frame();
        loop {
            match signals.recv_timeout(self.settings.interval.saturating_sub(framed.elapsed())) {
                Ok(SIGHUP) => {
                    let outcome = self
                        .reload()
                        .context("the reload is refused, and the settings stay as they were");
                    self.agent.report("configuration", outcome);
                }
                Ok(_) => break,
                Err(_) => {}
            }
            framed = Instant::now();
            self.frame();
            if trimmed.elapsed() >= TRIM_EVERY {
                trimmed = Instant::now();
                heap::trim();
            }
            if saved.elapsed() >= self.settings.save_interval {
                saved = Instant::now();
                self.agent.save();
                if self.recorder.is_none() {
                    self.open_recording();
                }
            }
        }
        // First, since the extension would take `off` for an order to stop its hints.
        lock(&self.agent.devices).close();
        self.agent.core.tuners.stop();
        self.agent.save();
        self.agent
            .notice("stopped; the programs that opted in are stock".into());
        self.frame();
    }

    /// Takes a frame to the recording, the metrics and the log.
    fn frame(&mut self) {
        self.agent.check_postgres();
        self.agent.save_expected();
        self.agent.look_out(false);
        let mut frame = self.view.frame(&self.agent.core);
        lock(&self.agent.tally).add(&frame);
        if let Some(kernel) = &mut frame.kernel {
            kernel.keep_busiest_rings(RECORDED_RINGS);
        }
        if self.recorder.is_some() {
            self.tasks.describe(&mut frame);
        }
        if let Some(recorder) = &mut self.recorder
            && let Some(news) = recorder.record(&frame)
        {
            // Its news is, by turns, that it has stopped and that it has resumed.
            if lock(&self.agent.host)
                .troubles
                .remove("recording")
                .is_some()
            {
                self.agent.notice(news);
            } else {
                self.agent.report("recording", Err(anyhow!(news)));
            }
        }
        // Findings come and go with the load, and would fill a month's log.
        let news = self.lines.news(&Frame {
            findings: Vec::new(),
            ..frame
        });
        news.into_iter().for_each(|line| self.log.write(line));
    }

    /// The tuning matters more than its record, so the agent goes on without one if it must.
    fn open_recording(&mut self) {
        self.recorder = None;
        let wanted = self.settings.recording();
        lock(&self.agent.host).recording = wanted.as_ref().map(|(path, _)| text::path(path));
        let opened = wanted
            .map(|(path, limit_bytes)| Recorder::open(&path, limit_bytes))
            .transpose();
        self.agent
            .report("recording", opened.map(|recorder| self.recorder = recorder));
    }

    fn serve_metrics(&mut self, port: Option<metrics::Port>) -> Result<()> {
        let agent = Arc::clone(&self.agent);
        self.metrics = port
            .map(|port| port.serve(move |is_local| metrics::page(&agent, is_local)))
            .transpose()?;
        let address = self.metrics.as_ref().map(metrics::Server::address);
        lock(&self.agent.host).metrics = address;
        if let Some(address) = address {
            self.agent
                .notice(format!("metrics are at http://{address}/metrics"));
        }
        Ok(())
    }

    /// Takes all of the new settings, or none.
    fn reload(&mut self) -> Result<()> {
        let new = self.sources.load()?;
        ensure!(
            (&new.socket, new.state()) == (&self.settings.socket, self.settings.state()),
            "a new socket or state takes a restart"
        );
        ensure!(
            new.probes == self.settings.probes,
            "a change of probes takes a restart"
        );
        let plans = self.sources.plans(&new)?;
        if new.metrics != self.settings.metrics {
            self.move_metrics(new.metrics)?;
        }
        let old = std::mem::replace(&mut self.settings, new);
        if old.recording() != self.settings.recording() || self.recorder.is_none() {
            self.open_recording();
        }
        let has_same_profiles = lock(&self.agent.choices.plans).profiles() == plans.profiles();
        let new = &self.settings;
        if (old.tune_workers, &old.programs) != (new.tune_workers, &new.programs)
            || !has_same_profiles
        {
            self.agent.retune(new, plans);
        }
        self.agent
            .share_names
            .store(self.settings.share_names, Relaxed);
        lock(&self.agent.host).reloads += 1;
        self.agent.notice("reloaded the settings".into());
        Ok(())
    }

    fn move_metrics(&mut self, to: Option<SocketAddr>) -> Result<()> {
        // Another address with the same port may overlap ours, so ours has to close first.
        let same_port = |server: &mut metrics::Server| {
            to.is_some_and(|to| to.port() == server.address().port())
        };
        let closed = self
            .metrics
            .take_if(same_port)
            .map(|server| server.address());
        match to.map(metrics::Port::bind).transpose() {
            Ok(port) => self.serve_metrics(port),
            Err(why) => {
                if let Some(address) = closed {
                    self.serve_metrics(metrics::Port::bind(address).ok())?;
                }
                Err(why)
            }
        }
    }
}
