//! The experiments. A server's records cannot be seen, so its runs are counted by the ids in its answers.

use std::collections::{BTreeMap, BTreeSet};

use onceward::{Meaning, StatusCode};
use tokio::task::JoinSet;

use super::answer::{Answer, Marker};
use super::report::{Finding, Grade, Report};
use super::request::{Request, new_key};
use crate::Failure;

const RACES: usize = 3;
const RACERS: usize = 8;

/// Two writes and a repeat, the races, and two requests each for the changed body and the failing one.
pub const MOST_REQUESTS: usize = 3 + RACES * RACERS + 2 + 2;

/// The first write, and what tells a repeat of it from another run.
struct Trials<'a> {
    request: &'a Request,
    key: String,
    first: Answer,
    id_at: Option<String>,
    marker: Option<Marker>,
}

pub async fn run(request: &Request, id_at: Option<String>) -> Result<Report, Failure> {
    let key = new_key();
    let first = request.send(&request.body, &key).await?;
    if !first.status.is_success() {
        return Err(format!(
            "the request must succeed, but it got {}: {}",
            first.status.as_str(),
            first.excerpt()
        )
        .into());
    }
    let other = request.send(&request.body, &new_key()).await?;
    if !other.status.is_success() {
        return Err(format!(
            "under a second key the request got {other}; write {{key}} in any value that must be unique"
        )
        .into());
    }
    if let Some(pointer) = &id_at
        && (first.field(pointer).is_none() || first.field(pointer) == other.field(pointer))
    {
        return Err(
            format!("two writes do not have different values at {pointer}, so --id-at names no id").into()
        );
    }
    let id_at = id_at.or_else(|| first.id_at(&other).map(String::from));

    let repeat = request.send(&request.body, &key).await?;
    let by_status =
        repeat.status.is_success() && repeat.status != first.status && other.status == first.status;
    let marker = repeat.marker(&first).or(by_status.then_some(Marker::Status(repeat.status)));
    if id_at.is_none() && marker.is_none() && repeat.status.is_success() {
        return Err("its answers have no id and no mark of a replay, so the probe cannot tell what ran; \
                    name a field that differs between writes with --id-at"
            .into());
    }

    let trials = Trials { request, key, first, id_at, marker };
    let findings = [
        ("First", Ok(trials.first())),
        ("Repeat", trials.repeat(&repeat)),
        ("Race", trials.race().await),
        ("Changed body", trials.changed_body().await),
        ("After a 5xx", trials.failure().await),
    ];
    // A trial that fails must not hide that another ran the write twice.
    let unclear = |why: Failure| Finding::new(Grade::Unclear, format!("unclear, as {why}"));
    let findings = findings.map(|(trial, finding)| (trial, finding.unwrap_or_else(unclear))).into();
    Ok(Report { settings: request.settings.clone(), findings })
}

