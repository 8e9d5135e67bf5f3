//! What to do about an alert or an entry, in words and commands.

use std::time::{Duration, SystemTime};

use onceward::outbox::{Alert, Entry, PauseReason, QueueName, State, Status, Trouble, UNEXPECTED_REPLAY};

use crate::describe::{entries, failed_midway, relative, span, timestamp};
use crate::terminal::wrap;

pub struct Advice {
    pub text: String,
    pub commands: Vec<String>,
}

impl Advice {
    fn new(text: impl Into<String>, commands: impl IntoIterator<Item = String>) -> Self {
        Self {
            text: text.into(),
            commands: commands.into_iter().map(|command| format!("onceward {command}")).collect(),
        }
    }

    /// A command is never broken, so that it can be pasted.
    pub fn lines(&self, label: &str) -> Vec<String> {
        let commands = self.commands.iter().map(|command| format!("{:1$}  {command}", "", label.len()));
        wrap(label, &self.text).into_iter().chain(commands).collect()
    }
}

/// A queue's name, as a shell must be given it.
fn quoted(queue: &QueueName) -> String {
    let name = queue.to_string();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.:@".contains(c));
    if is_plain { name } else { format!("'{}'", name.replace('\'', r"'\''")) }
}

pub fn for_alert(alert: Alert, status: &Status) -> Advice {
    let (summary, queue) = (&status.summary, quoted(&status.queue));
    let list = |state: &str| format!("list --queue {queue} --state {state}");
    let resume = format!("resume --queue {queue}");
    let lasted = |time: Option<Duration>| span(time.unwrap_or_default());
    let paused = |why: &str| format!("Paused for {}: {why}", lasted(summary.paused));
    let lacks_credential =
        |trouble: &Trouble| trouble.state == State::Pending && trouble.result == "credential";
    match alert {
        Alert::Paused(PauseReason::Operator) => {
            let note = status.pause_note.as_ref().map_or_default(|note| format!(", saying \"{note}\""));
            Advice::new(
                paused(&format!("an operator paused it{note}. Nothing is sent until it is resumed.")),
                [resume],
            )
        }
        Alert::Paused(PauseReason::SecretRefused) => Advice::new(
            paused(
                "the provider refuses the secret. Give the workers one that works, and delivery goes on by itself.",
            ),
            [list("failing")],
        ),
        Alert::Paused(PauseReason::NoFunds) => Advice::new(
            paused(
                "the provider answers 402. Top up the account. Delivery then goes on within 30s, or at once after:",
            ),
            [resume],
        ),
        Alert::Paused(PauseReason::Gateway) => Advice::new(
            paused(
                "a proxy or a firewall refuses every request. Check the base URL and any allow-list. Delivery goes on by itself.",
            ),
            [list("failing")],
        ),
        Alert::Paused(PauseReason::Throttled) => Advice::new(
            paused("the provider answers only 429, so a quota may be used up. Delivery goes on by itself."),
            [list("failing")],
        ),
        Alert::Paused(_) if status.troubles.iter().any(lacks_credential) => Advice::new(
            paused(
                "the workers' signer or token endpoint fails, so nothing is sent. Once that works, delivery goes on by itself.",
            ),
            [list("failing")],
        ),
        Alert::Paused(_) => Advice::new(
            paused("the provider fails, or cannot be reached. It is probed, and delivery goes on by itself."),
            [list("failing")],
        ),
        Alert::NoWorker => Advice::new(
            format!(
                "No worker has taken what is due for {}. Start one, or see in the workers' logs whether they have a client for this queue.",
                lasted(summary.unserved.max(summary.hook_owed))
            ),
            [],
        ),
        Alert::HookOwed => Advice::new(
            format!(
                "An entry has ended, and has waited {} for a worker to run its hook. Start a worker that has the hook. If the application no longer has one, run:",
                lasted(summary.hook_owed)
            ),
            [format!("hook never --queue {queue}")],
        ),
        Alert::HookFailed => Advice::new(
            format!(
                "The application's hook fails for {}. It is tried again, and nothing is resent.",
                entries(summary.hook_failed)
            ),
            [list("hook-failed")],
        ),
        Alert::Stuck => Advice::new(
            format!("{} kept failing while others succeeded.", entries(summary.stuck)),
            [list("stuck")],
        ),
        Alert::Failing => Advice::new(
            format!("An entry has been failing for {}.", lasted(summary.failing)),
            [list("failing")],
        ),
        Alert::Review => Advice::new(
            format!("{} may have run. Someone must find out from the provider.", entries(summary.review)),
            [list("review")],
        ),
        Alert::Rejected => Advice::new(
            format!("{} did not run, and must be requeued or dismissed.", entries(summary.undismissed)),
            [list("undismissed")],
        ),
        Alert::Flagged => Advice::new(
            format!(
                "{} ran, with an answer that needs a look.",
                entries(summary.flagged - summary.hook_failed)
            ),
            [list("flagged")],
        ),
        _ => Advice::new("It needs a look.", [format!("show {queue}")]),
    }
}

