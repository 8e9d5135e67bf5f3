//! Lays out a table in a terminal's width.

use textwrap::core::display_width;

use crate::terminal::{WIDTH, clean};

const GAP: &str = "  ";

pub enum Column {
    /// It is cut short where room is lacking.
    Text(&'static str),
    /// It stands to the right, and is never cut.
    Figure(&'static str),
}

pub fn table(columns: &[Column], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let headings =
        columns.iter().map(|(Column::Text(name) | Column::Figure(name))| name.to_string()).collect();
    let cleaned = rows.into_iter().map(|row| row.iter().map(|cell| clean(cell)).collect());
    let rows: Vec<Vec<_>> = [headings].into_iter().chain(cleaned).collect();

    let widest_in = |at: usize| rows.iter().map(|row| display_width(&row[at])).max().unwrap_or(0).min(WIDTH);
    let mut widths: Vec<_> = (0..columns.len()).map(widest_in).collect();
    for _ in WIDTH..widths.iter().sum::<usize>() + GAP.len() * (columns.len() - 1) {
        // The last column says what is wrong, so it gives way more slowly.
        let weight = |&at: &usize| widths[at] * if at + 1 == columns.len() { 2 } else { 3 };
        let texts = (0..columns.len()).filter(|&at| matches!(columns[at], Column::Text(_)));
        texts.max_by_key(weight).into_iter().for_each(|at| widths[at] = widths[at].saturating_sub(1));
    }

    let cell = |((text, column), &width): ((&String, &Column), &usize)| {
        let text = cut(text, width);
        let padding = " ".repeat(width.saturating_sub(display_width(&text)));
        if matches!(column, Column::Figure(_)) { padding + &text } else { text + &padding }
    };
    rows.iter()
        .map(|row| row.iter().zip(columns).zip(&widths).map(cell).collect::<Vec<_>>().join(GAP))
        .collect()
}

fn cut(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.into();
    }
    let ends = text.char_indices().map(|(at, _)| at).take_while(|&end| display_width(&text[..end]) < width);
    format!("{}…", &text[..ends.last().unwrap_or(0)])
}
