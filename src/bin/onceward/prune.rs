//! `onceward prune`.

use std::collections::BTreeSet;
use std::time::Instant;

use onceward::outbox::{EntryId, Outbox, Store};
use serde_json::json;

use crate::change::{SAMPLE, preview};
use crate::describe::{entries, number};
use crate::select::{self, Filters};
use crate::terminal::{Output, Progress, confirm};
use crate::{Consent, Failure, json};

const PRUNABLE: &str = "An entry is pruned once, when it is done with no flag, or rejected and dismissed.";

#[derive(clap::Args)]
#[command(mut_arg("older_than", |age| age.help("Only those that ended at least this long ago, such as 30d")))]
pub struct Prune {
    /// The entries, by id. Or use --older-than, with any other filters.
    #[arg(value_name = "ID", value_parser = select::id, value_delimiter = ',')]
    ids: Vec<EntryId>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    filters: Filters,
}

impl Prune {
    pub async fn run(self, outbox: &Outbox<impl Store>, output: Output) -> Result<(), Failure> {
        let Self { ids, consent, mut filters } = self;
        // It is the age of an entry's end here, so it is not a filter on when that was enqueued.
        let (age, mut search) = (filters.older_than.take(), filters.search(outbox).await?);
        let queues: BTreeSet<_> = match (ids.is_empty(), age) {
            (true, None) => {
                return Err(
                    "say how long ago the entries must have ended, as in --older-than 30d, or give ids"
                        .into(),
                );
            }
            (true, _) => filters.queues.find(outbox).await?.into_iter().collect(),
            (false, _) => {
                search = search.ids(ids.iter().copied());
                select::named(outbox, &ids).await?.iter().map(|entry| entry.queue().clone()).collect()
            }
        };
        let age = age.unwrap_or_default();
        let prunable = search.clone().prunable(age);
        let count = outbox.count(prunable.clone()).await?;
        let counted_at = Instant::now();
        if count < BTreeSet::from_iter(&ids).len() as u64 {
            return Err(format!("not all of those can be pruned, so nothing was.\n{PRUNABLE}").into());
        } else if count == 0 {
            return Ok(output.result(&format!("Nothing was pruned. {PRUNABLE}"), [])?);
        }
        if !consent.yes {
            let effect = "Each loses its body, its answer and its history for good. Its key still guards against a repeat.";
            preview(&outbox.list(prunable.clone(), None, SAMPLE as u32).await?, count, effect);
            confirm(&format!("Prune {}?", entries(count)))?;
        }

        let work = async {
            let (mut total, mut records) = (0, Vec::new());
            for queue in &queues {
                // What has come of age since it was counted was not shown to the person.
                let age = age.saturating_add(counted_at.elapsed());
                let pruned = outbox.prune(search.clone().queue(queue), age).await?;
                if pruned > 0 {
                    let reason = consent.reason.as_ref().map_or_default(|reason| format!("; {reason}"));
                    outbox.log(queue, "pruned", Some(&format!("{}{reason}", entries(pruned)))).await?;
                    records.push(json::of_queue(queue, json!({ "action": "pruned", "entries": pruned })));
                }
                total += pruned;
            }
            Ok::<_, Failure>((total, records))
        };
        let how_far = async || {
            let left = outbox.count(prunable.clone()).await.unwrap_or(count);
            format!("Pruned {} of {}", number(count.saturating_sub(left)), entries(count))
        };
        let (total, records) = Progress::start().during(work, how_far).await?;
        Ok(output.result(&format!("Pruned {}.", entries(total)), records)?)
    }
}
