//! The values that the arrow keys step through when a key is adjusted by hand.

use ringtune_model::{Complete, Key, Policy, Ramp};

/// The value of `key` one step up or down from that in `policy`, unless it is at the end.
pub fn step(policy: &Policy, key: Key, up: bool) -> Option<String> {
    let doublings = |most: u32| (0..=most.ilog2()).map(|power| (1 << power).to_string());
    let then = |most, last: &str| doublings(most).chain([last.into()]).collect();
    let mut ladder: Vec<String> = match key {
        Key::AsyncBlocks => then(Policy::MAX_COMBINE, "off"),
        Key::AsyncDepth => then(Policy::MAX_DEPTH, "off"),
        Key::AsyncShare => ["0", "0.25", "0.5", "0.75", "1", "auto"]
            .map(String::from)
            .into(),
        Key::Depth => doublings(Policy::MAX_DEPTH).collect(),
        Key::Combine => doublings(Policy::MAX_COMBINE).collect(),
        Key::Workers => then(Policy::MAX_WORKERS, "kernel"),
        Key::Ramp => Ramp::ALL.iter().map(Ramp::to_string).collect(),
        Key::Complete => Complete::ALL.iter().map(Complete::to_string).collect(),
        _ => Vec::new(),
    };
    let now = policy.get(key);
    if !ladder.contains(&now) {
        let number = |value: &String| value.parse().unwrap_or(f64::INFINITY);
        ladder.insert(
            ladder.partition_point(|rung| number(rung) < number(&now)),
            now.clone(),
        );
    }
    let place = ladder.iter().position(|rung| *rung == now)?;
    ladder
        .get(if up { place + 1 } else { place.checked_sub(1)? })
        .cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_between_rungs_goes_to_its_neighbours() {
        assert_eq!(step(&Policy::PG19, Key::AsyncDepth, true).unwrap(), "8");
        assert_eq!(step(&Policy::PG19, Key::AsyncDepth, false).unwrap(), "4");
    }

    #[test]
    fn every_key_climbs_through_valid_values_to_an_end() {
        for &key in Key::ALL {
            let (mut policy, mut steps) = (Policy::PG19, 0);
            for up in [true, false] {
                while let Some(value) = step(&policy, key, up) {
                    policy.set(key, &value).unwrap();
                    steps += 1;
                }
            }
            assert!((2..30).contains(&steps), "{key}: {steps}");
        }
    }
}
