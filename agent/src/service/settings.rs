//! The agent's settings: the configuration file, with the command line laid over it.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringtune_model::{text, units};
use toml::de::{DeTable, DeValue};
use uring_engine::Link;

use super::programs::{self, Plans, Tables};
use crate::collect::Probing;
use crate::output::SMALLEST_LIMIT_BYTES;
use crate::tuning::Program;

pub const STATE: &str = "/var/lib/ringtune";
const LARGEST_FILE_BYTES: u64 = 64 << 10;
/// What `sockaddr_un` holds.
const LONGEST_SOCKET_BYTES: usize = 107;
/// The key whose tables are those of single programs.
const PROGRAM: &str = "program";
const KEYS: [&str; 10] = [
    "socket",
    "state",
    "metrics",
    "share_names",
    "record",
    "record_limit",
    "interval",
    "save_interval",
    "tune_workers",
    "probes",
];

/// The options that say what the settings are. They are read again at each reload.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Sources {
    /// Read settings from this TOML file, and again on SIGHUP; options here override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9742; a bare port means loopback
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// The control socket [default: /run/ringtune/agent.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The folder for what is learned and recorded [default: /var/lib/ringtune, or beside a socket
    /// that is not the default one]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// How closely the probes watch [default: light]
    #[arg(long, value_name = "HOW")]
    probes: Option<Probing>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub socket: PathBuf,
    state: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
    pub share_names: bool,
    record: bool,
    record_limit: u64,
    pub interval: Duration,
    pub save_interval: Duration,
    pub tune_workers: bool,
    pub probes: Probing,
    pub programs: Tables,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            socket: Link::SOCKET.into(),
            state: None,
            metrics: None,
            share_names: false,
            record: true,
            record_limit: 1 << 30,
            interval: Duration::from_secs(1),
            save_interval: Duration::from_secs(60),
            tune_workers: false,
            probes: Probing::Light,
            programs: Tables::default(),
        }
    }
}

impl Sources {
    pub fn load(&self) -> Result<Settings> {
        let read = |path: &PathBuf| {
            let source = text::read(path, LARGEST_FILE_BYTES).map_err(anyhow::Error::from);
            let settings = source.and_then(|source| Settings::parse(&source));
            settings.with_context(|| format!("configuration {}", text::path(path)))
        };
        let mut settings = self
            .config
            .as_ref()
            .map(read)
            .transpose()?
            .unwrap_or_default();
        // Steered programs are given these paths, and have working folders of their own.
        settings.socket = std::path::absolute(self.socket.as_ref().unwrap_or(&settings.socket))?;
        settings.state = self
            .state
            .as_ref()
            .map(std::path::absolute)
            .transpose()?
            .or(settings.state);
        settings.metrics = self.metrics.or(settings.metrics);
        settings.probes = self.probes.unwrap_or(settings.probes);
        ensure!(
            settings.socket.as_os_str().len() <= LONGEST_SOCKET_BYTES,
            "the socket's path is over the kernel's limit of {LONGEST_SOCKET_BYTES} bytes; choose a shorter one"
        );
        Ok(settings)
    }

    /// Reads the profiles that `settings` name.
    pub fn plans(&self, settings: &Settings) -> Result<Plans> {
        let config = std::path::absolute(self.config.as_deref().unwrap_or(Path::new(".")))?;
        let plans = settings.programs.plans(config.parent().unwrap_or(&config));
        plans.with_context(|| format!("configuration {}", text::path(&config)))
    }
}

impl Settings {
    /// Those of an agent that was given only these options.
    pub fn at(socket: Option<&Path>, state: Option<&Path>) -> Result<Self> {
        let sources = Sources {
            socket: socket.map(Into::into),
            state: state.map(Into::into),
            ..Sources::default()
        };
        sources.load()
    }

