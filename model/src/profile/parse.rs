//! Reads a profile's TOML, in any letter case, and names the line of each mistake.

use std::str::FromStr;

use toml::de::{DeTable, DeValue};

use super::{Entry, Evidence, Machine, Profile, VERSION};
use crate::curve::{Curve, Point};
use crate::{Direction, Key, KeySet, Policy, Ratio, Regime, text};

const CUT_OFF: &str = "it is cut off or is not a profile, since it has no [end] line; \
                       restore a whole copy, or make one with --save-profile";

pub(super) fn profile(source: &str) -> Result<Profile, String> {
    let uncommented = |line: &str| {
        line.split('#')
            .take(1)
            .flat_map(str::split_whitespace)
            .collect::<String>()
    };
    let whole = source
        .lines()
        .any(|line| uncommented(line).eq_ignore_ascii_case("[end]"));
    let root = DeTable::parse(source).map_err(|error| match error.span() {
        Some(span) if whole => at(
            source,
            span.start,
            format!("{}; mend it as TOML", error.message()),
        ),
        _ if whole => format!("{}; mend it as TOML", error.message()),
        _ => CUT_OFF.into(),
    })?;
    let root = DeValue::Table(root.into_inner());
    let root = Field {
        source,
        name: "the profile".into(),
        offset: 0,
        value: &root,
    };

    // A newer format may differ in any other way, so its version is the first thing to tell.
    let version = root
        .fields()?
        .into_iter()
        .find(|field| field.name == "version");
    match version.map(|field| field.number::<i64>()).transpose()? {
        Some(newer) if newer > VERSION => {
            return Err(format!(
                "it has format version {newer} and this program reads up to {VERSION}; use a newer ringtune"
            ));
        }
        _ if !whole => return Err(CUT_OFF.into()),
        Some(1..) => {}
        _ => {
            return Err(format!(
                "it needs the line `version = {VERSION}` before its first table"
            ));
        }
    }

    let mut profile = Profile::default();
    let mut entries: Vec<(usize, Entry)> = Vec::new();
    for field in root
        .table(&["version", "machine", "read", "write", "curve", "end"])?
        .fields
    {
        match (field.name.as_str(), Direction::named(&field.name)) {
            ("machine", _) => profile.machine = machine(&field)?,
            ("curve", _) => {
                profile.curves = field
                    .fields()?
                    .iter()
                    .map(curve)
                    .collect::<Result<_, _>>()?
            }
            ("end", _) if !field.fields()?.is_empty() => {
                return Err(field.error("keys follow [end]; move them above it"));
            }
            (_, Some(direction)) => {
                for table in field.fields()? {
                    let entry = entry(direction, &table)?;
                    if entries
                        .iter()
                        .any(|(_, earlier)| earlier.name() == entry.name())
                    {
                        return Err(
                            table.error(format!("[{}] is given twice; remove one", entry.name()))
                        );
                    }
                    entries.push((table.offset, entry));
                }
            }
            _ => {}
        }
    }
    entries.sort_by_key(|(offset, _)| *offset);
    profile.entries = entries.into_iter().map(|(_, entry)| entry).collect();
    Ok(profile)
}

fn machine(field: &Field) -> Result<Machine, String> {
    let table = field.table(&Machine::default().facts().map(|(name, _)| name))?;
    let name = |key| table.get(key).map(Field::text).transpose();
    let number = |key| table.get(key).map(Field::number).transpose();
    Ok(Machine {
        kernel: name("kernel")?,
        cpu: name("cpu")?,
        cpus: number("cpus")?,
        device: name("device")?,
        filesystem: name("filesystem")?,
        block_size: number("block_size")?,
    })
}

fn curve(field: &Field) -> Result<Curve, String> {
    let table = field.table(&["device", "request_bytes", "points"])?;
    let listed = table.require("points")?;
    let point = |pair: &str| {
        let number = |text: &str| {
            text.parse()
                .ok()
                .filter(|number| (0.01..1e12).contains(number))
        };
        let (depth, rate) = pair.split_once(':')?;
        Some(Point {
            depth: number(depth)?,
            rate: number(rate)?,
        })
    };
    let points: Option<Vec<_>> = listed.text()?.split_whitespace().map(point).collect();
    let points = points.filter(|points| points.is_sorted_by_key(|point| point.depth));
    Ok(Curve {
        device: table.require("device")?.text()?,
        request_bytes: table.require("request_bytes")?.number()?,
        points: points.ok_or_else(|| {
            listed.error("points must be DEPTH:RATE by rising depth, such as \"1:900 4:3000\"")
        })?,
        depth: None,
    })
}

