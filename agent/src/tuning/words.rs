//! A policy in plain words.

use ringtune_model::{Direction, Policy};

/// Which buffered I/Os go to a kernel worker, such as `every read goes to a worker`.
pub fn hand_over(policy: &Policy, direction: Direction) -> String {
    let by_size = (policy.async_blocks).map(|blocks| format!("of {blocks} blocks or more"));
    let by_depth = (policy.async_depth).map(|depth| format!("with {depth} or more in flight"));
    let which = match [policy.async_blocks, policy.async_depth].contains(&Some(1)) {
        true => String::new(),
        false => format!(
            " {}",
            Vec::from_iter(by_size.into_iter().chain(by_depth)).join(" or ")
        ),
    };
    let rule = match 100.0 * policy.async_share {
        _ if !policy.hands_over() => format!("no {direction} goes to a worker"),
        _ if policy.async_balanced => {
            format!("{direction}s{which} go to a worker while it keeps up")
        }
        100.0.. => format!("every {direction}{which} goes to a worker"),
        percent => format!("{percent:.0}% of {direction}s{which} go to a worker"),
    };
    match policy.workers {
        Some(workers) => format!("{rule}; workers are capped at {workers}"),
        None => rule,
    }
}

/// Such as `1 trial` or `2 trials`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_threshold_is_called_off() {
        let mut half = Policy::PG18;
        (half.async_share, half.workers) = (0.5, Some(2));
        assert_eq!(
            [Policy::INLINE, Policy::ASYNC, Policy::PG19, half]
                .map(|policy| hand_over(&policy, Direction::Read)),
            [
                "no read goes to a worker",
                "every read goes to a worker",
                "every read of 4 blocks or more or with 5 or more in flight goes to a worker",
                "50% of reads with 6 or more in flight go to a worker; workers are capped at 2",
            ]
        );
    }
}