    /// Reads a configuration, with its keys in any letter case. An error names the line.
    pub fn parse(source: &str) -> Result<Self> {
        let table = DeTable::parse(source).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let number = line(source, offset);
            match source
                .lines()
                .nth(number - 1)
                .is_some_and(|text| text.contains('\u{a0}'))
            {
                true => anyhow!("line {number} has a no-break space; type a plain one"),
                false => anyhow!(
                    "line {number}: {}; mend it as TOML",
                    text::safe(error.message())
                ),
            }
        })?;
        let mut settings = Self::default();
        let keys = [&KEYS[..], &programs::KEYS, &[PROGRAM]].concat();
        for (line, key, value) in entries(source, table.get_ref(), &keys)? {
            match key {
                PROGRAM => settings.set_programs(source, line, value)?,
                _ => with_text(line, key, value, |text| settings.set_from_text(key, text))?,
            }
        }
        settings.programs = settings.programs.completed()?;
        Ok(settings)
    }

    fn set_programs(&mut self, source: &str, first_line: usize, value: &DeValue) -> Result<()> {
        let no_table = |line| anyhow!("line {line}: give a program's keys under [{PROGRAM}.NAME]");
        for (name, keys) in value.as_table().ok_or_else(|| no_table(first_line))? {
            let (line, name) = (line(source, name.span().start), name.get_ref());
            let keys = keys.get_ref().as_table().ok_or_else(|| no_table(line))?;
            let mut table = programs::Table::default();
            for (line, key, value) in entries(source, keys, &programs::KEYS)? {
                with_text(line, key, value, |text| table.set(key, text))?;
            }
            ensure!(
                self.programs
                    .named
                    .insert(Program::plain_name(name), table)
                    .is_none(),
                "line {line}: {} has two tables, since only 15 bytes of a name count, in any letter case; remove one",
                text::excerpt(name)
            );
        }
        Ok(())
    }

    fn set_from_text(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "socket" => self.socket = absolute(value)?,
            "state" => self.state = Some(absolute(value)?),
            "metrics" if flag(value).is_ok_and(|on| !on) => self.metrics = None,
            "metrics" => self.metrics = Some(address(value)?),
            "share_names" => self.share_names = flag(value)?,
            "record" => self.record = flag(value)?,
            "record_limit" => {
                self.record_limit = units::parse_size(value)?;
                ensure!(
                    self.record_limit >= SMALLEST_LIMIT_BYTES,
                    "give at least 64KiB"
                );
            }
            // The probes' records of ended processes are recycled at each frame.
            "interval" => self.interval = time(value, 50..=10_000, "50ms to 10s")?,
            "save_interval" => self.save_interval = time(value, 100..=86_400_000, "100ms to 1d")?,
            "probes" => {
                let neither = |_| anyhow!("`{}` is neither full nor light", text::excerpt(value));
                self.probes = clap::ValueEnum::from_str(value, true).map_err(neither)?;
            }
            "tune_workers" => self.tune_workers = flag(value)?,
            _ => self.programs.all.set(key, value)?,
        }
        Ok(())
    }

    /// The folder for state. An agent on a socket of its own stays out of the host's.
    pub fn state(&self) -> PathBuf {
        match &self.state {
            Some(state) => state.clone(),
            None if self.socket == Path::new(Link::SOCKET) => STATE.into(),
            None => self.beside_socket("state"),
        }
    }

    /// The file from which steered programs read their policy.
    pub fn policy_file(&self) -> PathBuf {
        self.beside_socket("policy")
    }

    /// The steering library.
    pub fn library(&self) -> PathBuf {
        self.state().join("preload.so")
    }

    /// The recording and its size limit, if one is kept.
    pub fn recording(&self) -> Option<(PathBuf, u64)> {
        self.record
            .then(|| (self.state().join("agent.rec"), self.record_limit))
    }

    fn beside_socket(&self, extension: &str) -> PathBuf {
        match self.socket.extension().is_some_and(|found| found == "sock") {
            true => self.socket.with_extension(extension),
            false => self.socket.with_added_extension(extension),
        }
    }
}

