//! Makes frames. Each reader of them, such as a dashboard or a recording, has a pace of its own.

use std::time::{Duration, Instant};

use ringtune_model::finding::Finding;
use ringtune_model::frame::Frame;
use ringtune_model::kernel::Snapshot;

use super::Collector;
use crate::os::process;

/// Findings that are drawn from this much time do not flicker.
const STEADY: Duration = Duration::from_millis(1900);

/// Where one reader of frames has got to.
pub struct Frames {
    collector: Collector,
    last: Snapshot,
    /// The start of the window that findings are drawn from, unless each frame has its own.
    window: Option<(Instant, Snapshot)>,
    /// The latest findings, and the sentence on the limit.
    verdict: Option<(Vec<Finding>, String)>,
    pid_namespace: Option<u64>,
}

impl Frames {
    /// Frames from the collector's start, each with the findings of its own interval.
    pub fn new(collector: &Collector) -> Self {
        Self {
            collector: collector.clone(),
            last: Snapshot::default(),
            window: None,
            verdict: None,
            pid_namespace: process::pid_namespace(),
        }
    }

    /// The same, with findings that are drawn from about 2 s.
    pub fn steady(collector: &Collector) -> Self {
        Self {
            window: Some((Instant::now(), Snapshot::default())),
            ..Self::new(collector)
        }
    }

    /// The same as [`Self::new`], from now on.
    pub fn from_now(collector: &Collector) -> Self {
        Self {
            last: collector.snapshot().unwrap_or_default(),
            ..Self::new(collector)
        }
    }

    /// Draws steady findings anew, if they are due.
    pub fn refresh(&mut self) {
        if let Some((since, start)) = &mut self.window
            && since.elapsed() >= STEADY
            && let Ok(interval) = self.collector.advance(start)
        {
            *since = Instant::now();
            self.verdict = Some(self.collector.judge(&interval, Some(start)));
        }
    }

    /// What the kernel has done since the last frame.
    pub fn frame(&mut self, title: String) -> Frame {
        self.refresh();
        let mut frame = Frame {
            title,
            pid_namespace: self.pid_namespace,
            ..Frame::default()
        };
        match self.collector.advance(&mut self.last) {
            Ok(interval) => {
                self.collector.look_at_idle_rings(&interval);
                let verdict = match self.window {
                    Some(_) => self.verdict.clone(),
                    None => Some(self.collector.judge(&interval, None)),
                };
                if let Some((findings, limit)) = verdict {
                    (frame.findings, frame.limit) = (findings, Some(limit));
                }
                frame.bytes = interval.uring.bytes;
                frame.kernel = Some(interval);
            }
            Err(why) => frame.unprobed = Some(why),
        }
        frame
    }
}
