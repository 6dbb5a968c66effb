//! What the PostgreSQL extension reports of the scans that it reads ahead of.

use serde::{Deserialize, Serialize};

/// The scans of one table by one query. The names come from outside: pass them through
/// `text::safe` to print them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ScanName {
    /// The user that the server runs as, which the kernel vouches for.
    pub uid: u32,
    /// The database.
    pub database: String,
    /// The table, with its schema.
    pub table: String,
    /// As `pg_stat_statements` shows it; 0 if there is none.
    pub query_id: i64,
}

/// What scans have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScanCounts {
    /// Blocks hinted.
    pub hinted: u64,
    /// Those that were then fetched.
    pub used: u64,
    /// Those that never were.
    pub wasted: u64,
    /// Fetches that waited all the same.
    pub stalls: u64,
    /// How long they waited.
    pub stall_ns: u64,
    /// The sum, over the hints, of how far ahead of its scan each was.
    pub distance_sum: u64,
    /// The sum, over the hints, of the I/Os in flight. An estimate: a scan is not told when one ends.
    pub in_flight_sum: u64,
    /// The waiting that the hints have saved. An estimate: no query is slowed to measure it.
    pub saved_ns: u64,
}

impl ScanCounts {
    /// Adds the counts of `other`.
    pub fn add(&mut self, other: &Self) {
        for (sum, more) in [
            (&mut self.hinted, other.hinted),
            (&mut self.used, other.used),
            (&mut self.wasted, other.wasted),
            (&mut self.stalls, other.stalls),
            (&mut self.stall_ns, other.stall_ns),
            (&mut self.distance_sum, other.distance_sum),
            (&mut self.in_flight_sum, other.in_flight_sum),
            (&mut self.saved_ns, other.saved_ns),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

/// A row of scans.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scans {
    /// Whose they are.
    #[serde(flatten)]
    pub name: ScanName,
    /// What they have done since the row was made.
    #[serde(flatten)]
    pub counts: ScanCounts,
}
