//! What each key does.

use ringtune_model::Key;
use ringtune_model::frame::{Command, Mode};

use crate::dashboard::{Overlay, Question};
use crate::view::View;
use crate::{Action, Dashboard, Input, Transport, adjust};

const LONGEST_ANSWER: usize = 64;
const PAGE_ROWS: isize = 10;
const STEPS_ACROSS: usize = 64;
const WIDEST_ZOOM: usize = 64;

impl Dashboard {
    /// Takes a key, and says what the program must do about it, if anything.
    pub fn input(&mut self, input: Input) -> Option<Action> {
        match input {
            Input::Interrupt => return Some(Action::Interrupt),
            Input::Redraw => {
                self.soiled = true;
                return None;
            }
            _ => self.message = None,
        }
        match std::mem::take(&mut self.overlay) {
            Overlay::Prompt(question, typed) => self.type_answer(question, typed, input),
            _ if input == Input::Char('q') => Some(Action::Command(Command::Quit)),
            Overlay::Help => None,
            Overlay::AdjustHelp => {
                self.overlay = Overlay::Adjust;
                None
            }
            Overlay::Adjust => self.adjust(input).map(Action::Command),
            Overlay::None => {
                if let Some(transport) = self.visit(input) {
                    return Some(Action::Transport(transport));
                }
                self.navigate(input);
                match (self.transport(input), self.playback) {
                    (transport, Some(_)) => transport.map(Action::Transport),
                    (None, None) => self.command(input).map(Action::Command),
                    (Some(transport), None) => {
                        self.look_back(&transport);
                        None
                    }
                }
            }
        }
    }

    fn navigate(&mut self, input: Input) {
        let browsing = self.view == View::Processes;
        match input {
            Input::Char('?' | 'h') => self.overlay = Overlay::Help,
            Input::Char('0') if self.timeline.is_some() => self.show(View::Recording),
            Input::Char(digit @ '1'..='9') => self.show(View::ALL[digit as usize - '0' as usize]),
            Input::Tab => self.turn(1),
            Input::BackTab => self.turn(self.views().len() - 1),
            Input::Enter if self.view == View::Recording => self.show(View::Overview),
            Input::Up | Input::Char('k') => self.move_cursor(-1),
            Input::Down | Input::Char('j') => self.move_cursor(1),
            Input::PageUp => self.move_cursor(-PAGE_ROWS),
            Input::PageDown => self.move_cursor(PAGE_ROWS),
            Input::Char('n') => self.next_subject(),
            Input::Char('z') => {
                self.zoom = if self.zoom < WIDEST_ZOOM {
                    self.zoom * 4
                } else {
                    1
                }
            }
            Input::Char('o') if browsing => self.browser.order += 1,
            Input::Char('r') if browsing => self.browser.reversed ^= true,
            Input::Char('/') if browsing => self.ask(Question::Filter, self.browser.filter.clone()),
            Input::Enter if browsing => self.browser.opened = self.browser.chosen.is_some(),
            Input::Escape if browsing && self.browser.opened => self.browser.opened = false,
            Input::Escape if browsing => self.browser.filter.clear(),
            _ => {}
        }
    }

    fn turn(&mut self, tabs: usize) {
        let views = self.views();
        let place = views.iter().position(|view| *view == self.view);
        self.show(views[(place.unwrap_or(0) + tabs) % views.len()]);
    }

    fn show(&mut self, view: View) {
        self.view = view;
        (self.cursor, self.browser.opened) = (0, false);
    }

    fn move_cursor(&mut self, rows: isize) {
        self.cursor = self.cursor.saturating_add_signed(rows);
        self.device = None;
        if !self.browser.opened {
            self.browser.chosen = None;
        }
    }

    fn ask(&mut self, question: Question, typed: String) {
        self.overlay = Overlay::Prompt(question, typed);
    }

    fn command(&mut self, input: Input) -> Option<Command> {
        match input {
            Input::Char('f') => {
                let is_held = matches!(self.present_mode(), Some(Mode::Frozen | Mode::Off));
                let (mode, command) = match is_held {
                    true => (Mode::Tuning, Command::Thaw),
                    false => (Mode::Frozen, Command::Freeze),
                };
                // The key can come again before the next frame does.
                self.asked_mode = self.present_mode().and(Some(mode));
                return Some(command);
            }
            Input::Char('s') => return Some(Command::SaveProfile),
            Input::Char('a') => {
                // Only the present can be adjusted.
                self.resume();
                match self.subject() {
                    Some(_) => self.overlay = Overlay::Adjust,
                    None => self.answer(Err("there is no policy to adjust here".into())),
                }
            }
            _ => {}
        }
        None
    }

