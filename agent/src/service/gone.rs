//! Keeps watch for programs whose steering is gone.

use std::time::{Duration, Instant};

use ringtune_model::text;

use crate::steer::expected::{Expected, Gone};

/// However many processes the host has, the looks take no more than one part in this of the time.
const REST_FACTOR: u32 = 500;
const RESTS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];

#[derive(Default)]
pub struct Lookout {
    pub gone: Vec<Gone>,
    next: Option<Instant>,
}

impl Lookout {
    pub fn is_due(&self) -> bool {
        self.next.is_none_or(|next| Instant::now() >= next)
    }

    /// Takes a look. Gives a line for each program whose steering has gone, or no longer is.
    pub fn look(&mut self, expected: &Expected) -> Vec<String> {
        let began = Instant::now();
        let before = std::mem::replace(&mut self.gone, expected.gone());
        self.next = Some(began + (began.elapsed() * REST_FACTOR).clamp(RESTS[0], RESTS[1]));
        let is_in = |all: &[Gone], gone: &Gone| all.iter().any(|it| it.program == gone.program);
        let gone = self.gone.iter().filter(|gone| !is_in(&before, gone));
        let over = before.iter().filter(|gone| !is_in(&self.gone, gone));
        let over = over.map(|Gone { program, .. }| {
            let (name, uid) = (text::safe(&program.name), program.uid);
            format!("{name} (user {uid}) no longer lacks its steering: it has it again, has ended, or was dismissed")
        });
        (gone
            .map(|gone| format!("{gone}. {}", gone.remedy()))
            .chain(over))
        .collect()
    }
}
