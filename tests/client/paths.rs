//! Paths stay below the base URL, and get their endpoint's rules however they are spelt.

use onceward::sandbox::Provider;
use onceward::unplug::{self, PointsAdjustment};
use onceward::{Invalid, Path};
use serde_json::json;

use crate::support::{Rig, key};

#[tokio::test]
async fn the_base_urls_own_path_is_kept_with_or_without_a_last_slash() {
    let rig = Rig::new([]);
    for ending in ["", "/", "//", "/\n"] {
        let url = rig.sandbox.url(Provider::Unplug) + ending;
        let client = unplug::Client::builder().base_url(url).secret("s").build().unwrap();
        client.post("/members", &json!({})).await.unwrap();
        client.post("other", &json!({})).await.unwrap();
    }
    let paths: Vec<_> = rig.sandbox.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/members", "/other"].repeat(4));
}

#[tokio::test]
async fn outside_text_stays_text() {
    let rig = Rig::new([]);
    let adjustment = PointsAdjustment::new(1, "goodwill");
    for id in ["a/../b?c", "%2e%2e", "{id}#é \\"] {
        rig.unplug.members().adjust_points(id, &adjustment).await.unwrap();
    }
    rig.unplug
        .get(Path::new("/a/{x}/{y}").param("{").param(7).query("q&", "a=b c").query("n", 1))
        .await
        .unwrap();
    let paths: Vec<_> = rig.sandbox.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(
        paths,
        [
            "/members/a%2F..%2Fb%3Fc/points_adjustments",
            "/members/%252e%252e/points_adjustments",
            "/members/%7Bid%7D%23%C3%A9%20%5C/points_adjustments",
            "/a/%7B/7?q%26=a%3Db%20c&n=1"
        ]
    );
}

#[test]
fn a_path_that_could_go_astray_is_refused() {
    let rig = Rig::new([]);
    let long = "a".repeat(9000);
    let raw = [
        "",
        "/..",
        "/a/./b",
        "/%2E%2e/b",
        "/.%2e",
        "/..;/b",
        "/a\\b",
        "/.\t./b",
        "//127.0.0.1/a",
        "http://127.0.0.1/a",
    ];
    let paths = raw.into_iter().chain(["/a#b", "/a/{id}", "/v1/orders", "/v2/Orders", &long]).map(Path::from);
    let params = ["", ".", ".."].map(|id| Path::new("/a/{id}").param(id));
    for path in paths.chain(params).chain([Path::new("/a").param(1)]) {
        let frozen = rig.unplug.post(path.clone(), &json!({})).freeze();
        assert!(matches!(frozen, Err(Invalid::Path(_))), "{path:?}: {frozen:?}");
    }
}

#[test]
fn other_spellings_of_an_endpoint_get_its_rules_and_its_path() {
    let rig = Rig::new([]);
    for path in ["rewards", "/rewards/", "/Rewards", "/%72ewards", " /rewards\r\n"] {
        assert!(matches!(rig.fomopay.post(path, &json!({})).freeze(), Err(Invalid::Key(_))), "{path:?}");
        assert_eq!(rig.fomopay.post(path, &json!({})).key(key("k")).freeze().unwrap().path(), "/rewards");
    }
    let refund = rig.unplug.post("/Orders/Ord_1/REFUNDS/?A=b", &json!({})).freeze().unwrap();
    assert_eq!(refund.path(), "/orders/Ord_1/refunds?A=b");
    assert_eq!(rig.unplug.post("/Other/", &json!({})).freeze().unwrap().path(), "/Other/");
}

/// Found by fuzzing: such a path could be stored, but not opened again.
#[test]
fn the_limit_counts_a_path_as_it_is_encoded() {
    let rig = Rig::new([]);
    let frozen = |brackets| rig.unplug.post("<".repeat(brackets), &json!({})).freeze();
    assert!(matches!(frozen(2731), Err(Invalid::Path(_))));
    serde_json::from_value::<onceward::Operation>(json!(frozen(2730).unwrap())).unwrap();
}
