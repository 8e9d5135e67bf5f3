//! What the fuzz targets share: a sandbox that gives whatever answer the fuzzer makes up.

use std::cell::RefCell;

use onceward::sandbox::{Fault, Sandbox};
use onceward::{RetryPolicy, fomopay, omnimessage, unplug};

/// The sandbox remembers every request, so it is replaced after this many.
const LIFETIME: u32 = 5000;

pub struct Clients {
    pub unplug: unplug::Client,
    pub omni: omnimessage::Client,
    pub fomopay: fomopay::Client,
}

thread_local! {
    static RIG: RefCell<Option<(Sandbox, Clients, u32)>> = const { RefCell::new(None) };
}

/// Clients whose next request gets `answer`.
pub fn answered_by(answer: Fault, check: impl FnOnce(&Clients, RetryPolicy)) {
    RIG.with_borrow_mut(|rig| {
        rig.take_if(|(_, _, uses)| *uses >= LIFETIME);
        let (sandbox, clients, uses) = rig.get_or_insert_with(|| {
            let sandbox = Sandbox::start().unwrap();
            let clients =
                Clients { unplug: sandbox.unplug(), omni: sandbox.omnimessage(), fomopay: sandbox.fomopay() };
            (sandbox, clients, 0)
        });
        *uses += 1;
        sandbox.script([answer]);
        check(clients, RetryPolicy::default().attempts(1));
    });
}

/// A client for freezing requests, which sends nothing.
pub fn offline() -> unplug::Client {
    thread_local! {
        static CLIENT: unplug::Client = unplug::Client::builder().base_url("http://127.0.0.1:1/gw/v1").secret("s").build().unwrap();
    }
    CLIENT.with(Clone::clone)
}
