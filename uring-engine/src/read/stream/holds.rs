//! Keeps files open from when a source names their blocks until those are delivered, since the
//! source is asked ahead of need and may be done with a file long before the consumer.

use std::collections::VecDeque;

use crate::{Engine, FileId};

pub(super) struct Holds {
    engine: Engine,
    /// Each file with the position of its first block. It is needed up to the next one's.
    files: VecDeque<(FileId, u64)>,
}

impl Holds {
    pub(super) fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            files: VecDeque::new(),
        }
    }

    /// Holds `file` for a block at `position`. Every block before `delivered` is done with.
    #[inline]
    pub(super) fn add(&mut self, file: FileId, position: u64, delivered: u64) {
        if self.files.back().is_none_or(|&(latest, _)| latest != file) {
            self.switch_to(file, position, delivered);
        }
    }

    #[inline(never)]
    fn switch_to(&mut self, file: FileId, position: u64, delivered: u64) {
        let mut core = self.engine.core();
        if core.hold_file(file) {
            self.files.push_back((file, position));
        }
        while (self.files.get(1)).is_some_and(|&(_, next)| next <= delivered)
            && let Some((file, _)) = self.files.pop_front()
        {
            core.release_file(file);
        }
    }

    pub(super) fn clear(&mut self) {
        while let Some((file, _)) = self.files.pop_front() {
            self.engine.core().release_file(file);
        }
    }
}

impl Drop for Holds {
    fn drop(&mut self) {
        self.clear();
    }
}
