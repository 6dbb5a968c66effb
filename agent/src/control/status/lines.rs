//! A status in words.

use std::fmt;

use ringtune_model::{Activity, Gain, Ramp, text, units};

use super::{Host, Row, Status};
use crate::steer::terms;
use crate::tuning::words::{counted, hand_over};
use crate::tuning::{Benefit, Kind, Mode, Program, Setup};

type Line = (&'static str, String);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = uptime(self.uptime_ns);
        let mut lines = vec![
            (
                self.role.name(),
                format!("{}, pid {}, up {age}", self.version, self.pid),
            ),
            ("mode", self.mode.meaning().into()),
        ];
        lines.extend((self.unprobed.iter()).map(|why| ("probes", format!("none: {why}"))));
        lines.extend(self.host.iter().flat_map(Host::lines));
        for gone in &self.gone {
            lines.extend([("gone", gone.to_string()), ("", gone.remedy())]);
        }
        lines.extend(self.programs.iter().map(|benefit| ("gain", gain(benefit))));
        if self.programs.is_empty() {
            lines.push(("gain", Gain::describe(None)));
        }
        lines.extend(self.tuned.iter().flat_map(Row::lines));
        if self.tuned.is_empty() {
            let whose = match rustix::process::geteuid().is_root() {
                _ if self.is_filtered => " of that name",
                true => "",
                false => " of yours",
            };
            lines.push(("tuned", format!("nothing{whose}")));
        }
        for (label, words) in lines {
            writeln!(f, "{label:<10}{}", text::safe(&words))?;
        }
        (self.others.iter()).try_for_each(|other| write!(f, "\n{other}"))
    }
}

impl Host {
    fn lines(&self) -> Vec<Line> {
        let probes = self.processes.zip(self.rings).map(|(processes, rings)| {
            let steered = self.steered;
            format!("attached; processes using io_uring: {processes}, rings: {rings}, steered: {steered}")
        });
        let metrics = (self.metrics).map(|address| format!("http://{address}/metrics"));
        let mut lines = Vec::from_iter(probes.map(|probes| ("probes", probes)));
        lines.push(("metrics", metrics.unwrap_or("not served".into())));
        lines.push((
            "recording",
            self.recording.clone().unwrap_or("not kept".into()),
        ));
        let troubles = self.troubles.iter();
        lines.extend(troubles.map(|(part, trouble)| ("trouble", format!("{part}: {trouble}"))));
        lines
    }
}

fn gain(benefit: &Benefit) -> String {
    let Program { kind, uid, name } = &benefit.program;
    let what = match benefit.saved_ns_estimate {
        Some(0) => "no waiting is known to be saved yet".into(),
        Some(saved_ns) => format!(
            "about {} of waiting saved (an estimate: no query is slowed to measure it)",
            units::time(saved_ns as f64)
        ),
        None => Gain::describe(benefit.gain),
    };
    format!(
        "{name} (user {uid}), {} {}s: {what}",
        kind.name(),
        benefit.direction
    )
}

impl Row {
    fn lines(&self) -> [Line; 2] {
        let Program { kind, uid, name } = &self.program;
        let mut facts = vec![format!("{} {}s", kind.name(), self.direction), self.doing()];
        facts.extend(self.regime.map(|regime| format!("load {regime}")));
        if self.trials + self.changes > 0 {
            let (changes, trials) = (
                counted(self.changes, "change"),
                counted(self.trials, "trial"),
            );
            facts.push(format!("{changes} after {trials}"));
        }
        let whose = format!("{name} (pid {}, user {uid})", self.pid);
        [
            ("tuned", format!("{whose}: {}", facts.join(", "))),
            ("", self.policy_in_words()),
        ]
    }

    fn is_left_alone(&self) -> bool {
        [Mode::STOCK, Setup::OBSERVE].contains(&&*self.policy_name)
    }

    fn is_fixed(&self) -> bool {
        self.program.kind != Kind::Hinted && self.policy_name != "auto" && !self.is_left_alone()
    }

    fn doing(&self) -> String {
        match self.activity {
            _ if self.policy_name == Setup::OBSERVE => "only observed",
            _ if self.is_left_alone() => "not tuned",
            _ if self.is_fixed() => return format!("fixed at {}", self.policy_name),
            Some(Activity::Watching) => "learning its load",
            Some(Activity::Trying) => "trying another policy",
            Some(Activity::Paced) => "not limited by its I/O",
            Some(Activity::Idle) => "idle",
            Some(Activity::Settled) => "settled",
            _ => "held as it is",
        }
        .into()
    }

    fn policy_in_words(&self) -> String {
        let policy = &self.policy;
        match self.program.kind {
            Kind::Steered => {
                terms::describe((self.is_fixed() || !terms::is_stock(policy)).then_some(policy))
            }
            Kind::Hinted if self.policy_name == Mode::STOCK => "no hints are given".into(),
            Kind::Hinted if policy.ramp == Ramp::Fixed => {
                format!(
                    "each scan hints up to {} ahead",
                    counted(policy.depth.into(), "block")
                )
            }
            Kind::Hinted => "the extension chooses how far ahead to hint".into(),
            Kind::Embedded => format!(
                "up to {} in flight, of up to {}; {}",
                counted(policy.depth.into(), self.direction.name()),
                counted(policy.combine.into(), "block"),
                hand_over(policy, self.direction)
            ),
        }
    }
}

fn uptime(nanoseconds: u64) -> String {
    match nanoseconds / 60_000_000_000 {
        0 => units::time(nanoseconds as f64),
        minutes @ ..1440 => format!("{}h {}m", minutes / 60, minutes % 60),
        minutes => format!("{}d {}h", minutes / 1440, minutes / 60 % 24),
    }
}
