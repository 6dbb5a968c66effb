//! Adds up the scans' reports. Each user has rows and places of their own, so that none can change
//! or crowd out another's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ringtune_model::scan::{ScanCounts, ScanName, Scans};

use super::report::Report;

const MOST_USERS: usize = 32;
/// For each user. Further scans count in a row called [`OTHER`].
const MOST_ROWS: usize = 64;
const MOST_SENDERS: usize = 1024;
pub const OTHER: &str = "(other)";
/// A row, or a user, that has been quiet for this long gives up its place if that is needed.
const QUIET: Duration = Duration::from_secs(60);
/// A scan that is awake reports every 10 ms, unless a fetch keeps it waiting.
const AWAKE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Ledger {
    users: BTreeMap<u32, Account>,
    /// The counts of every row there has been.
    pub all: ScanCounts,
}

#[derive(Default)]
struct Account {
    rows: BTreeMap<ScanName, (ScanCounts, Instant)>,
    saved_ns: u64,
    /// When each process last reported on each device.
    senders: BTreeMap<(u64, u32), Instant>,
}

/// A process that has a scan awake.
#[derive(Clone, Copy)]
pub struct Sender {
    pub uid: u32,
    pub pid: u32,
    pub device: u64,
}

impl Ledger {
    pub fn add(&mut self, report: Report, now: Instant) {
        let (mut name, is_recent) = (report.name, |at: &Instant| now - *at < QUIET);
        if self.users.len() >= MOST_USERS && !self.users.contains_key(&name.uid) {
            (self.users).retain(|_, user| user.rows.values().any(|(_, at)| is_recent(at)));
            if self.users.len() >= MOST_USERS {
                return;
            }
        }
        let Account {
            rows,
            saved_ns,
            senders,
        } = self.users.entry(name.uid).or_default();
        *saved_ns = saved_ns.saturating_add(report.counts.saved_ns);
        let sender = (report.device, report.pid);
        if senders.len() < MOST_SENDERS || senders.contains_key(&sender) {
            senders.insert(sender, now);
        }
        if rows.len() >= MOST_ROWS && !rows.contains_key(&name) {
            rows.retain(|_, (_, at)| is_recent(at));
            if rows.len() >= MOST_ROWS {
                (name.database, name.table, name.query_id) = (OTHER.into(), OTHER.into(), 0);
            }
        }
        let (counts, at) = rows.entry(name).or_insert((ScanCounts::default(), now));
        counts.add(&report.counts);
        *at = now;
        self.all.add(&report.counts);
    }

    /// The processes that have reported just now, or since the last call.
    pub fn awake(&mut self, now: Instant) -> Vec<Sender> {
        let mut awake = Vec::new();
        for (&uid, user) in &mut self.users {
            let sender = |&(device, pid)| Sender { uid, pid, device };
            awake.extend(user.senders.keys().map(sender));
            user.senders.retain(|_, at| now - *at < AWAKE);
        }
        awake
    }

    /// Each user, with the waiting that their hints have saved.
    pub fn saved_ns(&self) -> impl Iterator<Item = (u32, u64)> {
        self.users.iter().map(|(&uid, user)| (uid, user.saved_ns))
    }

    /// The rows that have had a report within `age`, those with the most hints first.
    pub fn rows(&self, age: Duration) -> Vec<Scans> {
        let all = self.users.values().flat_map(|user| &user.rows);
        let mut rows: Vec<_> = all
            .filter(|(_, (_, at))| at.elapsed() <= age)
            .map(|(name, &(counts, _))| Scans {
                name: name.clone(),
                counts,
            })
            .collect();
        rows.sort_by_key(|row| Reverse(row.counts.hinted));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(uid: u32, number: u32) -> Report {
        Report {
            pid: number,
            device: 1,
            name: ScanName {
                uid,
                query_id: number.into(),
                ..ScanName::default()
            },
            counts: ScanCounts {
                hinted: 1,
                ..ScanCounts::default()
            },
        }
    }

    #[test]
    fn endless_queries_make_few_rows_lose_no_count_and_leave_other_users_alone() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        (0..5000).for_each(|number| ledger.add(report(1, number), now));
        ledger.add(report(2, 7), now);
        let rows = ledger.rows(Duration::MAX);
        assert_eq!(rows.len(), MOST_ROWS + 2);
        assert_eq!(rows.iter().map(|row| row.counts.hinted).sum::<u64>(), 5001);
        assert!(rows.iter().any(|row| row.name == report(2, 7).name));
        assert_eq!(ledger.awake(now).len(), MOST_SENDERS + 1);

        ledger.awake(now + QUIET);
        assert!(ledger.awake(now + QUIET).is_empty());
        ledger.add(report(1, 9999), now + 2 * QUIET);
        assert_eq!(ledger.rows(Duration::MAX).len(), 2);
    }
}
