//! Turns a terminal screen into an SVG picture.
//!
//! `tmux capture-pane -p -e -N | picture [--light] > screen.svg`

use std::fmt::Write;
use std::io;

const CELL_WIDTH: f64 = 9.0;
const CELL_HEIGHT: f64 = 18.0;
const MARGIN: f64 = 12.0;

/// A terminal's paper, its ink, and its first eight colours.
struct Scheme(u32, u32, [u32; 8]);

const DARK: Scheme = Scheme(
    0x14171c,
    0xd8dee6,
    [
        0x14171c, 0xf0706a, 0x6fcf7f, 0xe8c060, 0x5f9ff0, 0xc890e8, 0x55c5d0, 0xd8dee6,
    ],
);
const LIGHT: Scheme = Scheme(
    0xffffff,
    0x20242a,
    [
        0x20242a, 0xc02828, 0x1c7c34, 0x966800, 0x1c58c0, 0x8838b0, 0x0c7c88, 0xc8ccd0,
    ],
);

#[derive(Clone, Copy, Default)]
struct Pen {
    ink: Option<u32>,
    paper: Option<u32>,
    bold: bool,
    dim: bool,
    reversed: bool,
}

impl Pen {
    /// Follows one "select graphic rendition" sequence.
    fn select(&mut self, parameters: &str, scheme: &Scheme) {
        let mut codes = parameters
            .split(';')
            .map(|code| code.parse::<u32>().unwrap_or(0));
        while let Some(code) = codes.next() {
            match code {
                0 => *self = Self::default(),
                1 => self.bold = true,
                2 => self.dim = true,
                7 | 27 => self.reversed = code == 7,
                22 => (self.bold, self.dim) = (false, false),
                30..=37 => self.ink = Some(indexed(code - 30, scheme)),
                40..=47 => self.paper = Some(indexed(code - 40, scheme)),
                38 => self.ink = codes.nth(1).map(|index| indexed(index, scheme)),
                48 => self.paper = codes.nth(1).map(|index| indexed(index, scheme)),
                39 => self.ink = None,
                49 => self.paper = None,
                _ => {}
            }
        }
    }
}

/// One of a terminal's 256 colours.
fn indexed(index: u32, scheme: &Scheme) -> u32 {
    let level = |step: u32| {
        if step.is_multiple_of(6) {
            0
        } else {
            55 + 40 * (step % 6)
        }
    };
    match index {
        0..16 => scheme.2[index as usize % 8],
        16..232 => {
            level((index - 16) / 36) << 16 | level((index - 16) / 6) << 8 | level(index - 16)
        }
        _ => (8 + 10 * (index - 232)) * 0x010101,
    }
}

/// Blocks are drawn as shapes, since fonts leave gaps between them: width, height and opacity.
fn block(symbol: char) -> Option<(f64, f64, f64)> {
    let after = |base: char| f64::from(symbol as u32 - base as u32);
    match symbol {
        '▁'..='█' => Some((1.0, after('▀') / 8.0, 1.0)),
        '▉'..='▏' => Some((1.0 - after('█') / 8.0, 1.0, 1.0)),
        '░'..='▓' => Some((1.0, 1.0, after('▐') / 4.0)),
        _ => None,
    }
}

/// Lines are drawn as shapes too: a path within the cell.
fn stroke(symbol: char) -> Option<&'static str> {
    Some(match symbol {
        '─' | '━' => "M0 9.5h9",
        '│' | '┃' => "M4.5 0v18",
        '╭' => "M9 9.5q-4.5 0-4.5 4.5v4",
        '╮' => "M0 9.5q4.5 0 4.5 4.5v4",
        '╰' => "M9 9.5q-4.5 0-4.5-4.5v-5",
        '╯' => "M0 9.5q4.5 0 4.5-4.5v-5",
        '┐' | '┓' => "M0 9.5h4.5v8.5",
        '└' => "M4.5 0v9.5h4.5",
        '┤' => "M4.5 0v18M0 9.5h4",
        _ => return None,
    })
}

fn draw(
    svg: &mut String,
    (x, y): (f64, f64),
    symbol: char,
    pen: Pen,
    scheme: &Scheme,
) -> std::fmt::Result {
    let (mut ink, mut paper) = (pen.ink.unwrap_or(scheme.1), pen.paper.unwrap_or(scheme.0));
    if pen.reversed {
        (ink, paper) = (paper, ink);
    }
    let strength = if pen.dim { 0.6 } else { 1.0 };
    let mut fill = |colour: u32, (width, height, opacity): (f64, f64, f64)| {
        let (width, height) = (width * CELL_WIDTH, height * CELL_HEIGHT);
        let top = y + CELL_HEIGHT - height;
        writeln!(
            svg,
            "<path d='M{x} {top}h{width}v{height}H{x}z' fill='#{colour:06x}' opacity='{opacity}'/>"
        )
    };
    if paper != scheme.0 {
        fill(paper, (1.0, 1.0, 1.0))?;
    }
    if let Some((width, height, opacity)) = block(symbol) {
        return fill(ink, (width, height, opacity * strength));
    }
    if let Some(path) = stroke(symbol) {
        let width = if matches!(symbol, '━' | '┃' | '┓') {
            3
        } else {
            1
        };
        return writeln!(
            svg,
            "<path d='{path}' transform='translate({x} {y})' fill='none' stroke='#{ink:06x}' stroke-width='{width}' opacity='{strength}'/>"
        );
    }
    if symbol == ' ' {
        return Ok(());
    }
    let weight = if pen.bold { "bold" } else { "normal" };
    let (baseline, code) = (y + 14.0, symbol as u32);
    writeln!(
        svg,
        "<text x='{x}' y='{baseline}' fill='#{ink:06x}' opacity='{strength}' font-weight='{weight}'>&#{code};</text>"
    )
}

fn main() -> anyhow::Result<()> {
    let scheme = if std::env::args().any(|word| word == "--light") {
        LIGHT
    } else {
        DARK
    };
    let screen = io::read_to_string(io::stdin())?;
    let (mut cells, mut pen) = (String::new(), Pen::default());
    let (mut right, mut y) = (MARGIN, MARGIN);
    for line in screen.lines() {
        let (mut symbols, mut x) = (line.chars(), MARGIN);
        while let Some(symbol) = symbols.next() {
            if symbol == '\x1b' {
                let parameters: String =
                    symbols.by_ref().skip(1).take_while(|&c| c != 'm').collect();
                pen.select(&parameters, &scheme);
            } else {
                draw(&mut cells, (x, y), symbol, pen, &scheme)?;
                x += CELL_WIDTH;
            }
        }
        right = right.max(x);
        y += CELL_HEIGHT;
    }
    let (width, height, paper) = (right + MARGIN, y + MARGIN, scheme.0);
    println!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='DejaVu Sans Mono,monospace' font-size='15'>\n\
         <rect width='{width}' height='{height}' rx='8' fill='#{paper:06x}'/>\n{cells}</svg>"
    );
    Ok(())
}
