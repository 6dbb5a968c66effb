//! A table whose records the probes make and the loader frees: files, or users of disks.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::layout::Plain;
use crate::shared::Shared;

/// A record that has not changed for this long is freed. If half are taken, no change since the
/// last look is enough.
const QUIET_NS: u64 = 10_000_000_000;

/// A record of such a table.
pub trait Record: Plain {
    type Row: Clone;

    /// Its key, once it is complete.
    fn key(&self) -> Option<u64>;
    /// How many requests it has counted.
    fn requests(&self) -> u64;
    fn add_to(&self, row: &mut Self::Row);
    /// Which rows are worth keeping.
    fn rank(row: &Self::Row) -> u64;
}

pub struct Ledger<R: Record> {
    records: Shared<R>,
    /// By key: the row, with the counts of the records that have been freed.
    rows: HashMap<u64, R::Row>,
    /// By index: a record's requests, and since when it has had that many.
    seen: HashMap<usize, (u64, u64)>,
    /// How many rows are kept that have no record.
    kept: usize,
}

impl<R: Record> Ledger<R> {
    pub fn new(records: Shared<R>, kept: usize) -> Self {
        Self {
            records,
            rows: HashMap::new(),
            seen: HashMap::new(),
            kept,
        }
    }

    /// Every row. `describe` gives one with no counts for the record at an index, and is
    /// called once for each record.
    pub fn read(
        &mut self,
        now_ns: u64,
        mut describe: impl FnMut(usize, &R) -> R::Row,
    ) -> Vec<R::Row> {
        let crowded = self.seen.len() > self.records.len() / 2;
        let mut live = HashMap::<_, Vec<_>>::new();
        for (index, record) in self.records.iter().enumerate() {
            let Some(key) = record.key() else { continue };
            let requests = record.requests();
            let seen = self.seen.entry(index).or_insert_with(|| {
                self.rows.entry(key).or_insert(describe(index, record));
                (requests, now_ns)
            });
            if seen.0 != requests {
                *seen = (requests, now_ns);
            }
            if now_ns.saturating_sub(seen.1) > if crowded { 0 } else { QUIET_NS } {
                self.rows.entry(key).and_modify(|row| record.add_to(row));
                self.records.clear(index);
                self.seen.remove(&index);
            } else {
                live.entry(key).or_default().push(record);
            }
        }
        if self.rows.len() > live.len() + self.kept {
            let idle = self.rows.iter().filter(|(key, _)| !live.contains_key(key));
            let mut idle: Vec<_> = idle
                .map(|(key, row)| (Reverse(R::rank(row)), *key))
                .collect();
            idle.sort_unstable();
            for (_, key) in idle.drain(self.kept..) {
                self.rows.remove(&key);
            }
        }
        let whole = |(key, row): (&u64, &R::Row)| {
            let mut row = row.clone();
            live.get(key)
                .into_iter()
                .flatten()
                .for_each(|record| record.add_to(&mut row));
            row
        };
        self.rows.iter().map(whole).collect()
    }
}
