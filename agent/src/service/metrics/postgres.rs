//! The metrics of the PostgreSQL extension's scans, and of the devices' knees.

use std::collections::BTreeMap;

use ringtune_model::curve::Curve;
use ringtune_model::scan::{ScanCounts, Scans};
use ringtune_model::text;

use super::text::{Metric, Page};
use crate::steer::postgres::OTHER;

const SCANS: [Metric<ScanCounts, f64>; 8] = [
    (
        "hinted_blocks_total",
        "Blocks that scans hinted.",
        |counts| counts.hinted as f64,
    ),
    (
        "used_blocks_total",
        "Hinted blocks that were then fetched.",
        |counts| counts.used as f64,
    ),
    (
        "wasted_blocks_total",
        "Hinted blocks that were never fetched.",
        |counts| counts.wasted as f64,
    ),
    (
        "stalls_total",
        "Fetches that waited for the device.",
        |counts| counts.stalls as f64,
    ),
    (
        "stall_seconds_total",
        "How long those fetches waited.",
        |counts| counts.stall_ns as f64 / 1e9,
    ),
    (
        "saved_estimate_seconds_total",
        "An estimate of the waiting that the hints saved.",
        |counts| counts.saved_ns as f64 / 1e9,
    ),
    (
        "distance_total",
        "How far ahead of its scan each hint was, added up; divide by the blocks hinted.",
        |counts| counts.distance_sum as f64,
    ),
    (
        "in_flight_estimate_total",
        "An estimate of a scan's I/Os in flight at each hint, added up; divide by the blocks hinted.",
        |counts| counts.in_flight_sum as f64,
    ),
];

const KNEES: [Metric<Curve, Option<f64>>; 3] = [
    (
        "knee_depth",
        "The least depth that gives a device's highest rate.",
        Curve::knee,
    ),
    (
        "highest_requests_per_second",
        "That rate, as far as it has been seen.",
        Curve::highest_rate,
    ),
    (
        "unloaded_latency_seconds",
        "The time of a lone request.",
        |curve| Some(curve.unloaded_ns()? / 1e9),
    ),
];

/// Unless they may be `named`, `all` stands for the rows.
pub fn scans(page: &mut Page, (rows, all): (Vec<Scans>, ScanCounts), named: bool) {
    // Two names may look alike once they are made safe, and a page may have a series only once.
    let mut series = BTreeMap::<_, ScanCounts>::new();
    for Scans { name, counts } in rows {
        let labels = [
            name.uid.to_string(),
            text::safe(&name.database),
            text::safe(&name.table),
            name.query_id.to_string(),
        ];
        series.entry(labels).or_default().add(&counts);
    }
    if !named && !series.is_empty() {
        series = [([OTHER; 4].map(String::from), all)].into();
    }
    for (name, help, value) in SCANS {
        page.family(&format!("postgres_{name}"), help);
        for ([user, database, table, query_id], counts) in &series {
            let labels = [
                ("user", user),
                ("database", database),
                ("table", table),
                ("query_id", query_id),
            ];
            page.sample(
                &labels.map(|(label, value)| (label, value.as_str())),
                value(counts),
            );
        }
    }
}

pub fn knees(page: &mut Page, curves: &[Curve]) {
    for (name, help, value) in KNEES {
        page.family(&format!("block_{name}"), help);
        for curve in curves {
            if let Some(value) = value(curve) {
                let size = crate::tuning::size_name(curve.request_bytes);
                page.sample(&[("device", &curve.device), ("size", size)], value);
            }
        }
    }
}
