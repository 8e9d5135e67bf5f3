//! Markdown tables, and the figures in them.

/// Prints a table's head. The first `labels` columns hold words, and the others figures.
pub fn table(title: &str, labels: usize, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    println!("|{}{}", "---|".repeat(labels), "--:|".repeat(columns.len() - labels));
}

pub fn row<S: std::borrow::Borrow<str>>(cells: &[S]) {
    println!("| {} |", cells.join(" | "));
}

/// Rounds to a whole number, with commas between the thousands.
pub fn whole(figure: f64) -> String {
    let mut digits = format!("{figure:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// The least sample that is at or above this share of them.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)]
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}
