//! Writes a profile as commented TOML.

use super::{Entry, Evidence, Machine, Profile, VERSION};
use crate::curve::{Curve, Point};
use crate::{Key, KeySet, Ratio};

pub(super) fn profile(profile: &Profile) -> String {
    let mut lines = vec![
        "# A ringtune profile: a policy for each direction and kind of load.".into(),
        "# Apply it with --policy FILE, or tune on from it with --start-from FILE.".into(),
        format!("version = {VERSION}"),
    ];
    machine(&profile.machine, &mut lines);
    profile
        .entries
        .iter()
        .for_each(|each| entry(each, &mut lines));
    for (each, number) in profile.curves.iter().zip(1..) {
        curve(each, number, &mut lines);
    }
    lines.push("\n# This line shows that the file is whole.\n[end]\n".into());
    lines.join("\n")
}

fn machine(machine: &Machine, lines: &mut Vec<String>) {
    lines.push("\n# Where it was measured. Another machine gets a warning.\n[machine]".into());
    let Machine {
        kernel,
        cpu,
        cpus,
        device,
        filesystem,
        block_size,
    } = machine;
    for (key, name) in [
        ("kernel", kernel),
        ("cpu", cpu),
        ("device", device),
        ("filesystem", filesystem),
    ] {
        lines.extend(
            name.as_ref()
                .map(|name| format!("{key} = {}", quoted(name))),
        );
    }
    for (key, number) in [("cpus", cpus), ("block_size", block_size)] {
        lines.extend(number.map(|number| format!("{key} = {number}")));
    }
}

fn curve(curve: &Curve, number: u32, lines: &mut Vec<String>) {
    let point = |point: &Point| format!("{:.2}:{:.2}", point.depth, point.rate);
    let points: Vec<_> = curve.points.iter().map(point).collect();
    lines.extend([
        "\n# What a device gave at each depth, as DEPTH:RATE in requests a second.".into(),
        format!("[curve.{number}]\ndevice = {}", quoted(&curve.device)),
        format!("request_bytes = {}", curve.request_bytes),
        format!("points = {}", quoted(&points.join(" "))),
    ]);
}

fn entry(entry: &Entry, lines: &mut Vec<String>) {
    lines.push(format!("\n# {}.\n[{}]", entry.describe(), entry.name()));
    for &key in Key::ALL {
        let value = entry.policy.get(key);
        let value = if value.parse::<f64>().is_ok() {
            value
        } else {
            quoted(&value)
        };
        lines.push(commented(key.name(), &value, key.meaning()));
    }
    let keys = |keys: KeySet| quoted(&keys.to_string());
    let pinned = Some(entry.pinned).filter(|keys| !keys.is_empty());
    let bytes = Some(entry.bytes).filter(|bytes| *bytes > 0);
    let [bytes, latency] =
        [bytes, entry.latency_ns].map(|count| count.map(|count| count.to_string()));
    for (name, value, meaning) in [
        (
            "tried",
            entry.tried.map(keys),
            "keys of which another value was measured",
        ),
        ("pinned", pinned.map(keys), "keys that were set by hand"),
        ("bytes", bytes, "how much this load moved"),
        ("latency_ns", latency, "the time of a lone I/O"),
    ] {
        lines.extend(value.map(|value| commented(name, &value, meaning)));
    }
    if let Some(evidence) = entry.evidence {
        let Evidence {
            against,
            gain,
            bytes_per_second,
        } = evidence;
        let comment = match evidence.is_proven() {
            true => "the median of the pairs, and a 95% interval",
            false => "the median of the pairs, which prove no gain",
        };
        let Ratio {
            median,
            low,
            high,
            pairs,
        } = gain;
        lines.extend([
            format!("\n# Its throughput over another policy's: {comment}."),
            format!("[{}.evidence]", entry.name()),
            format!("against = {}", quoted(&against.to_string())),
            format!("gain = {median:.3}\nlow = {low:.3}\nhigh = {high:.3}\npairs = {pairs}"),
            format!("bytes_per_second = {bytes_per_second}"),
        ]);
    }
}

fn commented(key: &str, value: &str, meaning: &str) -> String {
    format!("{:24} # {meaning}", format!("{key} = {value}"))
}

/// A TOML string on one line, with nothing in it that could steer a terminal.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
