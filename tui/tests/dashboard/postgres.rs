//! What only the agent's frames have: PostgreSQL's scans, and the devices' curves.

use insta::assert_snapshot;
use ringtune_model::curve::{Curve, Point};
use ringtune_model::frame::Frame;
use ringtune_model::scan::{ScanCounts, ScanName, Scans};

use crate::{TRACE, frames, press, showing, text};

fn frame(table: &str, count: u64, points: &[(f64, f64)]) -> Frame {
    let mut frame = frames(TRACE).pop().unwrap();
    let name = ScanName {
        uid: 105,
        database: "shop".into(),
        table: table.into(),
        query_id: i64::MIN,
    };
    let counts = ScanCounts {
        hinted: count,
        used: count - 8,
        wasted: 8,
        stalls: count / 4,
        stall_ns: count.saturating_mul(300_000),
        saved_ns: count.saturating_mul(900_000),
        distance_sum: count.saturating_mul(7),
        in_flight_sum: count.saturating_mul(5),
    };
    frame.scans.push(Scans { name, counts });
    let curve = |row: &ringtune_model::kernel::Device| Curve {
        device: row.device.clone(),
        request_bytes: 8192,
        points: points
            .iter()
            .map(|&(depth, rate)| Point { depth, rate })
            .collect(),
        depth: Some(8.0),
    };
    frame.curves = frame
        .kernel
        .as_ref()
        .unwrap()
        .block
        .iter()
        .map(curve)
        .collect();
    frame
}

#[test]
fn scans_and_curves_are_as_they_were() {
    let points = [
        (1.0, 900.0),
        (2.0, 1800.0),
        (4.0, 2950.0),
        (8.0, 3000.0),
        (32.0, 3000.0),
    ];
    let mut dashboard = showing([frame("public.orders", 4800, &points)]);
    for (name, key) in [("scans", "9"), ("curve", "3")] {
        press(&mut dashboard, key);
        let both = text(&mut dashboard, 80, 24) + "\n" + &text(&mut dashboard, 140, 40);
        assert_snapshot!(name, both);
    }
}

#[test]
fn names_stay_text_and_no_figure_makes_it_panic() {
    let wild = [(0.0, 0.0), (-1e300, 1e300), (1e300, 1e-300), (1.0, -1.0)].repeat(20);
    for points in [&wild[..], &[]] {
        let mut dashboard = showing([frame("\u{1b}]2;pwn", u64::MAX, points)]);
        press(&mut dashboard, "3");
        assert!(text(&mut dashboard, 80, 24).contains("curve of"));
        press(&mut dashboard, "9↓");
        assert!(text(&mut dashboard, 200, 50).contains(r"\u{1b}]2;pwn"));
    }
}
