//! The agent beside many processes, and beside requests that fail.

use std::fs;

use ringtune_tests::postgres::Requests;
use ringtune_tests::ring::{Request, Ring};
use ringtune_tests::service::{Agent, Dialogue, wait_until};
use rustix::process::Signal;

#[test]
fn a_frame_of_many_busy_processes_is_small_enough_for_a_day_to_be_kept() {
    let mut agent = Agent::running("metrics = 0\ninterval = \"500ms\"");
    let (requests, environment) = (Requests::build(&[]), agent.environment());
    let mut readers: Vec<_> = (0..200)
        .map(|_| Dialogue::liburing(&requests, &environment))
        .collect();
    let recording = agent.path("agent.state/agent.rec");
    let size = || fs::metadata(&recording).unwrap().len();
    let (mut last, mut frames) = (size(), Vec::new());
    wait_until("four frames are recorded", || {
        readers
            .iter_mut()
            .for_each(|reader| _ = reader.hands_over());
        let before = std::mem::replace(&mut last, size());
        frames.extend((last > before).then_some(last - before));
        frames.len() >= 4
    });
    agent.stop(Signal::TERM);
    // Half of the default limit is always kept, and there is a frame a second.
    let allowed = (1 << 29) / 86_400;
    assert!(frames[1..].iter().min() < Some(&allowed), "{frames:?}");
}

#[test]
fn failures_are_counted_by_operation_and_error() {
    let agent = Agent::running("metrics = 0\nprobes = \"full\"");
    let mut ring = Ring::new(1, 0);
    for _ in 0..7 {
        ring.submit([Request::unknown()]);
        ring.reap();
    }
    let series = r#"ringtune_uring_failures_total{operation="opcode_250",errno="EINVAL"}"#;
    assert_eq!(agent.metric(series), Some(7.0));
}
