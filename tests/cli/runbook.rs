//! docs/runbook.md, followed to the letter.

use onceward::outbox::{Alert, Queue};

use crate::support::{Rig, TestStore, command, finish};
use crate::trouble::{ALERTS, HOUR};

const RUNBOOK: &str = include_str!("../../docs/runbook.md");

#[tokio::test]
async fn the_runbook_covers_every_alert_with_commands_that_exist() {
    for alert in Alert::ALL {
        let name = format!("`{}`", alert.name());
        assert!(RUNBOOK.lines().any(|line| line.starts_with("### ") && line.contains(&name)), "{name}");
    }
    let commands: Vec<_> = RUNBOOK.lines().filter_map(|line| line.strip_prefix("onceward ")).collect();
    assert!(commands.len() > Alert::ALL.len());
    for line in commands {
        let arguments = line.split(['#', '>', '|']).next().unwrap();
        let ran = finish(command(arguments).spawn().unwrap(), "").await;
        assert!(ran.code == 0 || ran.err.contains("name the database"), "{line}: {ran:?}");
    }
}

impl<DB: TestStore> Rig<DB> {
    /// Ends every trouble of [`Rig::troubled`], once the provider and the application are well again.
    pub async fn mend(&self) {
        DB::sql(self, "UPDATE onceward_writes SET method = 'POST' WHERE account = 'damaged'").await;
        let commands = [
            "resume --queue unplug/paused",
            "resume --queue unplug/funds",
            r#"resolve 1 --ran --answer '{"id": "pay_1"}'"#,
            "requeue --code damaged",
            "requeue --code OVER_LIMIT",
            "requeue --state expired",
            "requeue --state stuck",
            "requeue --state hook-failed",
            "hook never --queue unplug/hookless",
            "dismiss --state needs-confirmation",
            "dismiss --state flagged",
        ];
        for arguments in commands {
            assert_eq!(self.answer(arguments, "y\n").await.code, 0, "{arguments}");
        }
        for queue in ALERTS[2..].iter().map(|(account, _)| self.queue(account)) {
            let has_hook = |queue: &Queue<DB>| queue.name().account == "hook";
            let worker =
                if has_hook(&queue) { queue.worker().on_end(async |_, _| Ok(())) } else { queue.worker() };
            tokio::time::timeout(HOUR / 60, worker.drain()).await.unwrap().unwrap();
        }
    }
}

pub async fn following_the_runbook_clears_every_alert<DB: TestStore>() {
    let rig = Rig::<DB>::troubled().await;
    rig.mend().await;
    rig.ok("status --check --grace 0s").await;
    let entries = rig.json("list --provider unplug --limit all").await;
    assert!(entries.len() > 80);
    for entry in entries {
        assert_eq!(
            (&entry["state"], rig.runs(entry["key"].as_str().unwrap())),
            (&"done".into(), 1),
            "{entry}"
        );
    }
}
