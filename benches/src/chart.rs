//! Draws a grid of bar charts as SVG.

const MARGIN: usize = 16;
const HEADING: usize = 56;
const PANEL_WIDTH: usize = 390;
const PANEL_HEIGHT: usize = 124;
const LINE: usize = 21;
const NAME_WIDTH: usize = 96;
const LONGEST_BAR: f64 = 220.0;

pub struct Panel {
    pub title: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: &'static str,
    pub value: f64,
    pub label: String,
    pub ours: bool,
}

pub fn draw<const COLUMNS: usize>(title: &str, grid: &[[Panel; COLUMNS]]) -> String {
    let (width, height) = (MARGIN + COLUMNS * PANEL_WIDTH, HEADING + grid.len() * PANEL_HEIGHT - MARGIN);
    let mut svg = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}""#),
        format!(r#"  viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" role="img">"#),
        format!("<title>{title}</title>"),
        // Its own background keeps it legible on a dark page.
        format!(r#"<rect width="{width}" height="{height}" fill="white"/>"#),
        text(MARGIN, 24, title),
    ];
    for (row, panels) in grid.iter().enumerate() {
        for (column, panel) in panels.iter().enumerate() {
            svg.extend(panel.draw(MARGIN + column * PANEL_WIDTH, HEADING + row * PANEL_HEIGHT));
        }
    }
    svg.join("\n") + "\n</svg>\n"
}

impl Panel {
    fn draw(&self, x: usize, y: usize) -> Vec<String> {
        let most = self.bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
        let mut svg = vec![format!(r#"<g font-weight="bold">{}</g>"#, text(x, y, &self.title))];
        for (line, bar) in (1..).zip(&self.bars) {
            let (left, baseline) = (x + NAME_WIDTH, y + line * LINE);
            let (top, length) = (baseline - 12, (bar.value / most * LONGEST_BAR).ceil() as usize);
            let colour = if bar.ours { "#0969da" } else { "#afb8c1" };
            svg.extend([
                text(x, baseline, bar.name),
                format!(r#"<rect x="{left}" y="{top}" width="{length}" height="15" fill="{colour}"/>"#),
                text(left + length + 6, baseline, &bar.label),
            ]);
        }
        svg
    }
}

fn text(x: usize, y: usize, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}">{words}</text>"#)
}