/// `queue` is how the entry's queue stands, and `behind` how many entries wait for this one.
pub fn for_entry(entry: &Entry, queue: Option<&Status>, behind: u64) -> Vec<Advice> {
    let mut advice = match entry.state() {
        State::Pending => for_pending(entry, queue),
        State::Done => vec![for_done(entry)],
        State::Rejected => for_rejected(entry),
        State::Review => for_review(entry),
    };
    if behind > 0 {
        advice.push(Advice::new(
            format!("It holds up {} of its group until it is done or rejected.", entries(behind)),
            [],
        ));
    }
    advice
}

fn for_pending(entry: &Entry, queue: Option<&Status>) -> Vec<Advice> {
    let id = entry.id();
    let [requeue, cancel] = ["requeue", "cancel"].map(|command| format!("{command} {id}"));
    let own = match (entry.awaits_hook(), entry.waits_for(), entry.due_at()) {
        (Some(end), ..) if entry.flag() == Some(onceward::outbox::HOOK_FAILED) => vec![
            Advice::new(
                format!(
                    "It has ended as {end}, and is not sent again, but the application's hook fails. Fix that. The hook is tried again within 5m, or at once after:"
                ),
                [requeue],
            ),
            Advice::new(
                "To end it without the hook, so that the application never hears how it ended:",
                [cancel],
            ),
        ],
        (Some(end), ..) => vec![Advice::new(
            format!("It has ended, and a worker will mark it as {end} and run any hook."),
            [],
        )],
        (_, Some(first), _) => {
            vec![Advice::new(
                format!("It keeps its order, and so waits until entry {first} is done or rejected."),
                [format!("show {first}")],
            )]
        }
        (.., Some(due)) if entry.is_stuck() => vec![
            Advice::new(
                format!(
                    "It keeps failing while others succeed, so the fault is probably in this request. Show the provider its last answer. {} To try it now:",
                    next_try(due)
                ),
                [requeue],
            ),
            Advice::new("To give up on it, which sends it to review if it may have run:", [cancel]),
        ],
        (.., Some(due)) => {
            vec![Advice::new(format!("A worker will send it. {}", next_try(due)), [])]
        }
        (.., None) => vec![Advice::new(
            "A worker has it now. If that one has died, another takes over when its lease ends.",
            [],
        )],
    };
    let holds_it_up = |alert: &Alert| match entry.awaits_hook() {
        Some(_) => matches!(alert, Alert::HookOwed | Alert::NoWorker),
        None => *alert == Alert::NoWorker,
    };
    let of_queue = queue.into_iter().flat_map(|status| {
        let pause = status.summary.pause_reason.filter(|_| entry.awaits_hook().is_none()).map(Alert::Paused);
        let alerts = pause.into_iter().chain(status.alerts(Alert::GRACE).into_iter().filter(holds_it_up));
        alerts.map(|alert| for_alert(alert, status))
    });
    let of_queue = of_queue.map(|advice| Advice { text: format!("In its queue: {}", advice.text), ..advice });
    of_queue.chain(own).collect()
}

