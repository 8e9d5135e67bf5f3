//! One suite for the outbox, run on each store.
#![cfg(any(feature = "sqlite", feature = "postgres"))]

mod application;
mod audit;
mod concurrency;
mod crashes;
mod delivery;
#[cfg(feature = "postgres")]
mod deployments;
mod drivers;
mod enqueueing;
mod isolation;
mod operating;
mod ordering;
mod repeating;
mod schema;
mod secrets;
#[cfg(feature = "sqlite")]
mod simulation;
mod stopping;
mod stores;
mod support;
mod tenants;
mod times;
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
    application:
        an_entry_is_found_by_its_reference_tags_and_key
        the_hook_runs_for_every_end
        waiting_for_an_outcome_can_time_out
        an_entry_keeps_its_own_headers_and_its_answers
        a_durable_send_needs_no_worker_and_is_safe_to_run_again_for_good
        a_worker_finishes_a_durable_send_that_failed_for_long_or_was_cut_off
        a_durable_send_obeys_a_pause
        a_shared_workers_hook_runs_for_every_end
        a_send_right_after_spawning_a_hooked_worker_gets_its_hook
        one_bad_entry_does_not_hold_up_a_durable_send;
    concurrency:
        racing_workers_that_crash_lose_repeat_and_reorder_nothing;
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
        racing_enqueues_of_one_key_make_one_entry
        lists_of_the_same_keys_in_opposite_orders_both_commit
        cancelling_enqueue_all_at_any_point_keeps_the_callers_work;
    isolation:
        entries_that_always_fail_do_not_hold_up_a_good_one
        an_entry_that_fails_alone_is_listed_as_stuck_and_backs_off
        what_passes_is_waited_out_visibly_with_few_requests
        a_timeout_that_the_provider_reports_is_retried
        a_damaged_row_is_parked_and_the_rest_go
        a_hook_that_panics_flags_its_entry_and_the_rest_go_on
        a_hook_that_waits_holds_up_only_its_entry
        a_hook_that_always_fails_backs_off
        a_worker_without_the_hook_leaves_the_end_to_one_that_has_it
        claims_are_bounded_in_bytes
        why_no_connection_was_made_is_stored
        slow_hooks_do_not_hold_up_a_quick_one;
    operating:
        a_failing_hook_holds_back_only_its_entry_and_sends_nothing_again
        reviews_are_resolved_by_hand_or_by_a_check
        a_cancelled_entry_is_rejected_unless_it_may_have_run
        only_new_doubt_reopens_what_a_review_has_settled
        a_rejected_entry_gets_a_new_body_only_where_its_key_is_free
        requeueing_a_review_keeps_its_doubt
        a_payment_is_requeued_with_confirmations_under_its_key
        entries_are_listed_in_pages_and_counted
        pruning_drops_bodies_and_keeps_the_guard_until_told_to_forget
        every_future_can_be_spawned;
    ordering:
        each_pause_runs_before_its_resume_across_workers_and_faults
        a_patch_that_is_retried_is_not_overtaken
        a_group_waits_for_a_review_but_not_for_a_rejection
        a_caller_can_name_a_group_or_none_and_queues_share_none
        an_urgent_entry_passes_a_backlog
        two_transactions_that_each_end_two_of_a_group_wake_the_rest;
    repeating:
        running_a_job_again_sends_what_was_refused_where_refusals_free_keys
        writes_that_await_confirmation_are_in_one_list
        the_rejected_items_of_an_old_batch_are_sent
        a_body_that_may_have_run_is_kept_when_it_is_corrected
        what_an_operator_ended_is_not_revived
        a_repeat_shows_at_once_even_inside_a_transaction
        a_queue_whose_entries_were_all_forgotten_keeps_no_worker_busy
        a_write_whose_server_failed_midway_is_not_requeued;
    schema:
        workers_that_start_together_migrate_once
        our_pool_is_durable_and_the_users_is_left_as_it_was
        format_1_opens_whole
        a_key_binds_and_comes_back_from_a_row_with_its_age
        format_1_entries_that_were_with_a_worker_keep_their_guards
        a_later_format_that_only_adds_can_be_used
        a_migrated_queue_with_nothing_pending_can_requeue
        format_2_opens_whole;
    secrets:
        a_revoked_secret_pauses_delivery_until_it_is_replaced
        a_secret_that_can_refresh_does_not_pause
        a_403_on_everything_pauses_but_on_one_write_rejects_it
        a_write_in_doubt_under_an_old_unplug_secret_goes_to_review
        no_row_holds_the_secret
        a_403_on_writes_that_come_one_at_a_time_pauses_too
        one_403_does_not_pause_a_queue_of_healthy_sends;
    stopping:
        a_stop_during_a_slow_transaction_starts_no_more_attempts
        a_stop_late_in_an_outage_still_waits_a_lease_to_store_results;
    tenants:
        one_worker_on_one_connection_serves_each_account_with_its_own_secret
        one_tenants_write_is_refused_by_anothers_queue
        an_account_with_no_client_holds_up_no_other
        a_busy_account_does_not_keep_a_small_one_waiting
        an_account_whose_calls_hang_leaves_slots_for_the_others
        all_workers_together_keep_to_a_stated_rate;
    times:
        a_scheduled_entry_holds_its_group_until_its_time
        an_expired_entry_says_whether_it_may_have_run
        a_pending_entry_can_be_rescheduled
        an_entry_that_expires_while_it_is_claimed_is_not_sent;
    workers:
        workers_that_claim_at_once_send_each_entry_once
        slow_entries_outlive_their_lease_with_no_second_sender
        a_stalled_workers_late_result_overwrites_nothing
        a_worker_takes_only_what_it_can_send_and_stops_gracefully
        a_worker_rides_out_a_database_restart
        a_hook_that_hangs_does_not_hang_the_worker
        a_request_does_not_leave_once_its_lease_has_ended
        a_worker_can_prune_by_itself;
}
