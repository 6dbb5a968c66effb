//! The dashboard, drawn on a buffer from the frames of real runs.

mod hostile;
mod keys;
mod panic;
mod postgres;
mod processes;
mod time;
mod views;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::Widget;
use ringtune_model::frame::Frame;
use ringtune_tui::{Action, Clock, Dashboard, Input};

/// One frame to a line. All but the last of each are cut down to what the history keeps.
const DEMO: &str = include_str!("demo.jsonl");
const TRACE: &str = include_str!("trace.jsonl");

fn frames(run: &str) -> Vec<Frame> {
    let frame = |line| serde_json::from_str(line).unwrap();
    run.lines().map(frame).collect()
}

fn last(run: &str) -> Frame {
    frames(run).pop().unwrap()
}

fn showing(frames: impl IntoIterator<Item = Frame>) -> Dashboard {
    let mut dashboard = Dashboard::new(Clock::UTC, true);
    frames.into_iter().for_each(|frame| dashboard.push(frame));
    dashboard
}

fn draw(dashboard: &mut Dashboard, columns: u16, rows: u16) -> Buffer {
    let mut buffer = Buffer::empty(Rect::new(0, 0, columns, rows));
    dashboard.render(buffer.area, &mut buffer);
    buffer
}

fn text(dashboard: &mut Dashboard, columns: u16, rows: u16) -> String {
    let buffer = draw(dashboard, columns, rows);
    let line = |cells: &[ratatui::buffer::Cell]| {
        let line: String = cells.iter().map(|cell| cell.symbol()).collect();
        line.trim_end().to_owned() + "\n"
    };
    buffer.content.chunks(columns.into()).map(line).collect()
}

/// Presses keys, drawing before each as the program does, and returns what they asked for.
fn press(dashboard: &mut Dashboard, keys: &str) -> Vec<Action> {
    let press = |key| {
        draw(dashboard, 80, 24);
        dashboard.input(match key {
            '\n' => Input::Enter,
            '\t' => Input::Tab,
            '⎋' => Input::Escape,
            '⌫' => Input::Backspace,
            '↑' => Input::Up,
            '↓' => Input::Down,
            '←' => Input::Left,
            '→' => Input::Right,
            '⇟' => Input::PageDown,
            letter => Input::Char(letter),
        })
    };
    keys.chars().filter_map(press).collect()
}
