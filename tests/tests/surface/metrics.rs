//! The metrics of a real agent that has something to show in each.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Instant;

use ringtune_tests::product::{NOBODY, noise_file};
use ringtune_tests::ring::{IOSQE_ASYNC, Request, Ring};
use ringtune_tests::service::{Agent, BRISK, Dialogue, PATIENCE};

use crate::listing::{assert_kept, broken};

/// What a page shows, in the listing's terms: `NAME TYPE`, `NAME LABEL=` and `NAME LABEL=VALUE`.
fn shown(page: &str) -> BTreeSet<String> {
    let mut shown = BTreeSet::new();
    let mut family = "";
    for line in page.lines() {
        if let Some(declared) = line.strip_prefix("# TYPE ") {
            family = declared;
        } else if !line.starts_with('#') {
            // A family counts only once it has a sample.
            shown.insert(family.into());
            let (name, labels) = line.split_once('{').unwrap_or_default();
            for label in labels.split(',').filter_map(|pair| pair.split_once("=\"")) {
                let (label, value) = (label.0, label.1.split('"').next().unwrap());
                shown.extend([
                    format!("{name} {label}="),
                    format!("{name} {label}={value}"),
                ]);
            }
        }
    }
    shown
}

#[test]
fn every_released_metric_is_served() {
    let agent = Agent::running(BRISK);
    let _embedder = Dialogue::embedder(&agent, NOBODY, "embedder");
    noise_file(&agent.path("own"), 1 << 20, 1);
    let (file, mut ring) = (File::open(agent.path("own")).unwrap(), Ring::new(1, 0));
    // A finding and a policy show only after some seconds of load.
    let (deadline, mut seen) = (Instant::now() + PATIENCE, BTreeSet::new());
    let missing = loop {
        ring.run(200, 1, |_| Request::read(&file, 8192, 0).with(IOSQE_ASYNC));
        seen.extend(shown(&agent.metrics()));
        let missing = broken(include_str!("released/metrics.txt"), |entry| {
            seen.contains(entry)
        });
        if missing.is_empty() || Instant::now() > deadline {
            break missing;
        }
    };
    assert_kept(&missing);
}

#[test]
fn a_metric_that_goes_or_changes_is_caught_and_a_new_one_is_not() {
    let page = "# TYPE a counter\na{kind=\"read\"} 1\n";
    let broken_by = |page: &str| {
        broken("a counter\na kind=read", |entry| {
            shown(page).contains(entry)
        })
    };
    assert!(broken_by(&format!("{page}a{{kind=\"new\"}} 1\n# TYPE b gauge\nb 1\n")).is_empty());
    assert_eq!(broken_by(&page.replace("counter", "gauge")), ["a counter"]);
    assert_eq!(broken_by(&page.replace("kind", "sort")), ["a kind=read"]);
    assert_eq!(broken_by("# TYPE a counter\n").len(), 2);
}
