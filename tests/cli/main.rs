//! The command `onceward`, run as a process.

mod changing;
mod gauges;
mod opening;
mod probe;
mod reading;
mod runbook;
mod support;
mod trouble;

/// Runs each test on both stores. One that is left off this list is reported as dead code.
macro_rules! suite {
    ($($module:ident: $($(#[$only:meta])? $test:ident)*;)*) => {
        mod sqlite {
            $($(
                $(#[$only])?
                #[tokio::test]
                async fn $test() {
                    crate::$module::$test::<sqlx::Sqlite>().await;
                }
            )*)*
        }

        mod postgres {
            $($(
                $(#[$only])?
                #[tokio::test]
                #[ignore = "needs PostgreSQL: run scripts/test"]
                async fn $test() {
                    crate::$module::$test::<sqlx::Postgres>().await;
                }
            )*)*
        }
    };
}

suite! {
    changing:
        a_change_is_previewed_and_needs_a_yes
        only_what_was_previewed_is_changed
        a_filter_does_not_undo_a_decision_about_one_entry
        nothing_but_a_resolution_by_id_resends_what_may_have_run
        a_write_whose_key_may_be_forgotten_is_not_requeued
        a_write_that_ran_is_pending_until_a_worker_marks_it
        pruning_takes_only_what_was_counted
        named_entries_are_changed_all_or_none
        a_change_reaches_every_page
        pruning_keeps_the_guard_and_is_recorded
        queues_are_paused_limited_and_hooked;
    gauges:
        #[cfg(feature = "metrics")]
        gauges_match_status_and_fall_back_to_zero;
    opening:
        a_database_with_no_outbox_is_left_as_it_was
        migrate_creates_and_upgrades
        the_exported_scripts_make_a_working_outbox;
    reading:
        status_names_each_trouble
        a_failing_signer_is_not_blamed_on_the_provider
        trouble_that_may_pass_has_its_grace
        a_dead_workers_claims_count_as_unserved
        list_finds_entries_by_each_filter
        list_goes_on_from_page_to_page
        show_gives_the_request_the_answer_and_the_next_step
        outside_text_neither_steers_the_terminal_nor_overflows_it
        watch_shows_changes
        a_connection_that_may_only_read_can_look;
    runbook:
        following_the_runbook_clears_every_alert;
}
