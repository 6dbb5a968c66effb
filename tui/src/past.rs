//! The latest frames of a live command, kept whole so that the user can step back to them.

use std::collections::VecDeque;
use std::sync::Arc;

use ringtune_model::frame::Frame;

use crate::Transport;
use crate::history::History;

/// Ten minutes at four frames a second, if they fit.
const MOST_FRAMES: usize = 2400;
const MOST_BYTES: usize = 32 << 20;
/// A frame that is no longer the latest keeps so many rings, and one row for the rest.
const KEPT_RINGS: usize = 64;

/// Each frame, with the length that the history had after it.
#[derive(Clone, Debug, Default)]
pub struct Past {
    frames: VecDeque<(Arc<Frame>, usize)>,
    bytes: usize,
}

impl Past {
    pub fn keep(&mut self, mut frame: Arc<Frame>, length: usize) {
        if (frame.kernel.iter()).any(|kernel| kernel.rings.len() > KEPT_RINGS + 1) {
            let Frame { kernel, tasks, .. } = Arc::make_mut(&mut frame);
            if let Some(kernel) = kernel {
                kernel.keep_busiest_rings(KEPT_RINGS);
                kernel.rings.shrink_to_fit();
            }
            tasks.truncate(2 * KEPT_RINGS);
            tasks.shrink_to_fit();
        }
        self.bytes += size(&frame);
        self.frames.push_back((frame, length));
        while self.frames.len() > MOST_FRAMES || (self.bytes > MOST_BYTES && self.frames.len() > 1)
        {
            self.bytes -= self.frames.pop_front().map_or(0, |(old, _)| size(&old));
        }
    }
}

/// Roughly the memory that a frame takes. Most of it is histograms.
fn size(frame: &Frame) -> usize {
    let (mut large, mut small) = (2 + frame.subjects.len(), frame.scans.len());
    small += 2 * frame.tasks.len() + frame.findings.len();
    for tuner in frame.subjects.iter().flat_map(|subject| &subject.tuner) {
        small += tuner.changes.len();
    }
    if let Some(kernel) = &frame.kernel {
        large += kernel.rings.len() + kernel.operations.len() + kernel.block.len();
        small += kernel.files.len() + kernel.outside.len() + kernel.table.len() / 4;
    }
    6000 * large + 300 * small
}

/// The past as it was when the user paused, and their place in it.
#[derive(Debug)]
pub struct Pause {
    past: Past,
    history: History,
    position: usize,
}

impl Pause {
    /// Stands at the latest frame, if there is one.
    pub fn new(past: &Past, history: &History) -> Option<Self> {
        Some(Self {
            position: past.frames.len().checked_sub(1)?,
            past: past.clone(),
            history: history.clone(),
        })
    }

    /// Moves, and says whether there was anywhere to go.
    pub fn go(&mut self, transport: &Transport) -> bool {
        let (frames, from) = (&self.past.frames, self.position);
        let wanted = match *transport {
            Transport::Step(steps) => from.saturating_add_signed(steps),
            Transport::Skip(seconds) => {
                let unix_ms = (frames[from].0.unix_ms).saturating_add_signed(1000 * seconds);
                frames.partition_point(|(frame, _)| frame.unix_ms < unix_ms)
            }
            _ => from,
        };
        self.position = wanted.min(frames.len() - 1);
        self.position != from
    }

    /// The frame at its place, and the history up to there.
    pub fn sight(&self) -> (Arc<Frame>, History) {
        let (frame, length) = &self.past.frames[self.position];
        let frames = self.past.frames.range(..=self.position);
        let frames: Vec<_> = frames.map(|(frame, _)| &**frame).collect();
        (Arc::clone(frame), self.history.rewound(*length, &frames))
    }
}

#[cfg(test)]
mod tests {
    use ringtune_model::kernel::{Ring, Snapshot};

    use super::*;

    #[test]
    fn a_crowd_of_rings_leaves_it_bounded_and_still_many_frames_long() {
        let mut kernel = Snapshot::default();
        kernel.rings = vec![Ring::default(); 200];
        let frame = Arc::new(Frame {
            kernel: Some(kernel),
            ..Frame::default()
        });
        let mut past = Past::default();
        (0..120).for_each(|length| past.keep(Arc::clone(&frame), length));
        assert!(past.bytes <= MOST_BYTES);
        assert!((60..120).contains(&past.frames.len()));
        assert_eq!(past.frames.back().unwrap().1, 119);
    }
}
