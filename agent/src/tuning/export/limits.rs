//! How many reads a PostgreSQL 18 backend can really have in flight.
//!
//! The rules are those of `read_stream_begin_impl`, `InitBufferManagerAccess` and
//! `AioChooseMaxConcurrency`.

/// The slots that no setting names: two special workers, six auxiliary processes and 32 I/O workers.
const OTHER_PROCESSES: u64 = 40;
/// The highest value that the server chooses for `io_max_concurrency` by itself.
const MOST_CHOSEN_CONCURRENCY: u64 = 64;
const PAGES_PER_MB: u64 = 128;

/// The settings that limit a scan's depth, all of which take a restart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// `shared_buffers`, in pages.
    pub buffers: u64,
    /// The sum of `max_connections`, `autovacuum_worker_slots`, `max_worker_processes` and
    /// `max_wal_senders`.
    pub backends: u64,
    /// `io_max_concurrency`, unless the server is left to choose it.
    pub io_max_concurrency: Option<u32>,
}

/// A depth that the server will not reach.
#[derive(Debug, PartialEq)]
pub struct Clamp {
    /// The depth that will hold.
    pub depth: u32,
    /// Whether the pins lower it that far, and not `io_max_concurrency`.
    pub is_by_pins: bool,
    /// The same in words.
    pub cause: String,
    /// The settings that give the whole depth, each with its value.
    pub remedies: Vec<(&'static str, String)>,
}

impl Limits {
    /// A server with default settings.
    pub const DEFAULT: Self = Self {
        buffers: 128 * PAGES_PER_MB,
        backends: 100 + 16 + 8 + 10,
        io_max_concurrency: None,
    };

    /// The buffers that one backend may pin.
    pub fn pins(&self) -> u64 {
        (self.buffers / (self.backends + OTHER_PROCESSES)).max(1)
    }

    /// What becomes of `depth` reads of `pages` each. `None` if they all fit.
    ///
    /// Scattered reads have one page, and those of a sequential scan have `io_combine_limit`.
    pub fn clamp(&self, depth: u32, pages: u32) -> Option<Clamp> {
        let (wanted, pages, pins) = (u64::from(depth), u64::from(pages.max(1)), self.pins());
        let by_pins = (pins / pages).max(1);
        let set = self.io_max_concurrency.map(u64::from);
        let handles = set.unwrap_or(pins.min(MOST_CHOSEN_CONCURRENCY));
        let mut remedies = Vec::new();
        if by_pins < wanted {
            let buffers = wanted * pages * (self.backends + OTHER_PROCESSES);
            let megabytes = buffers.div_ceil(PAGES_PER_MB);
            remedies.push(("shared_buffers", format!("{megabytes}MB")));
        }
        if set.unwrap_or(MOST_CHOSEN_CONCURRENCY) < wanted {
            remedies.push(("io_max_concurrency", wanted.to_string()));
        }
        let is_by_pins = by_pins <= handles;
        let cause = match is_by_pins {
            true => format!("a backend may pin {pins} buffers, and each read takes {pages}"),
            false => format!("io_max_concurrency is {handles}"),
        };
        (!remedies.is_empty()).then(|| Clamp {
            depth: by_pins.min(handles) as u32,
            is_by_pins,
            cause,
            remedies,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(limits: Limits, depth: u32, pages: u32) -> Option<(u32, String)> {
        let clamp = limits.clamp(depth, pages)?;
        let remedy = |(name, value): &(&str, String)| format!("{name}={value}");
        let remedies = Vec::from_iter(clamp.remedies.iter().map(remedy));
        Some((clamp.depth, remedies.join(" ")))
    }

    #[test]
    fn a_default_server_allows_64_scattered_reads_and_five_long_ones() {
        let default = |depth, pages| outcome(Limits::DEFAULT, depth, pages);
        assert_eq!(Limits::DEFAULT.pins(), 94);
        assert_eq!((default(64, 1), default(5, 16)), (None, None));
        assert_eq!(default(80, 1), Some((64, "io_max_concurrency=80".into())));
        assert_eq!(default(16, 16), Some((5, "shared_buffers=348MB".into())));
        assert_eq!(
            default(128, 1),
            Some((64, "shared_buffers=174MB io_max_concurrency=128".into()))
        );
    }

    #[test]
    fn a_concurrency_that_the_server_chose_rises_with_its_buffers() {
        let mut limits = Limits::DEFAULT;
        limits.buffers = 2048;
        assert_eq!(
            outcome(limits, 32, 1),
            Some((11, "shared_buffers=44MB".into()))
        );
        limits.buffers = 44 * PAGES_PER_MB;
        assert_eq!(outcome(limits, 32, 1), None);
    }
}