fn entry(direction: Direction, field: &Field) -> Result<Entry, String> {
    let regime = Regime::named(&field.name.replace('_', "-")).ok_or_else(|| {
        let names: Vec<_> = Regime::all().map(|regime| regime.to_string()).collect();
        field.unknown("regime", names.iter().map(String::as_str))
    })?;
    let names: Vec<_> = Key::ALL
        .iter()
        .map(|key| key.name())
        .chain(["evidence", "tried", "pinned", "bytes", "latency_ns"])
        .collect();
    let table = field.table(&names)?;
    let mut entry = Entry::new(direction, regime, Policy::default());
    for &key in Key::ALL {
        let value = table.require(key.name())?;
        entry
            .policy
            .set(key, &value.text()?)
            .map_err(|error| value.error(error))?;
    }
    entry.evidence = table.get("evidence").map(evidence).transpose()?;
    let keys = |name| table.get(name).map(Field::keys).transpose();
    (entry.tried, entry.pinned) = (keys("tried")?, keys("pinned")?.unwrap_or_default());
    let number = |name| table.get(name).map(Field::number).transpose();
    (entry.bytes, entry.latency_ns) = (number("bytes")?.unwrap_or(0), number("latency_ns")?);
    Ok(entry)
}

fn evidence(field: &Field) -> Result<Evidence, String> {
    let table = field.table(&[
        "against",
        "gain",
        "low",
        "high",
        "pairs",
        "bytes_per_second",
    ])?;
    let ratio = |key| {
        let field = table.require(key)?;
        let valid = Some(field.number::<f64>()?).filter(|ratio| (0.0..1e12).contains(ratio));
        valid.ok_or_else(|| field.error(format!("{key} must be a ratio, such as 1.25")))
    };
    let rival = table.require("against")?;
    let mut against = Policy::default();
    for setting in rival.text()?.split_whitespace() {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        key.parse()
            .and_then(|key| against.set(key, value))
            .map_err(|error| rival.error(error))?;
    }
    let pairs = table.require("pairs")?.number()?;
    Ok(Evidence {
        against,
        gain: Ratio {
            median: ratio("gain")?,
            low: ratio("low")?,
            high: ratio("high")?,
            pairs,
        },
        bytes_per_second: table.require("bytes_per_second")?.number()?,
    })
}

fn at(source: &str, offset: usize, message: impl ToString) -> String {
    let line = 1 + source
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count();
    format!("line {line}: {}", text::safe(&message.to_string()))
}

/// A key, in lower case and with `_` for `-`, and its value.
struct Field<'a> {
    source: &'a str,
    name: String,
    offset: usize,
    value: &'a DeValue<'a>,
}

/// A table whose keys are all known.
struct Table<'a> {
    owner: &'a Field<'a>,
    fields: Vec<Field<'a>>,
}

impl<'a> Field<'a> {
    fn error(&self, message: impl ToString) -> String {
        at(self.source, self.offset, message)
    }

    fn unknown<'n>(&self, what: &str, valid: impl IntoIterator<Item = &'n str>) -> String {
        let (name, nearest) = (text::excerpt(&self.name), text::nearest(&self.name, valid));
        self.error(format!(
            "unknown {what} `{name}`; the nearest valid one is `{nearest}`"
        ))
    }

    fn text(&self) -> Result<String, String> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            _ => Err(self.error(format!(
                "{} must be a number or a word in quotes",
                self.name
            ))),
        }
    }

    fn number<T: FromStr>(&self) -> Result<T, String> {
        let given = self.text()?;
        let bad = |_| {
            self.error(format!(
                "{} cannot be `{}`; give a number from 0 up",
                self.name,
                text::excerpt(&given)
            ))
        };
        given.trim().parse().map_err(bad)
    }

    fn keys(&self) -> Result<KeySet, String> {
        let key = |name: &str| name.parse::<Key>().map_err(|error| self.error(error));
        self.text()?.split_whitespace().map(key).collect()
    }

    /// The fields of this table, in the order of the file.
    fn fields(&self) -> Result<Vec<Field<'a>>, String> {
        let DeValue::Table(table) = self.value else {
            return Err(self.error(format!("`{}` must be a table", text::excerpt(&self.name))));
        };
        let mut fields = Vec::new();
        for (key, value) in table {
            let name = key.get_ref().trim().to_lowercase().replace('-', "_");
            fields.push(Field {
                source: self.source,
                name,
                offset: key.span().start,
                value: value.get_ref(),
            });
        }
        fields.sort_by_key(|field| field.offset);
        Ok(fields)
    }

    fn table(&'a self, valid: &[&str]) -> Result<Table<'a>, String> {
        let fields = self.fields()?;
        for (index, field) in fields.iter().enumerate() {
            if !valid.contains(&field.name.as_str()) {
                return Err(field.unknown("key", valid.iter().copied()));
            }
            let is_direction = Direction::named(&field.name).is_some();
            if !is_direction
                && fields[..index]
                    .iter()
                    .any(|earlier| earlier.name == field.name)
            {
                return Err(field.error(format!("`{}` is given twice; remove one", field.name)));
            }
        }
        Ok(Table {
            owner: self,
            fields,
        })
    }
}

impl<'a> Table<'a> {
    fn get(&self, name: &str) -> Option<&Field<'a>> {
        self.fields.iter().find(|field| field.name == name)
    }

    fn require(&self, name: &str) -> Result<&Field<'a>, String> {
        self.get(name).ok_or_else(|| {
            self.owner
                .error(format!("this table has no `{name}`; add that key"))
        })
    }
}
