//! Calls from code with no runtime.

use onceward::sandbox::Fault;
use onceward::unplug::NewOrder;

use crate::support::Rig;

#[test]
fn threads_with_no_runtime_share_a_client() {
    let rig = Rig::new([Fault::lose_answer(), Fault::status(503)]);
    std::thread::scope(|threads| {
        for number in ["A", "B", "C"] {
            let call = rig.unplug.orders().create(&NewOrder::new(number));
            threads.spawn(|| call.wait().unwrap());
        }
    });
    assert_eq!(rig.counts(), (5, 3));
}

#[tokio::test]
async fn waiting_inside_a_runtime_does_not_panic() {
    assert_eq!(Rig::new([]).write().wait().unwrap().attempts(), 1);
}

#[tokio::test]
async fn a_blocking_call_does_not_use_a_connection_of_the_runtime_that_it_blocks() {
    let rig = Rig::new([]);
    for _ in 0..2 {
        assert_eq!(rig.write().await.unwrap().attempts(), 1);
        assert_eq!(rig.write().wait().unwrap().attempts(), 1);
    }
}