    /// Goes to the next peak of a recording, or the one before.
    fn visit(&mut self, input: Input) -> Option<Transport> {
        let is_listed = self.view == View::Recording;
        let is_forward = match input {
            Input::Char('p') => true,
            Input::Char('P') => false,
            Input::Down | Input::Char('j') if is_listed => true,
            Input::Up | Input::Char('k') if is_listed => false,
            _ => return None,
        };
        let landmarks = self.timeline.as_ref()?.landmarks();
        let count = Some(landmarks.len()).filter(|count| *count > 0)?;
        let step = if is_forward { 1 } else { count - 1 };
        let place = self.landmark.map_or(0, |place| (place + step) % count);
        self.landmark = Some(place);
        Some(Transport::Show(landmarks[place].1.number))
    }

    fn transport(&mut self, input: Input) -> Option<Transport> {
        let frames = self.playback.map(|playback| playback.last);
        if input == Input::Char('g') && frames.is_some() {
            self.ask(Question::Time, String::new());
        }
        // Over a whole recording, a step is one that can be seen.
        let step = match frames {
            Some(frames) if self.view == View::Recording => (frames / STEPS_ACROSS).max(1) as isize,
            _ => 1,
        };
        Some(match input {
            Input::Char(' ') => Transport::Pause,
            Input::Left => Transport::Step(-step),
            Input::Right => Transport::Step(step),
            Input::Home => Transport::Step(isize::MIN),
            Input::End => Transport::Step(isize::MAX),
            Input::Char('[') => Transport::Skip(-60),
            Input::Char(']') => Transport::Skip(60),
            Input::Char('+' | '=') if frames.is_some() => Transport::Faster,
            Input::Char('-') if frames.is_some() => Transport::Slower,
            _ => return None,
        })
    }

    fn adjust(&mut self, input: Input) -> Option<Command> {
        self.overlay = Overlay::Adjust;
        let (subject, key, keys) = (self.subject_index(), self.adjusted_key(), Key::ALL.len());
        match input {
            Input::Escape | Input::Char('a') => self.overlay = Overlay::None,
            Input::Char('?' | 'h') => self.overlay = Overlay::AdjustHelp,
            Input::Up | Input::Char('k') => self.adjusting = (self.adjusting + keys - 1) % keys,
            Input::Down | Input::Char('j') => self.adjusting = (self.adjusting + 1) % keys,
            Input::Enter => self.ask(Question::Value, String::new()),
            Input::Char(digit @ '0'..='9') => self.ask(Question::Value, digit.into()),
            Input::Char('u') => return Some(Command::Release { subject, key }),
            Input::Left | Input::Right | Input::Char('-' | '+') => {
                let up = matches!(input, Input::Right | Input::Char('+'));
                let value = adjust::step(self.subject()?.held_policy(), key, up)?;
                return Some(Command::Set {
                    subject,
                    key,
                    value,
                });
            }
            _ => {}
        }
        None
    }

    fn type_answer(
        &mut self,
        question: Question,
        mut typed: String,
        input: Input,
    ) -> Option<Action> {
        match input {
            Input::Char(letter) if typed.len() < LONGEST_ANSWER => typed.push(letter),
            Input::Backspace => drop(typed.pop()),
            Input::Escape => typed.clear(),
            _ => {}
        }
        if question == Question::Filter {
            self.browser.filter.clone_from(&typed);
        }
        if !matches!(input, Input::Enter | Input::Escape) {
            self.ask(question, typed);
            return None;
        }
        if question == Question::Value {
            self.overlay = Overlay::Adjust;
        }
        match question {
            _ if typed.is_empty() => None,
            Question::Filter => None,
            Question::Time => Some(Action::Transport(Transport::GoTo(typed))),
            Question::Value => {
                let (subject, key) = (self.subject_index(), self.adjusted_key());
                Some(Action::Command(Command::Set {
                    subject,
                    key,
                    value: typed,
                }))
            }
        }
    }
}
