//! A write, and how it is to be delivered.

use std::borrow::Borrow;

use crate::client::call::Call;
use crate::invalid::Invalid;
use crate::operation::Operation;
use crate::outcome::{FromAnswer, GuardedOutcome};
use crate::timestamp::Timestamp;

/// What the outbox takes: a [`Call`] that has not been awaited, an [`Operation`], or a [`NewEntry`] made from either.
/// This trait is sealed.
pub trait IntoOperation: Freeze {
    /// What it returns when it succeeds.
    type Outcome: FromAnswer;
}

pub trait Freeze {
    fn into_parts(self) -> Result<(Operation, Delivery), Invalid>;
}

/// A write with its order, its times and your own labels.
///
/// If the outbox already has the write, its entry keeps those that it was given first.
///
/// ```
/// # fn example(call: onceward::Call<onceward::Outcome>) {
/// use std::time::{Duration, SystemTime};
/// use onceward::outbox::NewEntry;
///
/// let code = NewEntry::new(call).urgent().expires_at(SystemTime::now() + Duration::from_mins(5)).reference("login-81");
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewEntry<T> {
    write: T,
    delivery: Delivery,
}

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub(super) order: Order,
    pub(super) urgent: bool,
    pub(super) not_before: Option<Timestamp>,
    pub(super) expires_at: Option<Timestamp>,
    pub(super) reference: Option<String>,
    pub(super) tags: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Order {
    #[default]
    ByResource,
    InGroup(String),
    None,
}

impl<T: IntoOperation> NewEntry<T> {
    /// Starts from a call or an operation.
    pub fn new(write: T) -> Self {
        Self { write, delivery: Delivery::default() }
    }

    /// Runs it after the queue's earlier entries in this group, in place of those that write to the same resource.
    pub fn group(mut self, name: impl ToString) -> Self {
        self.delivery.order = Order::InGroup(name.to_string());
        self
    }

    /// Lets it run beside any other entry, even one that writes to the same resource.
    pub fn unordered(mut self) -> Self {
        self.delivery.order = Order::None;
        self
    }

    /// Sends it before the queue's other entries, except those ahead of it in its group.
    pub fn urgent(mut self) -> Self {
        self.delivery.urgent = true;
        self
    }

    /// Holds it until this time. Later entries of its group wait with it.
    pub fn not_before(mut self, time: impl Into<Timestamp>) -> Self {
        self.delivery.not_before = Some(time.into());
        self
    }

    /// Starts no attempt from this time on. It is then rejected if it did not run, and in review if it may have.
    pub fn expires_at(mut self, time: impl Into<Timestamp>) -> Self {
        self.delivery.expires_at = Some(time.into());
        self
    }

    /// Your own name for it, such as the id of your row, in up to 255 bytes. Hooks can read it, and searches find it.
    pub fn reference(mut self, reference: impl ToString) -> Self {
        self.delivery.reference = Some(reference.to_string());
        self
    }

    /// Adds a tag of up to 255 bytes, by which searches find it. An entry can have 32.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.delivery.tags.push(tag.into());
        self
    }
}

impl<T: IntoOperation> IntoOperation for NewEntry<T> {
    type Outcome = T::Outcome;
}

impl<T: Freeze> Freeze for NewEntry<T> {
    fn into_parts(self) -> Result<(Operation, Delivery), Invalid> {
        Ok((self.write.into_parts()?.0, self.delivery))
    }
}

impl<O: FromAnswer> IntoOperation for Call<O> {
    type Outcome = O;
}

impl<O> Freeze for Call<O> {
    fn into_parts(self) -> Result<(Operation, Delivery), Invalid> {
        let why = "the outbox retries with its client's policy, so a call's own `retry` or `deadline` does not apply; \
            to limit an entry's time, use `NewEntry::expires_at`";
        self.policy.is_none().ok_or_else(|| Invalid::Setting(why.into()))?;
        self.freeze()?.into_parts()
    }
}

impl<T: Borrow<Operation>> IntoOperation for T {
    type Outcome = GuardedOutcome;
}

impl<T: Borrow<Operation>> Freeze for T {
    fn into_parts(self) -> Result<(Operation, Delivery), Invalid> {
        Ok((self.borrow().clone(), Delivery::default()))
    }
}
