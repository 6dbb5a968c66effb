//! The metrics of what is tuned: its policies, its gains, and the steering that has gone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ringtune_model::{Gain, Key, text};

use super::tally::OTHER;
use super::text::{Metric, Page};
use crate::tuning::{Benefit, Kind, Program, Tuned};

/// The most programs, or programs and directions, that a metric shows.
const MOST_SERIES: usize = 32;

const GAIN: [Metric<Option<Gain>, Option<f64>>; 5] = [
    (
        "ratio",
        "A program's throughput over that of the policy that it started with; absent until measured.",
        |gain| gain.map(|gain| gain.ratio),
    ),
    ("low", "The low end of its 95% interval.", |gain| {
        gain.map(|gain| gain.low)
    }),
    ("high", "The high end of its 95% interval.", |gain| {
        gain.map(|gain| gain.high)
    }),
    ("age_seconds", "The time since it was measured.", |gain| {
        gain.map(|gain| gain.age_ns as f64 / 1e9)
    }),
    (
        "share",
        "The share of the program's load that it covers, from 0 to 1.",
        |gain| Some(gain.map_or(0.0, |gain| gain.share)),
    ),
];

fn label(program: &Program, named: bool) -> String {
    match named {
        true => text::safe(&program.name),
        false => OTHER.into(),
    }
}

/// Gathers the values of each series, in their order. The series that come first get the places.
fn by_series<K: Ord, V>(values: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in values {
        if series.len() < MOST_SERIES || series.contains_key(&key) {
            series.entry(key).or_default().push(value);
        }
    }
    series
}

/// `tuned` has the processes that do the reading first.
pub fn policies(page: &mut Page, tuned: &[Tuned], steered: usize, named: bool) {
    page.family(
        "tuners",
        "Tuners at work: one for each direction of each tuned process.",
    );
    page.sample(&[("kind", Kind::Steered.name())], steered);
    for kind in [Kind::Embedded, Kind::Hinted] {
        let of_kind = tuned.iter().filter(|tuned| tuned.program.kind == kind);
        page.sample(&[("kind", kind.name())], of_kind.count());
    }
    page.family(
        "policy",
        "A numeric key of a program's policy; absent while it is off or the kernel's.",
    );
    let policies = tuned.iter().map(|tuned| {
        let series = (label(&tuned.program, named), tuned.subject.direction);
        (series, tuned.subject.held_policy())
    });
    for ((name, direction), policies) in by_series(policies) {
        for key in Key::ALL {
            if let Ok(value) = policies[0].get(*key).parse::<f64>() {
                let labels = [
                    ("process", name.as_str()),
                    ("direction", direction.name()),
                    ("key", key.name()),
                ];
                page.sample(&labels, value);
            }
        }
    }
}

/// Programs that share a label count by their load. The extension's gain is never measured.
pub fn gains(page: &mut Page, mut benefits: Vec<Benefit>, named: bool) {
    benefits.retain(|each| each.program.kind != Kind::Hinted);
    benefits.sort_by_key(|each| Reverse(each.bytes));
    let series = |each: &Benefit| (label(&each.program, named), each.direction.name());
    let series = by_series(benefits.into_iter().map(|each| (series(&each), each)));
    for (name, help, value) in GAIN {
        page.family(&format!("gain_{name}"), help);
        for ((process, direction), benefits) in &series {
            if let Some(value) = value(&Benefit::combined(benefits)) {
                page.sample(&[("process", process), ("direction", direction)], value);
            }
        }
    }
}

pub fn gone(page: &mut Page, gone: &[Program], named: bool) {
    page.family(
        "steering_gone",
        "Programs whose steering was expected and is gone.",
    );
    for (name, programs) in by_series(gone.iter().map(|program| (label(program, named), ()))) {
        page.sample(&[("process", &name)], programs.len());
    }
}

#[cfg(test)]
mod tests {
    use ringtune_model::{Direction, Policy, Ratio};

    use super::*;

    fn samples(named: bool) -> String {
        let benefit = |name: &str, gain, bytes| Benefit {
            program: Program {
                kind: Kind::Steered,
                uid: 0,
                name: name.into(),
            },
            direction: Direction::Read,
            gain,
            bytes,
            saved_ns_estimate: None,
        };
        let mut gain = Gain::new(Policy::INLINE, Ratio::of([1.0, 2.0, 4.0]).unwrap(), 0);
        gain.age_ns = 5_000_000_000;
        let rows = vec![benefit("a", Some(gain), 3), benefit("b", None, 1)];
        let mut page = Page::default();
        gains(&mut page, rows, named);
        let samples = page.text.lines();
        let samples = samples.filter_map(|line| line.strip_prefix("ringtune_gain_"));
        Vec::from_iter(samples)
            .join(" ")
            .replace("process=", "")
            .replace(",direction=\"read\"", "")
    }

    #[test]
    fn an_unmeasured_gain_is_absent_and_covers_nothing() {
        assert_eq!(
            samples(true),
            r#"ratio{"a"} 2 low{"a"} 1 high{"a"} 4 age_seconds{"a"} 5 share{"a"} 1 share{"b"} 0"#
        );
    }

    #[test]
    fn unnamed_programs_are_one_series_whose_share_counts_them_all() {
        let samples = samples(false);
        assert!(
            samples.starts_with(r#"ratio{"(other)"} 2 low"#),
            "{samples}"
        );
        assert!(samples.ends_with(r#"5 share{"(other)"} 0.75"#), "{samples}");
    }
}
