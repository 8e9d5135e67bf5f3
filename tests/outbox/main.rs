//! One suite for the outbox, run on each store.
#![cfg(any(feature = "sqlite", feature = "postgres"))]

mod crashes;
mod delivery;
mod enqueueing;
mod operating;
mod schema;
mod secrets;
mod stopping;
mod stores;
mod support;
mod workers;

/// Runs each test on every store. One that is left off this list is reported as dead code.
macro_rules! suite {
    ($($module:ident: $($test:ident)*;)*) => {
        #[cfg(feature = "sqlite")]
        mod sqlite {
            $($(
                #[tokio::test]
                async fn $test() {
                    crate::support::run(crate::$module::$test::<sqlx::Sqlite>()).await;
                }
            )*)*
        }

        #[cfg(feature = "postgres")]
        mod postgres {
            $($(
                #[tokio::test]
                #[ignore = "needs PostgreSQL: run scripts/test"]
                async fn $test() {
                    crate::support::run(crate::$module::$test::<sqlx::Postgres>()).await;
                }
            )*)*
        }
    };
}

suite! {
    crashes:
        a_kill_at_any_step_loses_nothing_and_repeats_nothing;
    delivery:
        an_entry_is_retried_until_done_and_gives_its_typed_outcome
        the_next_attempts_time_is_stored
        a_refusal_is_rejected_unless_it_leaves_doubt
        a_write_in_doubt_picked_up_25_hours_later_is_parked_unless_it_is_safe
        a_write_that_never_left_doubt_does_not_age
        doubt_from_before_enqueueing_is_kept
        a_keyless_write_in_doubt_goes_to_review
        done_hides_neither_rejected_items_nor_unconfirmed_payments;
    enqueueing:
        an_entry_commits_or_rolls_back_with_the_callers_row
        the_same_key_gives_the_existing_entry_however_much_later
        another_body_is_a_conflict_that_leaves_the_transaction_usable
        providers_accounts_members_and_endpoints_do_not_mix
        what_cannot_be_queued_is_refused_with_the_cause
        a_body_comes_back_byte_for_byte
        racing_enqueues_of_one_key_make_one_entry;
    operating:
        a_failing_hook_holds_back_only_its_entry_and_sends_nothing_again
        only_new_doubt_reopens_what_a_review_has_settled
        reviews_are_resolved_by_hand_or_by_a_check
        a_cancelled_entry_is_rejected_unless_it_may_have_run
        a_rejected_entry_gets_a_new_body_only_where_its_key_is_free
        requeueing_a_review_keeps_its_doubt
        a_payment_is_requeued_with_confirmations_under_its_key
        entries_are_listed_in_pages_and_counted
        pruning_drops_bodies_and_keeps_the_guard_until_told_to_forget
        every_future_can_be_spawned;
    schema:
        workers_that_start_together_migrate_once
        our_pool_is_durable_and_the_users_is_left_as_it_was
        format_1_opens_whole
        a_key_binds_and_comes_back_from_a_row_with_its_age;
    secrets:
        a_revoked_secret_pauses_delivery_until_it_is_replaced
        a_secret_that_can_refresh_does_not_pause
        a_403_on_everything_pauses_but_on_one_write_rejects_it
        a_write_in_doubt_under_an_old_unplug_secret_goes_to_review
        no_row_holds_the_secret;
    stopping:
        a_stop_during_a_slow_transaction_starts_no_more_attempts
        a_stop_late_in_an_outage_still_waits_a_lease_to_store_results;
    workers:
        workers_that_claim_at_once_send_each_entry_once
        slow_entries_outlive_their_lease_with_no_second_sender
        a_stalled_workers_late_result_overwrites_nothing
        a_worker_takes_only_what_it_can_send_and_stops_gracefully
        a_worker_rides_out_a_database_restart
        a_hook_that_hangs_does_not_hang_the_worker;
}