/// The settings in force, as a configuration.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "socket = {:?}\nstate = {:?}", self.socket, self.state())?;
        writeln!(
            f,
            "metrics = \"{}\"",
            self.metrics
                .map_or("off".into(), |address| address.to_string())
        )?;
        writeln!(f, "share_names = {}", self.share_names)?;
        writeln!(
            f,
            "record = {}\nrecord_limit = \"{}\"",
            self.record,
            units::size(self.record_limit as f64)
        )?;
        writeln!(
            f,
            "interval = \"{:?}\"\nsave_interval = \"{:?}\"",
            self.interval, self.save_interval
        )?;
        writeln!(f, "probes = \"{}\"", self.probes.name())?;
        writeln!(f, "tune_workers = {}", self.tune_workers)?;
        self.programs.fmt(f)
    }
}

fn line(source: &str, offset: usize) -> usize {
    let before = source.bytes().take(offset);
    before.filter(|&byte| byte == b'\n').count() + 1
}

/// The line, key and value of each entry of a table, whose keys must be among `keys`.
fn entries<'a, 'i>(
    source: &str,
    table: &'a DeTable<'i>,
    keys: &[&'static str],
) -> Result<Vec<(usize, &'static str, &'a DeValue<'i>)>> {
    let mut entries = Vec::new();
    for (name, value) in table {
        let line = line(source, name.span().start);
        let name = name.get_ref().trim().to_lowercase().replace('-', "_");
        let Some(&key) = keys.iter().find(|key| **key == name) else {
            ensure!(
                !KEYS.contains(&&*name),
                "line {line}: {name} holds for the whole agent; move it above the first [{PROGRAM}.NAME]"
            );
            bail!(
                "line {line}: unknown key `{}`; the nearest valid key is `{}`",
                text::excerpt(&name),
                text::nearest(&name, keys.iter().copied())
            );
        };
        ensure!(
            key == PROGRAM || entries.iter().all(|(_, given, _)| *given != key),
            "line {line}: {key} is given twice; remove one"
        );
        entries.push((line, key, value.get_ref()));
    }
    Ok(entries)
}

/// Passes a single value to `set`, as text.
fn with_text(
    line: usize,
    key: &str,
    value: &DeValue,
    set: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let text = match value {
        DeValue::String(text) => text.trim().to_owned(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        _ => bail!(
            "line {line}: {key} takes one value, in quotes unless it is true, false or a whole number"
        ),
    };
    set(&text).with_context(|| format!("line {line}: {key}"))
}

/// An address to listen at. It takes no host name, since looking one up can hang.
fn address(text: &str) -> Result<SocketAddr> {
    let lower = text.trim().to_lowercase();
    let port = lower
        .strip_prefix("localhost:")
        .or(lower.strip_prefix(':'))
        .unwrap_or(&lower);
    let loopback = port
        .parse()
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    loopback.or_else(|_| lower.parse()).map_err(|_| {
        anyhow!(
            "`{}` is not an address; write it like 127.0.0.1:9742, [::1]:9742 or 9742",
            text::excerpt(text)
        )
    })
}

fn absolute(text: &str) -> Result<PathBuf> {
    ensure!(
        text.starts_with('/') && !text.contains('\0'),
        "`{}` is not a path that starts with /",
        text::excerpt(text)
    );
    Ok(text.into())
}

pub(super) fn flag(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "on" => Ok(true),
        "false" | "off" => Ok(false),
        _ => bail!("`{}` is neither true nor false", text::excerpt(text)),
    }
}

fn time(text: &str, allowed_ms: RangeInclusive<u128>, in_words: &str) -> Result<Duration> {
    let time = units::parse_duration(text)?;
    ensure!(
        allowed_ms.contains(&time.as_millis()),
        "give a time from {in_words}"
    );
    Ok(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(source: &str) -> String {
        format!("{:#}", Settings::parse(source).unwrap_err())
    }

    #[test]
    fn the_packaged_file_shows_every_key_at_its_default() {
        let packaged = include_str!("../../../packaging/agent.toml");
        assert_eq!(
            Settings::parse(packaged).unwrap().to_string(),
            Settings::default().to_string()
        );
        assert!(
            KEYS.iter()
                .chain(&programs::KEYS)
                .all(|key| packaged.contains(&format!("{key} = ")))
        );
    }

    #[test]
    fn letter_case_and_stray_spaces_do_not_matter() {
        let clean =
            Settings::parse("metrics = '127.0.0.1:9000'\nrecord_limit = '2MiB'\nrecord = false");
        let untidy =
            Settings::parse("\n METRICS = 9000 \n\nRecord-Limit = ' 2 mib '\nrecord = 'OFF'\n");
        assert_eq!(untidy.unwrap(), clean.unwrap());
    }

    #[test]
    fn a_mistake_is_told_with_its_line() {
        assert_eq!(
            refusal("\nintervall = '1s'"),
            "line 2: unknown key `intervall`; the nearest valid key is `interval`"
        );
        assert_eq!(
            refusal("interval = '1h'"),
            "line 1: interval: give a time from 50ms to 10s"
        );
        assert!(refusal("record = true\nRECORD = false").contains("record is given twice"));
        assert!(refusal("metrics = 'example:80'").contains("is not an address"));
        assert!(refusal("record\u{a0}= true").contains("no-break space"));
        assert!(refusal("state = 'here'").contains("starts with /"));
        assert!(refusal("\n\ninterval = ").starts_with("line 3: "));
    }

    #[test]
    fn a_programs_table_takes_what_it_leaves_out_from_the_top() {
        let source = "max_p99 = '5ms'\nobserve = true\n\
                      [Program.' A-Very-Long-Program-Name']\nObserve = 'off'\npolicy = ' PG19 '\n\
                      [program.db]\nmax-cpu-per-gib = '1 s'";
        let shown = Settings::parse(source).unwrap().to_string();
        assert!(
            shown.ends_with(
                "[program.\"a-very-long-pro\"]\npolicy = \"pg19\"\nobserve = false\n\
             max_p99 = \"none\"\nmax_cpu_per_gib = \"none\"\n\n\
             [program.\"db\"]\npolicy = \"auto\"\nobserve = true\n\
             max_p99 = \"5ms\"\nmax_cpu_per_gib = \"1s\"\n"
            ),
            "{shown}"
        );
        assert_eq!(Settings::parse(&shown).unwrap().to_string(), shown);
    }

    #[test]
    fn a_mistake_about_programs_is_told_with_its_cause() {
        for (source, cause) in [
            (
                "policy = 'fast'",
                "line 1: policy: no policy is called `fast`",
            ),
            (
                "policy = 'pg19'\nmax_p99 = '1ms'",
                "max_p99 is for the tuner",
            ),
            (
                "policy = 'pg19'\n[program.db]\nmax_p99 = '1ms'",
                "[program.db]: max_p99 is for",
            ),
            (
                "[program.db]\nrecord = false",
                "line 2: record holds for the whole agent",
            ),
            ("[program.db]\n[program.DB]", "has two tables"),
            (
                "[program]\npolicy = 'async'",
                "line 2: give a program's keys under",
            ),
            ("[programs.db]", "the nearest valid key is `program`"),
        ] {
            assert!(refusal(source).contains(cause), "{}", refusal(source));
        }
    }

    #[test]
    fn an_agent_on_its_own_socket_keeps_its_files_beside_it() {
        let own = Settings::parse("socket = '/srv/a.sock'").unwrap();
        assert_eq!(
            (own.state(), own.policy_file()),
            ("/srv/a.state".into(), "/srv/a.policy".into())
        );
        assert_eq!(
            Settings::default().library(),
            Path::new("/var/lib/ringtune/preload.so")
        );
    }
}
