//! The list that `trace --slow` keeps.

use std::cmp::Reverse;
use std::collections::HashSet;

use ringtune_bpf::Probes;
use ringtune_model::kernel::Outlier;
use ringtune_model::text;
use ringtune_model::units::{size, time};
use serde::Serialize;

use crate::output::kernel::{capped, shown};

/// The list keeps this many, the slowest.
const KEPT: usize = 10_000;
/// One frame names this many, and counts the rest.
const ANNOUNCED: usize = 10;

#[derive(Default, Serialize)]
pub struct Slow {
    /// How many there were, which may be more than are listed.
    count: u64,
    /// The slowest first.
    requests: Vec<Outlier>,
    #[serde(skip)]
    news: Vec<String>,
    #[serde(skip)]
    unannounced: usize,
    /// The outstanding requests that the last frame knew of.
    #[serde(skip)]
    overdue: HashSet<(u32, u64)>,
}

impl Slow {
    /// Takes in the slow requests that have ended. The kernel keeps only so many, so call it often.
    pub fn collect(&mut self, probes: &Probes) {
        for outlier in probes.take_slow() {
            self.announce(&outlier);
            self.keep(outlier);
        }
    }

    /// A line for each request that has ended slowly, or become overdue, since the last call.
    pub fn news(&mut self, probes: &Probes) -> Vec<String> {
        self.collect(probes);
        let known = std::mem::take(&mut self.overdue);
        for outlier in probes.overdue() {
            let key = (outlier.ring, outlier.at_ns);
            if !known.contains(&key) {
                self.announce(&outlier);
            }
            self.overdue.insert(key);
        }
        let more = std::mem::take(&mut self.unannounced);
        self.news
            .extend((more > 0).then(|| format!("and {more} more slow requests")));
        std::mem::take(&mut self.news)
    }

    /// Completes the list with the requests that are still outstanding.
    pub fn finish(&mut self, probes: &Probes) {
        self.collect(probes);
        probes
            .overdue()
            .into_iter()
            .for_each(|outlier| self.keep(outlier));
        self.trim();
    }

    pub fn table(&self) -> String {
        let headings = "process|operation|path|pid|at|fd|offset|size|dispatch|reap|latency|result";
        let table = capped(headings, 3, &self.requests, |outlier| {
            let stage = |time_ns: Option<u64>| shown(time_ns.map(|ns| ns as f64), time);
            vec![
                text::safe(&outlier.name),
                outlier.operation.clone(),
                outlier.path.name().to_owned(),
                outlier.pid.to_string(),
                time(outlier.at_ns as f64),
                outlier.fd.to_string(),
                outlier.offset.to_string(),
                size(outlier.size_bytes as f64),
                stage(outlier.dispatch_ns),
                stage(outlier.reap_ns),
                time(outlier.latency_ns as f64),
                outlier
                    .result
                    .map_or("outstanding".to_owned(), |result| result.to_string()),
            ]
        });
        format!("{} slow requests\n{table}", self.count)
    }

    fn announce(&mut self, outlier: &Outlier) {
        if self.news.len() == ANNOUNCED {
            self.unannounced += 1;
            return;
        }
        self.news.push(format!(
            "{} (pid {}): {} of {} at offset {} of descriptor {} {} {}",
            text::safe(&outlier.name),
            outlier.pid,
            outlier.operation,
            size(outlier.size_bytes as f64),
            outlier.offset,
            outlier.fd,
            if outlier.result.is_some() {
                "took"
            } else {
                "has been outstanding for"
            },
            time(outlier.latency_ns as f64)
        ));
    }

    fn keep(&mut self, outlier: Outlier) {
        self.count += 1;
        self.requests.push(outlier);
        if self.requests.len() == 2 * KEPT {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.requests
            .sort_by_key(|outlier| Reverse(outlier.latency_ns));
        self.requests.truncate(KEPT);
    }
}
