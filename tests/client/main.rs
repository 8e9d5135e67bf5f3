//! The client, through its public API, on real sockets.

mod accounts;
mod advice;
mod answers;
#[cfg(feature = "blocking")]
mod blocking;
mod bodies;
mod contracts;
mod credentials;
mod dialects;
mod endpoints;
mod fomopay;
mod http2;
mod keys;
mod network;
mod oauth;
mod omnimessage;
mod operations;
mod paths;
mod reading;
mod rules;
mod settings;
mod signing;
mod soak;
mod stripe;
mod support;
mod telemetry;
#[cfg(any(feature = "rustls", feature = "rustls-no-provider", feature = "native-tls"))]
mod tls;
mod transport;
mod unplug;
mod waiting;
