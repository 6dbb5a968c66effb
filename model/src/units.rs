//! Sizes and durations, as people type and read them.

use std::time::Duration;

use crate::text;

/// The longest duration that can be given: ten years.
pub const MAX_DURATION: Duration = Duration::from_secs(3650 * 86_400);
/// The largest size that can be given: 1 PiB.
pub const MAX_SIZE: u64 = 1 << 50;

/// Why a size or a duration was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{given}` is not {wanted}")]
pub struct UnitError {
    given: String,
    wanted: &'static str,
}

/// A decimal number times the scale of the unit after it, if that lies from 1 to `most`.
fn quantity(text: &str, most: u64, scale: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim();
    let digits = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let value = number.parse::<f64>().ok()? * scale(&unit.trim().to_lowercase())? as f64;
    (1.0..=most as f64)
        .contains(&value)
        .then(|| value.round() as u64)
}

/// Reads a size above zero, such as `8192`, `8KiB` or `1.5G`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let scale = |unit: &str| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        "t" | "tb" | "tib" => Some(1 << 40),
        _ => None,
    };
    quantity(text, MAX_SIZE, scale).ok_or_else(|| UnitError {
        given: text::excerpt(text),
        wanted: "a size from 1 byte to 1024TiB; write it like 8KiB or 2GiB",
    })
}

/// Reads a duration above zero, such as `500ms`, `5s` or `2m`. The unit is required.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    const SECOND: u64 = 1_000_000_000;
    let scale = |unit: &str| match unit {
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(1000),
        "ms" => Some(1_000_000),
        "s" | "sec" => Some(SECOND),
        "m" | "min" => Some(60 * SECOND),
        "h" => Some(3600 * SECOND),
        "d" => Some(86_400 * SECOND),
        _ => None,
    };
    let nanoseconds = quantity(text, MAX_DURATION.as_secs() * SECOND, scale);
    nanoseconds
        .map(Duration::from_nanos)
        .ok_or_else(|| UnitError {
            given: text::excerpt(text),
            wanted: "a duration above zero and up to 3650d; write it like 500ms, 5s or 2m",
        })
}

/// About three significant digits, with the largest unit that leaves at least 1.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{}", units[unit])
}

/// A number of bytes, such as `8 KiB` or `1.50 GiB`.
pub fn size(bytes: f64) -> String {
    scaled(
        bytes,
        1024.0,
        &[" B", " KiB", " MiB", " GiB", " TiB", " PiB"],
    )
}

/// A number of bytes a second, such as `5.21 GiB/s`.
pub fn rate(bytes_per_second: f64) -> String {
    size(bytes_per_second) + "/s"
}

/// A number of nanoseconds, such as `14.2 us` or `1.05 ms`.
pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, 1000.0, &[" ns", " us", " ms", " s"])
}

/// A stretch of wall-clock time, such as `2.50 s`, `3 min 12 s` or `2 d 4 h`.
pub fn length(milliseconds: u64) -> String {
    let (whole, unit, parts, part) = match milliseconds / 1000 {
        _ if milliseconds == 0 => return "0 s".into(),
        ..60 => return time(milliseconds as f64 * 1e6),
        seconds @ ..3600 => (seconds / 60, "min", seconds % 60, "s"),
        seconds @ ..86_400 => (seconds / 3600, "h", seconds / 60 % 60, "min"),
        seconds => (seconds / 86_400, "d", seconds / 3600 % 24, "h"),
    };
    match parts {
        0 => format!("{whole} {unit}"),
        _ => format!("{whole} {unit} {parts} {part}"),
    }
}

/// A count, such as `870` or `38.1k`.
pub fn count(number: f64) -> String {
    scaled(number, 1000.0, &["", "k", "M", "G", "T"])
}

#[cfg(test)]
mod tests {
    use ringtune_fuzz::{as_text, taken, target};

    use super::*;

    #[test]
    fn sizes_and_durations_read_as_people_type_them() {
        for text in ["8192", "8KiB", " 8 kb ", "8K", "0.0078125MiB"] {
            assert_eq!(parse_size(text), Ok(8192), "{text}");
        }
        for text in ["1500ms", "1.5s", "1.5 S", "0.025m"] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_millis(1500)),
                "{text}"
            );
        }
    }

    #[test]
    fn zero_absurd_and_non_numeric_values_are_refused() {
        for text in [
            "",
            "0",
            "0s",
            "-1s",
            "1e9",
            "nan",
            "1,5s",
            "9999999999999999999d",
            "1.2.3",
        ] {
            assert!(
                parse_size(text).is_err() && parse_duration(text).is_err(),
                "{text}"
            );
        }
        assert!(parse_duration("5").is_err());
    }

    #[test]
    fn random_text_gives_a_value_within_limits_or_a_short_error() {
        let pieces = [
            "0", "9", "99999", ".", " ", "k", "iB", "s", "µ", "d", "T", "\u{1b}", "-",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let text: String = (0..random.usize(..7))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            match parse_size(&text) {
                Ok(bytes) => assert!((1..=MAX_SIZE).contains(&bytes), "{text}"),
                Err(error) => assert!(!error.to_string().contains('\u{1b}'), "{text}"),
            }
            if let Ok(duration) = parse_duration(&text) {
                assert!(!duration.is_zero() && duration <= MAX_DURATION, "{text}");
            }
        }
    }

    #[test]
    fn figures_show_three_digits() {
        assert_eq!(size(8192.0), "8 KiB");
        assert_eq!(rate(1.5 * f64::from(1 << 30)), "1.50 GiB/s");
        assert_eq!(time(14_230.0), "14.2 us");
        assert_eq!(count(870.4), "870");
    }

    #[test]
    fn fuzz_sizes() {
        let parse = |text: &str| {
            taken(parse_size(text))
                .inspect(|size| assert!((1..=MAX_SIZE).contains(size)))
                .is_some()
        };
        target!(
            "sizes",
            2000,
            ["8192", "8KiB", " 1.5 g ", "1024TiB"],
            as_text(parse),
        );
    }

    #[test]
    fn fuzz_durations() {
        let parse = |text: &str| {
            taken(parse_duration(text))
                .inspect(|time| assert!(!time.is_zero() && *time <= MAX_DURATION))
                .is_some()
        };
        target!(
            "durations",
            2000,
            ["500ms", "5s", "2.5 min", "3650d", "7µs"],
            as_text(parse),
        );
    }
}
