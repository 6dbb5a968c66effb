//! A recording can hold any frame at all, and a process can have any name.

use ringtune_model::frame::Frame;
use ringtune_tui::Playback;
use serde_json::{Value, json};

use crate::{DEMO, TRACE, draw, press, showing, text};

const HOSTILE: &str = "\x1b]2;pwn\x07\u{9b}2J\r\n\u{202e}表";

fn last(run: &str) -> Value {
    serde_json::from_str(run.lines().last().unwrap()).unwrap()
}

/// The JSON pointer of every value within `value`.
fn pointers(value: &Value, prefix: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.clone(), value))
            .collect(),
        Value::Array(items) => (0..)
            .map(|place: u32| place.to_string())
            .zip(items)
            .collect(),
        _ => Vec::new(),
    };
    let descend = |(step, child)| {
        let pointer = format!("{prefix}/{step}");
        pointers(child, &pointer).into_iter().chain([pointer])
    };
    children.into_iter().flat_map(descend).collect()
}

#[test]
fn every_name_in_a_frame_stays_text() {
    for run in [DEMO, TRACE] {
        let mut frame = last(run);
        frame["notices"] = json!([""]);
        frame["unprobed"] = json!("");
        for pointer in pointers(&frame, "") {
            if frame.pointer(&pointer).unwrap().is_string() {
                let mut changed = frame.clone();
                *changed.pointer_mut(&pointer).unwrap() = HOSTILE.into();
                // A word from a fixed list, such as a direction, cannot be changed.
                if serde_json::from_value::<Frame>(changed.clone()).is_ok() {
                    frame = changed;
                }
            }
        }
        let mut dashboard = showing([serde_json::from_value(frame).unwrap()]);
        for keys in ["", "2", "\n", "3", "4", "5", "6", "7", "8", "a"] {
            press(&mut dashboard, keys);
            let screen = text(&mut dashboard, 200, 50);
            assert!(screen.contains(r"\u{1b}]2;pwn"), "{screen}");
            // Had a name gone in raw, ratatui would have dropped or passed on its escape.
            let rest = screen.replace(r"\u{1b}]2", "").replace('\n', "");
            assert!(!rest.contains("]2;"), "{screen}");
            assert!(!rest.contains(|c: char| c.is_control() || c == '\u{202e}'));
        }
    }
}

#[test]
fn no_frame_key_or_size_makes_it_panic() {
    let keys: Vec<_> = "12345678\n\t⎋⌫↑↓←→⇟?anzor/gu表".chars().collect();
    let numbers = [0, 1, 1 << 31, u32::MAX.into(), u64::MAX - 1, u64::MAX];
    let mut drawn = 0;
    for seed in 1..=40_u64 {
        let mut state = seed;
        let mut below = |bound: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 33) as usize % bound
        };
        let mut frame = last([DEMO, TRACE][below(2)]);
        let (places, rarity) = (pointers(&frame, ""), [1, 3, 30][below(3)]);
        for pointer in places.iter().filter(|pointer| !is_checked(pointer)) {
            match frame.pointer_mut(pointer) {
                _ if below(rarity) > 0 => {}
                Some(Value::Array(rows)) if below(8) == 0 && rows.iter().all(Value::is_object) => {
                    rows.clear()
                }
                Some(value) if value.is_f64() => *value = json!([-1e300, 0.0, 1e300][below(3)]),
                Some(value) if value.is_u64() => {
                    *value = json!(numbers[below(if is_narrow(pointer) { 4 } else { 6 })])
                }
                Some(value)
                    if ["name", "title", "phase", "reason", "evidence"]
                        .iter()
                        .any(|key| pointer.ends_with(key)) =>
                {
                    *value = HOSTILE.repeat([0, 1, 40][below(3)]).into();
                }
                _ => {}
            }
        }
        let Ok(frame) = serde_json::from_value::<Frame>(frame) else {
            continue;
        };
        drawn += 1;
        let mut dashboard = showing([frame.clone(), frame]);
        if below(3) == 0 {
            let (position, last) = (0, below(2));
            dashboard.set_playback(Playback {
                position,
                last,
                paused: true,
                speed: 1,
            });
        }
        for view in '1'..='8' {
            press(
                &mut dashboard,
                &format!("⎋⎋{view}{}", keys[below(keys.len())]),
            );
            let (columns, rows) =
                [(below(80), below(24)), (80 + below(90), 24 + below(40))][below(6).min(1)];
            draw(&mut dashboard, columns as u16, rows as u16);
        }
    }
    assert!(drawn > 30, "only {drawn} frames were well-formed");
}

/// Whether a wild value here would only make the frame unreadable.
fn is_checked(pointer: &str) -> bool {
    let parts = ["/policy/", "/incumbent/", "/challenger/", "/from/", "/to/"];
    parts.iter().any(|part| pointer.contains(part))
}

/// Whether the field has 32 bits.
fn is_narrow(pointer: &str) -> bool {
    let ends = [
        "id",
        "_entries",
        "pairs",
        "run_blocks",
        "live",
        "peak",
        "cap",
    ];
    ends.iter().any(|end| pointer.ends_with(end))
}
