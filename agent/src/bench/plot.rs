//! The result as a picture: for each cell, `auto` over its main rivals, with the intervals.

use super::report::Row;

pub const HEADING: &str = "The speed of auto: median and 95% interval";
/// Each rival's name, legend, colour and mark. The marks differ, so colour is not needed.
const SERIES: [(&str, &str, &str, char); 3] = [
    ("pg19", "over pg19", "#0b62a4", '●'),
    (
        "pg19-tuned",
        "over pg19 at its best depth and combine",
        "#7a7a7a",
        '■',
    ),
    ("best", "over the best fixed policy", "#c2570c", '◆'),
];
const LEFT: f64 = 170.0;
const WIDTH: f64 = 600.0;
const TOP: f64 = 64.0;
const ROW: f64 = 32.0;

pub fn svg(rows: &[Row]) -> String {
    let ratios = || {
        rows.iter().flat_map(|row| {
            SERIES
                .iter()
                .filter_map(|series| row.auto_over.get(series.0))
        })
    };
    let least = ratios()
        .map(|ratio| ratio.low.max(1e-3))
        .fold(0.7, f64::min);
    let most = ratios().map(|ratio| ratio.high).fold(2.0, f64::max) * 1.1;
    let x = |ratio: f64| LEFT + WIDTH * (ratio.max(least) / least).ln() / (most / least).ln();
    let bottom = TOP + ROW * rows.len() as f64;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="13">"#,
            LEFT + WIDTH + 20.0,
            bottom + 30.0
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(r#"<text x="10" y="22" font-weight="bold">{HEADING}</text>"#),
    ];
    for (left, (_, legend, colour, mark)) in [10, 130, 450].into_iter().zip(SERIES) {
        parts.push(format!(
            r#"<text x="{left}" y="46" fill="{colour}">{mark} {legend}</text>"#
        ));
    }
    for tick in [0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0, 20.0]
        .into_iter()
        .filter(|tick| (least..most).contains(tick))
    {
        let (x, colour) = (x(tick), if tick == 1.0 { "black" } else { "#ddd" });
        parts.push(format!(
            r#"<path d="M{x:.1} {TOP}V{bottom}" stroke="{colour}"/>"#
        ));
        parts.push(format!(
            r#"<text x="{x:.1}" y="{}" text-anchor="middle">{tick}x</text>"#,
            bottom + 18.0
        ));
    }
    for (index, row) in rows.iter().enumerate() {
        let top = TOP + ROW * index as f64;
        parts.push(format!(
            r##"<path d="M10 {top}H{}" stroke="#eee"/><text x="10" y="{}">{}</text>"##,
            LEFT + WIDTH,
            top + 20.0,
            row.name
        ));
        for (y, (rival, _, colour, mark)) in [8.0, 16.0, 24.0]
            .map(|down| top + down)
            .into_iter()
            .zip(SERIES)
        {
            let Some(ratio) = row.auto_over.get(rival) else {
                continue;
            };
            let [low, median, high] = [ratio.low, ratio.median, ratio.high].map(x);
            parts.push(format!(
                r#"<path d="M{low:.1} {y}H{high:.1}" stroke="{colour}" stroke-width="1.5"/>"#
            ));
            parts.push(format!(r#"<text x="{median:.1}" y="{}" font-size="10" text-anchor="middle" fill="{colour}">{mark}</text>"#, y + 3.0));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
