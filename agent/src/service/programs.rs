//! The settings that say how programs are tuned: for all of them, and in `[program.NAME]` for one.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::{Direction, Policy, Profile, text, units};
use uring_engine::tune::Config;

use super::settings::flag;
use crate::tuning::{Plan, PolicyArgs, Program, Remarks, Setup};

pub const KEYS: [&str; 4] = ["policy", "observe", "max_p99", "max_cpu_per_gib"];
const AUTO: &str = "auto";

/// The keys of one table. Those that it leaves out are `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    policy: Option<String>,
    observe: Option<bool>,
    /// `max_p99` and `max_cpu_per_gib`.
    bounds: [Option<Option<Duration>>; 2],
}

impl Table {
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let bound = || match value.to_lowercase().as_str() {
            "none" | "off" | "false" => Ok(None),
            _ => units::parse_duration(value).map(Some),
        };
        match key {
            "policy" if value.contains(['/', '.']) => self.policy = Some(value.into()),
            "policy" => {
                let name = value.to_lowercase();
                ensure!(
                    name == AUTO || Policy::named(&name).is_some(),
                    "no policy is called `{}`; give auto, pg18, pg19, inline, async or a profile's path, or set observe = true",
                    text::excerpt(value)
                );
                self.policy = Some(name);
            }
            "observe" => self.observe = Some(flag(value)?),
            "max_p99" => self.bounds[0] = Some(bound()?),
            _ => self.bounds[1] = Some(bound()?),
        }
        Ok(())
    }

    /// This table, with what it leaves out taken from `all`. A fixed policy takes no bounds.
    fn over(&self, all: &Self) -> Result<Self> {
        let policy = self.policy.clone().or(all.policy.clone());
        let is_tuned = policy.as_ref().is_none_or(|policy| policy == AUTO);
        if let Some(place) = self
            .bounds
            .iter()
            .position(|bound| bound.flatten().is_some())
        {
            let key = KEYS[2 + place];
            ensure!(
                is_tuned,
                "{key} is for the tuner; drop it, or set policy = \"auto\""
            );
        }
        Ok(Self {
            policy,
            observe: self.observe.or(all.observe),
            bounds: [0, 1].map(|place| {
                self.bounds[place]
                    .or(all.bounds[place])
                    .filter(|_| is_tuned)
            }),
        })
    }

    /// Reads its profile, whose path may start from `folder`. One that observes has no plan.
    fn plan(&self, folder: &Path) -> Result<Option<Plan>> {
        let policy = match self.policy.as_deref().unwrap_or(AUTO) {
            path if path.contains(['/', '.']) => folder.join(path),
            name => PathBuf::from(name),
        };
        let [max_p99, max_cpu_per_gib] = self.bounds.map(Option::flatten);
        let plan = PolicyArgs::new(policy, max_p99, max_cpu_per_gib).plan()?;
        if plan
            .profile()
            .is_some_and(|profile| profile.entries.is_empty())
        {
            bail!(
                "profile {} has no policy; make one with --save-profile",
                plan.name
            );
        }
        Ok((self.observe != Some(true)).then_some(plan))
    }
}

/// What holds under the table, as settings.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "policy = {:?}", self.policy.as_deref().unwrap_or(AUTO))?;
        writeln!(f, "observe = {}", self.observe == Some(true))?;
        KEYS[2..]
            .iter()
            .zip(self.bounds)
            .try_for_each(|(key, bound)| match bound.flatten() {
                Some(time) => writeln!(f, "{key} = \"{time:?}\""),
                None => writeln!(f, "{key} = \"none\""),
            })
    }
}

/// A `T` for all programs, and one for each that is named.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ByName<T> {
    pub all: T,
    /// By [`Program::plain_name`].
    pub named: BTreeMap<String, T>,
}

impl<T> ByName<T> {
    fn of(&self, name: &str) -> &T {
        (self.named.get(&Program::plain_name(name))).unwrap_or(&self.all)
    }

    fn each(&self) -> impl Iterator<Item = &T> {
        std::iter::once(&self.all).chain(self.named.values())
    }

    fn try_map<U>(&self, make: impl Fn(&T) -> Result<U>) -> Result<ByName<U>> {
        let named = |(name, own): (&String, _)| {
            let made = make(own).with_context(|| format!("[program.{}]", text::safe(name)));
            Ok((name.clone(), made?))
        };
        Ok(ByName {
            all: make(&self.all)?,
            named: self.named.iter().map(named).collect::<Result<_>>()?,
        })
    }
}

pub type Tables = ByName<Table>;
/// A program that is only observed has no plan.
pub type Plans = ByName<Option<Plan>>;

impl Tables {
    /// Fills in what each program's table leaves out.
    pub fn completed(&self) -> Result<Self> {
        self.try_map(|table| table.over(&self.all))
    }

    /// Reads the profiles that they name. `folder` is the configuration's.
    pub fn plans(&self, folder: &Path) -> Result<Plans> {
        self.try_map(|table| table.plan(folder))
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.all.fmt(f)?;
        (self.named.iter()).try_for_each(|(name, table)| write!(f, "\n[program.{name:?}]\n{table}"))
    }
}

impl Plans {
    pub fn observes(&self, name: &str) -> bool {
        self.of(name).is_none()
    }

    /// For a process of the program called `name`, where `auto` has the terms of `auto`.
    pub fn setup(&self, name: &str, direction: Direction, auto: Config) -> Setup {
        setup(self.of(name), direction, auto)
    }

    /// For a process that could be of any program: it is left alone unless they all start alike.
    pub fn common(&self, auto: Config) -> Setup {
        let of = |plan| setup(plan, Direction::Read, auto.clone());
        let start = |setup: &Setup| (setup.config.start, setup.config.explore, setup.is_observed);
        let all = of(&self.all);
        match self.each().all(|plan| start(&of(plan)) == start(&all)) {
            true => all,
            false => Setup::observed(auto),
        }
    }

    pub fn profiles(&self) -> Vec<&Profile> {
        self.each().flatten().filter_map(Plan::profile).collect()
    }

    /// Warns of the profiles that are another machine's.
    pub fn compare(&self, remarks: &mut Remarks) {
        for plan in self.each().flatten() {
            (plan.profile()).inspect(|profile| remarks.compare(profile, plan.name.clone()));
        }
    }
}

fn setup(plan: &Option<Plan>, direction: Direction, auto: Config) -> Setup {
    // Only `--set` can make a plan fail here, and the settings have none.
    let planned =
        (plan.as_ref()).and_then(|plan| Setup::planned(plan, direction, auto.clone()).ok());
    planned.unwrap_or_else(|| Setup::observed(auto))
}
