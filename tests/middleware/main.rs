//! The layers, through their public API, on real sockets.

mod credentials;
mod http2;
mod requests;
mod reqwest_only;
mod responses;
mod retries;
mod support;
mod tower_only;
