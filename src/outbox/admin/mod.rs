//! Reading and mending the outbox. None of it needs a worker, and what is on [`Outbox`](super::Outbox) needs no
//! client or secret either.

mod controls;
mod inspect;
mod operate;
mod prune;
mod wait;
