//! Writes Prometheus's text format. The Rust client writes only OpenMetrics, whose counters
//! `promtool check metrics` refuses.

use std::fmt::Display;

use ringtune_model::{Histogram, text};

/// A metric's name, its help and how to read it from a `T`.
pub type Metric<T, Value> = (&'static str, &'static str, fn(&T) -> Value);

/// A page that is being written, one family at a time.
#[derive(Default)]
pub struct Page {
    pub text: String,
    family: String,
}

impl Page {
    /// Starts a family: a counter if its name ends in `_total`, else a gauge.
    pub fn family(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(
            name,
            if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            },
            help,
        )
    }

    /// Adds a sample to the family.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.line("", labels, value);
    }

    /// A histogram of values that are whole numbers, `per_unit` to its unit. Each bound is one less
    /// than 2 to one of `powers`, since only there are the counts exact.
    pub fn histogram(
        &mut self,
        name: &str,
        help: &str,
        values: &Histogram,
        powers: impl Iterator<Item = u32>,
        per_unit: f64,
    ) {
        self.begin(name, "histogram", help);
        for bound in powers.map(|power| (1u64 << power) - 1) {
            let below = values.buckets().take_while(|(floor, _)| *floor <= bound);
            let count: u64 = below.map(|(_, count)| count).sum();
            self.line(
                "_bucket",
                &[("le", &(bound as f64 / per_unit).to_string())],
                count,
            );
        }
        self.line("_bucket", &[("le", "+Inf")], values.count());
        self.line("_sum", &[], values.sum() as f64 / per_unit);
        self.line("_count", &[], values.count());
    }

    fn begin(&mut self, name: &str, kind: &str, help: &str) -> &mut Self {
        self.family = format!("ringtune_{name}");
        self.text += &format!("# HELP {0} {help}\n# TYPE {0} {kind}\n", self.family);
        self
    }

    fn line(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let quoted = |(name, value): &(&str, &str)| {
            format!(
                "{name}=\"{}\"",
                text::safe(value).replace('\\', "\\\\").replace('"', "\\\"")
            )
        };
        let labels = match labels {
            [] => String::new(),
            _ => format!(
                "{{{}}}",
                labels.iter().map(quoted).collect::<Vec<_>>().join(",")
            ),
        };
        self.text += &format!("{}{suffix}{labels} {value}\n", self.family);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_quotes() {
        let mut page = Page::default();
        page.family("x", "X.")
            .sample(&[("process", "a\"} 1\n\\\x1b")], 2);
        assert_eq!(
            page.text.lines().nth(2),
            Some(r#"ringtune_x{process="a\"} 1\\n\\\\u{1b}"} 2"#)
        );
    }

    #[test]
    fn a_bucket_counts_exactly_the_values_up_to_its_bound() {
        let (mut page, mut values) = (Page::default(), Histogram::default());
        [1023, 1024, 1100, 4095, 4096]
            .into_iter()
            .for_each(|value| values.record(value));
        page.histogram("x", "X.", &values, [10, 12].into_iter(), 1.0);
        assert!(page.text.contains(
            "{le=\"1023\"} 1\nringtune_x_bucket{le=\"4095\"} 4\nringtune_x_bucket{le=\"+Inf\"} 5\n"
        ));
    }
}
