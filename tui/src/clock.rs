//! Wall-clock times, as the user reads and types them.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use ringtune_model::text;

/// Shows and reads times in one time zone.
#[derive(Clone, Debug)]
pub struct Clock(TimeZone);

impl Clock {
    /// Coordinated universal time.
    pub const UTC: Self = Self(TimeZone::UTC);

    /// The zone of this machine, or of `TZ`.
    pub fn local() -> Self {
        Self(TimeZone::system())
    }

    /// Such as `03:12:45`.
    pub fn time(&self, unix_ms: u64) -> String {
        self.zoned(unix_ms).strftime("%H:%M:%S").to_string()
    }

    /// Such as `2026-03-01 03:12:45`.
    pub fn date_and_time(&self, unix_ms: u64) -> String {
        self.zoned(unix_ms)
            .strftime("%Y-%m-%d %H:%M:%S")
            .to_string()
    }

    /// Such as `03-01 03:12`.
    pub(crate) fn day_and_minute(&self, unix_ms: u64) -> String {
        self.zoned(unix_ms).strftime("%m-%d %H:%M").to_string()
    }

    /// Reads `03:12`, `03:12:45`, `2026-03-01 03:12` or a time with an offset. A time with no date
    /// is its last occurrence up to `latest_unix_ms`.
    pub fn parse(&self, typed: &str, latest_unix_ms: u64) -> Result<u64, String> {
        let mut words = typed.split_whitespace().collect::<Vec<_>>().join(" ");
        if words.find(':') == Some(1) {
            words.insert(0, '0');
        }
        let time_of_day = || {
            let time: Time = words.parse().ok().filter(|_| words.contains(':'))?;
            let latest = self.zoned(latest_unix_ms);
            let day = if time <= latest.time() {
                latest.date()
            } else {
                latest.date().yesterday().ok()?
            };
            Some(day.to_datetime(time))
        };
        let local = || {
            self.0
                .to_timestamp(words.parse::<DateTime>().ok().or_else(time_of_day)?)
                .ok()
        };
        let moment = words.parse::<Timestamp>().ok().or_else(local);
        moment
            .and_then(|moment| moment.as_millisecond().try_into().ok())
            .ok_or_else(|| {
                format!(
                    "`{}` is not a time; write it like 03:12 or 2026-03-01 03:12:45",
                    text::excerpt(typed)
                )
            })
    }

    fn zoned(&self, unix_ms: u64) -> Zoned {
        let moment = i64::try_from(unix_ms)
            .ok()
            .and_then(|ms| Timestamp::from_millisecond(ms).ok());
        moment.unwrap_or(Timestamp::MAX).to_zoned(self.0.clone())
    }
}

/// A length of time as a stopwatch shows it: `0:07`, `12:30`, `3:05:00` or `2d 3:05:00`.
pub(crate) fn stopwatch(seconds: u64) -> String {
    let (days, hours) = (seconds / 86_400, seconds / 3600 % 24);
    let (minutes, seconds) = (seconds / 60 % 60, seconds % 60);
    match (days, hours) {
        (0, 0) => format!("{minutes}:{seconds:02}"),
        (0, _) => format!("{hours}:{minutes:02}:{seconds:02}"),
        _ => format!("{days}d {hours}:{minutes:02}:{seconds:02}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-03-01 08:00:00 UTC.
    const MORNING: u64 = 1_772_352_000_000;

    #[test]
    fn a_time_of_day_is_its_last_occurrence() {
        let read = |typed| Clock::UTC.date_and_time(Clock::UTC.parse(typed, MORNING).unwrap());
        assert_eq!(read("03:12"), "2026-03-01 03:12:00");
        assert_eq!(read(" 3:12:45 "), "2026-03-01 03:12:45");
        assert_eq!(read("23:30"), "2026-02-28 23:30:00");
        assert_eq!(read("2026-02-20  03:12"), "2026-02-20 03:12:00");
        assert_eq!(read("2026-02-20T03:12:00+02:00"), "2026-02-20 01:12:00");
    }

    #[test]
    fn typed_times_are_local() {
        let east = Clock(TimeZone::fixed(jiff::tz::offset(2)));
        assert_eq!(east.parse("10:00", MORNING), Ok(MORNING));
        assert_eq!(east.time(MORNING), "10:00:00");
    }

    #[test]
    fn anything_else_is_refused_with_an_example() {
        for typed in ["", "12", "25:00", "noon", "1969-01-01 00:00", "\x1b[2J"] {
            let refusal = Clock::UTC.parse(typed, MORNING).unwrap_err();
            assert!(
                refusal.contains("like 03:12") && !refusal.contains('\x1b'),
                "{refusal}"
            );
        }
    }
}
