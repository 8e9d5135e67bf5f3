//! The sandbox keeps each provider's rules. These tests speak plain HTTP, so that no client code is involved.

mod faults;
mod fomopay;
mod omnimessage;
mod rules;
mod support;
mod unplug;