fn next_try(due: SystemTime) -> String {
    if due > SystemTime::now() {
        format!("Its next try is {}.", relative(due))
    } else {
        "It is due now.".into()
    }
}

fn for_done(entry: &Entry) -> Advice {
    let look = match entry.flag() {
        None => return Advice::new("It ran, once. There is nothing to do.", []),
        Some(UNEXPECTED_REPLAY) => {
            "The provider had already seen its key, so something else sent it first. Check that this was the same write."
        }
        Some(_) => {
            "It ran, but its answer shows that not all went well. Read that, and have the application put it right."
        }
    };
    Advice::new(format!("{look} Then clear the flag:"), [format!("dismiss {}", entry.id())])
}

fn for_rejected(entry: &Entry) -> Vec<Advice> {
    let [requeue, dismiss] = ["requeue", "dismiss"].map(|command| format!("{command} {}", entry.id()));
    let again = match entry.result() {
        _ if entry.is_dismissed() => {
            return vec![Advice::new("It did not run, and has been dismissed. There is nothing to do.", [])];
        }
        Some("cancelled") => {
            Advice::new("It was cancelled, and did not run. To send it after all:", [requeue])
        }
        Some("expired") => {
            Advice::new("Its time ran out, and it did not run. To send it late, with no expiry:", [requeue])
        }
        Some("confirmation_required") => Advice::new(
            "It did not run. The provider wants a person to confirm what its answer says. That changes the body, so the application must do it, with `Queue::requeue_with`.",
            [],
        ),
        Some("key_reused") => Advice::new(
            "It did not run, since the provider has another request under its key. Find out which. If this write is still wanted, the application must enqueue it under a new key.",
            [],
        ),
        Some("rejected") => Advice::new(
            "The provider refused it, and it did not run. If the request is wrong, the application must correct it. If the cause was in the account, such as a limit, put that right and run:",
            [requeue],
        ),
        _ => Advice::new("It did not run. To send it after all:", [requeue]),
    };
    vec![again, Advice::new("If it is not wanted, or has been dealt with another way:", [dismiss])]
}

fn for_review(entry: &Entry) -> Vec<Advice> {
    let id = entry.id();
    let resolve = |finding: &str| [format!("resolve {id} {finding}")];
    let why = match entry.result() {
        Some("key_expired") => {
            "It may have run, and the provider has forgotten its key, so a repeat could run it twice."
        }
        Some("wrong_scope") => {
            "It may have run under an earlier secret, and its key guards nothing under the new one."
        }
        Some("unrepeatable") => "It may have run, and has no key, so a repeat could run it twice.",
        Some("cancelled") => "It was cancelled after an attempt that may have run.",
        Some("expired") => "Its time ran out after an attempt that may have run.",
        Some("damaged") => "Its row cannot be read.",
        _ if failed_midway(entry) => {
            "The provider failed, perhaps after it ran some or all of it, and may have forgotten its key."
        }
        _ => "It may have run.",
    };
    let since = entry.in_doubt_since().map_or_default(|since| format!(" from {} on", timestamp(since)));
    let ask = format!(
        "Look for it in the provider's records{since}. If it ran, with the provider's record as its answer:"
    );
    let mut advice = Vec::new();
    if entry.result() == Some("damaged") {
        advice.push(Advice::new(
            format!("{why} Restore row {id} of onceward_writes from a backup, and run:"),
            [format!("requeue {id}")],
        ));
        advice.push(Advice::new(
            format!("If you cannot: {}", ask.replacen('L', "l", 1)),
            resolve("--ran --answer JSON"),
        ));
    } else {
        advice.push(Advice::new(format!("{why} {ask}"), resolve("--ran --answer JSON")));
    }
    if !matches!(entry.result(), Some("cancelled" | "expired" | "damaged")) {
        advice.push(Advice::new(
            "If you are sure that it did not run, and it is to be sent:",
            resolve("--did-not-run"),
        ));
    }
    advice.push(Advice::new(
        "If you are sure that it did not run, and it is not to be sent:",
        resolve("--did-not-run --reject"),
    ));
    advice
}
