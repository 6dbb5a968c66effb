//! The figures of one run, from its `EXPLAIN ANALYZE`. No text of the plan is kept.

use serde_json::Value;

/// What made a read, as far as that decides how it can be sped up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// A B-tree scan, which the extension reads ahead of.
    Index,
    /// A scan of another kind of index.
    OtherIndex,
    Bitmap,
    Sequential,
    /// A function, or whatever fetched a TOAST value.
    Other,
}

impl Reader {
    pub const ALL: [Self; 5] = [
        Self::Index,
        Self::OtherIndex,
        Self::Bitmap,
        Self::Sequential,
        Self::Other,
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reads {
    pub blocks: u64,
    /// Absent unless `track_io_timing` is on.
    pub waited_ns: Option<u64>,
}

impl Reads {
    /// A node's figures, which include those of the nodes below it.
    fn of(node: &Value) -> Self {
        // The second is its name before 17.
        let waited_ms = ["Shared I/O Read Time", "I/O Read Time"]
            .iter()
            .find_map(|key| node[key].as_f64());
        Self {
            blocks: node["Shared Read Blocks"].as_u64().unwrap_or(0),
            waited_ns: waited_ms.map(|ms| (ms * 1e6) as u64),
        }
    }

    fn joined(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        let waits = [self.waited_ns, other.waited_ns];
        Self {
            blocks: join(self.blocks, other.blocks),
            waited_ns: (waits != [None; 2])
                .then(|| join(waits[0].unwrap_or(0), waits[1].unwrap_or(0))),
        }
    }
}

/// One execution of one query.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    pub time_ns: u64,
    /// Blocks that were not in shared buffers.
    pub blocks_read: u64,
    pub device_bytes: Option<u64>,
    reads: [Reads; Reader::ALL.len()],
}

impl Run {
    /// `None` if the statement was not run. `is_btree` is asked with the name of an index.
    pub fn of(explained: &Value, is_btree: &dyn Fn(&str) -> bool) -> Option<Self> {
        let mut run = Self::taking((explained[0]["Execution Time"].as_f64()? * 1e6) as u64);
        for step in [&explained[0]["Plan"], &explained[0]["Serialization"]] {
            run.blocks_read += Reads::of(step).blocks;
            run.add(step, is_btree);
        }
        Some(run)
    }

    pub fn taking(time_ns: u64) -> Self {
        Self {
            time_ns: time_ns.max(1),
            ..Self::default()
        }
    }

    pub fn by(&self, reader: Reader) -> Reads {
        self.reads[reader as usize]
    }

    fn add(&mut self, node: &Value, is_btree: &dyn Fn(&str) -> bool) {
        let mut own = Reads::of(node);
        for child in node["Plans"].as_array().into_iter().flatten() {
            own = own.joined(Reads::of(child), u64::saturating_sub);
            self.add(child, is_btree);
        }
        let reader = match (node["Node Type"].as_str(), node["Index Name"].as_str()) {
            (_, Some(index)) if is_btree(index) => Reader::Index,
            (_, Some(_)) => Reader::OtherIndex,
            // Its reads are those of a plan that hangs elsewhere, and is counted there.
            (Some("CTE Scan"), _) => return,
            (Some("Bitmap Heap Scan"), _) => Reader::Bitmap,
            (Some("Seq Scan" | "Tid Range Scan"), _) => Reader::Sequential,
            _ => Reader::Other,
        };
        self.reads[reader as usize] = self.by(reader).joined(own, u64::saturating_add);
    }
}
