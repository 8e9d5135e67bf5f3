//! `onceward list`.

use onceward::outbox::{Entry, EntryId, Outbox, Store};

use crate::describe::entry_table;
use crate::select::{self, Filters};
use crate::terminal::{Output, tell};
use crate::{Failure, json};

/// The most entries that are read at once.
pub const PAGE: u32 = 1000;

#[derive(clap::Args)]
pub struct List {
    /// The most entries to show, oldest first, or `all`.
    #[arg(long, default_value = "50", value_parser = limit)]
    limit: u64,
    /// Starts after this entry, for the next page.
    #[arg(long, value_name = "ID", value_parser = select::id)]
    after: Option<EntryId>,
    #[command(flatten)]
    filters: Filters,
}

fn limit(text: &str) -> Result<u64, &'static str> {
    let limit = if text.eq_ignore_ascii_case("all") { Some(u64::MAX) } else { text.parse().ok() };
    limit.filter(|&limit| limit > 0).ok_or("give a number from 1, or `all`")
}

impl List {
    pub async fn run(self, outbox: &Outbox<impl Store>, output: Output) -> Result<(), Failure> {
        let search = self.filters.search(outbox).await?;
        let (mut after, mut left) = (self.after.unwrap_or_default(), self.limit);
        loop {
            // One more than is shown tells whether another page follows.
            let wanted = left.min(PAGE.into()) as usize;
            let mut page = outbox.list(search.clone().after(after), None, wanted as u32 + 1).await?;
            let has_more = page.len() > wanted;
            page.truncate(wanted);
            let Some(last) = page.last().map(Entry::id) else {
                tell("No entry matches.");
                return Ok(());
            };
            if output.json {
                output.records(page.iter().map(json::entry))?
            } else {
                output.lines(entry_table(&page))?
            }
            (after, left) = (last, left - page.len() as u64);
            if has_more && left == 0 {
                tell(format!("There are more. Add --after {last} for the next page, or --limit all."));
            }
            if !has_more || left == 0 {
                return Ok(());
            }
        }
    }
}
