//! Brings the frames of release 0.1 up to date. They told in words what now has a key.

use ringtune_model::frame::{Frame, Mode};

pub fn upgrade(frame: &mut Frame) {
    if frame.title.starts_with("waiting for the agent at ") && frame.gap.is_none() {
        frame.gap.clone_from(&frame.unprobed);
    }
    let mut modes = [Mode::Frozen, Mode::Off].into_iter();
    if let Some(mode) = modes.find(|mode| frame.phase.as_deref() == Some(mode.name())) {
        // The service turned the tuning off as it stopped, which was no order of the operator's.
        let is_last = frame.notices.iter().any(|it| it.starts_with("stopped;"));
        (frame.phase, frame.mode) = (None, (!is_last).then_some(mode));
    }
    for subject in frame.subjects.iter_mut().filter(|it| it.pid.is_none()) {
        let last_word = subject.name.rsplit_once(' ').map(|(_, word)| word);
        subject.pid = last_word.and_then(|word| word.parse().ok());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_order_is_a_mode() {
        let mode = |notices: &[&str]| {
            let mut frame = Frame {
                phase: Some("off".into()),
                notices: notices.iter().map(|notice| (*notice).into()).collect(),
                ..Frame::default()
            };
            upgrade(&mut frame);
            assert_eq!(frame.phase, None);
            frame.mode
        };
        assert_eq!(mode(&[]), Some(Mode::Off));
        assert_eq!(
            mode(&["stopped; the programs that opted in are stock"]),
            None
        );
    }
}