impl Trials<'_> {
    fn first(&self) -> Finding {
        let id = self
            .id_at
            .as_ref()
            .map_or("no id".into(), |pointer| format!("its id at {}", pointer.escape_debug()));
        Finding::new(Grade::Safe, format!("{}, with {id}", self.first))
    }

    fn repeat(&self, repeat: &Answer) -> Result<Finding, Failure> {
        if self.runs(&[&self.first, repeat])? > 1 {
            return Ok(Finding::new(Grade::Unsafe, "ran again"));
        }
        let safe = |text: String| Finding::new(Grade::Safe, text);
        if repeat.status.is_success() {
            return Ok(match &self.marker {
                None => safe("replayed, with no mark".into()),
                Some(Marker::Header(name)) => safe(format!("replayed, and marked by the header {name}"))
                    .setting(format!("replay_header({name:?})")),
                Some(Marker::Field(name)) => safe(format!("replayed, and marked by the field {name:?}"))
                    .setting(format!("replay_field({name:?})")),
                Some(Marker::Status(status)) => safe(format!("replayed, and marked by the status {repeat}"))
                    .rule(format!("When::status({})", status.as_str()), Meaning::Replayed),
            });
        }
        let when = recognise(repeat)?;
        Ok(match self.names_write(repeat, &[&self.first]) {
            Some(pointer) => {
                // The first answer's own body holds no error code.
                let when = if self.id_at.as_deref() == Some(pointer) { status_of(repeat) } else { when };
                safe(format!("refused with {repeat}, which names the first write"))
                    .setting(format!("existing_id_at({:?})", any_index(pointer)))
                    .rule(format!("{when}.and_has_field({:?})", any_index(pointer)), Meaning::AlreadyDone)
            }
            None => safe(format!("refused with {repeat}")).rule(when, Meaning::InDoubt).warning(
                "the server does not give the first result again, so a lost answer ends the call in doubt.",
            ),
        })
    }

    async fn race(&self) -> Result<Finding, Failure> {
        let mut refusals = BTreeMap::new();
        for _ in 0..RACES {
            let key = new_key();
            let racers: JoinSet<_> =
                (0..RACERS).map(|_| self.request.send(&self.request.body, &key)).collect();
            let results = racers.join_all().await;
            let answers: Vec<_> = results.iter().flatten().collect();
            let runs = self.runs(&answers)?;
            if runs > 1 {
                return Ok(Finding::new(Grade::Unsafe, format!("{RACERS} copies at once ran {runs} times")));
            }
            if let Some(Err(unanswered)) = results.iter().find(|result| result.is_err()) {
                return Err(unanswered.to_string().into());
            }
            (runs == 1).ok_or("no copy succeeded")?;
            for answer in answers.iter().filter(|answer| !answer.status.is_success()) {
                if answer.status != StatusCode::TOO_MANY_REQUESTS
                    && self.names_write(answer, &answers).is_none()
                {
                    refusals.insert(recognise(answer)?, answer.to_string());
                }
            }
        }
        if refusals.is_empty() {
            return Ok(Finding::new(Grade::Safe, format!("{RACERS} copies at once ran once, and none was told to wait")).warning(
                "either the server makes copies wait, or it is too quick for them to overlap. Try a slower write too.",
            ));
        }
        let seen = refusals.values().cloned().collect::<Vec<_>>().join(" or ");
        let finding =
            Finding::new(Grade::Safe, format!("{RACERS} copies at once ran once, and early ones got {seen}"));
        Ok(refusals.into_keys().fold(finding, |finding, when| finding.rule(when, Meaning::InProgress)))
    }

    async fn changed_body(&self) -> Result<Finding, Failure> {
        let Some(body) = &self.request.changed_body else { return Ok(untried("give --changed-body")) };
        // Otherwise a refusal could be about the body, and not about the key.
        let alone = self.request.send(body, &new_key()).await?;
        if !alone.status.is_success() {
            return Ok(untried(&format!(
                "it gets {alone} even under a new key; give another --changed-body"
            )));
        }
        let answer = self.request.send(body, &self.key).await?;
        Ok(if self.runs(&[&self.first, &answer])? > 1 {
            Finding::new(Grade::Safe, "ran as a second write")
                .warning("a key protects only the very same body. Never correct the body of a write that may have run.")
        } else if answer.status.is_success() || self.names_write(&answer, &[&self.first]).is_some() {
            Finding::new(Grade::Safe, "answered as a repeat of the first")
                .warning("a key that is used for a second write loses it without an error. Give each write its own key.")
        } else {
            Finding::new(Grade::Safe, format!("refused with {answer}"))
                .rule(recognise(&answer)?, Meaning::KeyReused)
        })
    }

    /// One stored error does not show that all are, so this never leads to `stores_or_rolls_back_errors`.
    async fn failure(&self) -> Result<Finding, Failure> {
        const LOST_ERROR: &str = "if a write fails halfway and that answer is lost, the retry may run it again. \
                                  Make sure that the server keeps the error or undoes the write.";
        let Some(body) = &self.request.failing_body else {
            return Ok(untried("give --failing-body").warning(LOST_ERROR));
        };
        let key = new_key();
        let first = self.request.send(body, &key).await?;
        if !first.status.is_server_error() {
            return Ok(untried(&format!("--failing-body got {first}")).warning(LOST_ERROR));
        }
        let repeat = self.request.send(body, &key).await?;
        let text = match repeat.marker(&first) {
            Some(_) => return Ok(Finding::new(Grade::Safe, "the error was kept, and replayed")),
            None if repeat.status.is_client_error() => format!("a repeat was refused with {repeat}"),
            None if repeat.status == first.status && repeat.has_same_body(&first) => {
                "the same error came with no mark, so it may have run again".into()
            }
            None => "ran again".into(),
        };
        let finding = Finding::new(Grade::Safe, text).warning(LOST_ERROR);
        // These would pass for a gateway's, and be retried.
        Ok(match first.status.as_u16() {
            502..=504 => finding.rule("When::class(5)".into(), Meaning::InDoubt),
            _ => finding,
        })
    }

    /// How many writes these answers under one key show.
    fn runs(&self, answers: &[&Answer]) -> Result<usize, Failure> {
        let successes = answers.iter().filter(|answer| answer.status.is_success());
        let Some(pointer) = &self.id_at else {
            return Ok(successes
                .filter(|answer| !self.marker.as_ref().is_some_and(|marker| answer.has(marker)))
                .count());
        };
        let ids = successes
            .map(|answer| answer.field(pointer).ok_or_else(|| format!("a {answer} came with no id")));
        Ok(ids.collect::<Result<BTreeSet<_>, _>>()?.len())
    }

    /// Where a refusal names a write that one of the `others` shows to have run.
    fn names_write<'a>(&self, refusal: &'a Answer, others: &[&Answer]) -> Option<&'a str> {
        let pointer = self.id_at.as_ref()?;
        let successes = others.iter().filter(|other| other.status.is_success());
        refusal.names(&successes.filter_map(|other| other.field(pointer)).collect::<Vec<_>>(), pointer)
    }
}

fn untried(why: &str) -> Finding {
    Finding::new(Grade::Safe, format!("not tried: {why}"))
}

/// The source code of a `When` for this refusal. Any other error leaves open what the server did with the key.
fn recognise(refusal: &Answer) -> Result<String, Failure> {
    if !refusal.status.is_client_error() || matches!(refusal.status.as_u16(), 401 | 403 | 408 | 429) {
        return Err(format!("the server answered {refusal}").into());
    }
    let code = refusal
        .code()
        .map_or_default(|(pointer, code)| format!(".and_field({:?}, {code:?})", any_index(pointer)));
    Ok(status_of(refusal) + &code)
}

fn status_of(answer: &Answer) -> String {
    format!("When::status({})", answer.status.as_str())
}

/// The pointer, for the same field in any item of its arrays.
fn any_index(pointer: &str) -> String {
    pointer
        .split('/')
        .map(|step| if step.parse::<usize>().is_ok() { "*" } else { step })
        .collect::<Vec<_>>()
        .join("/")
}
