//! The builder and the environment.

use std::time::Duration;

use onceward::sandbox::{Fault, Provider};
use onceward::{Error, RetryPolicy, fomopay, omnimessage, reqwest, unplug};

use crate::support::{Rig, in_process_with, write};

#[tokio::test]
async fn a_secret_and_headers_are_sent_without_the_white_space_around_them() {
    let rig = Rig::new([]);
    let builder = unplug::Client::builder().base_url(rig.sandbox.url(Provider::Unplug)).secret(" sk_1\r\n");
    write(&builder.header("X-Tenant", "t\n").header("Content-Type", "text/json").build().unwrap())
        .await
        .unwrap();
    let sent = rig.sandbox.requests().remove(0);
    let headers = ["authorization", "x-tenant", "content-type"].map(|name| sent.header(name).unwrap());
    assert_eq!(headers, ["Bearer sk_1", "t", "text/json"]);
}

#[test]
fn an_unusable_setting_names_its_cause_and_quotes_no_secret() {
    let good = || unplug::Client::builder().base_url("http://127.0.0.1:1/v1").secret("s");
    let cases = [
        (unplug::Client::builder(), "needs a secret"),
        (good().secret("\n"), "empty"),
        (good().secret("Bearer hush"), "without \"Bearer\""),
        (good().secret("hush\nhush"), "line break"),
        (good().base_url("shop.example/v1"), "not like https://"),
        (good().base_url("localhost:8080/v1"), "does not start with"),
        (good().base_url("http://shop.example/v1"), "unencrypted"),
        (good().base_url("http://user:hush@127.0.0.1/v1"), "password"),
        (good().base_url("http://127.0.0.1/v1?key=hush"), "query"),
        (good().header("IDEMPOTENCY-KEY", "k"), "set by the client"),
        (good().header("Authorization", "hush"), "set by the client"),
        (good().header("X-A", "hush\r\nX-B: 1"), "control character"),
        (good().retry(RetryPolicy::default().attempts(0)), "at least one attempt"),
        (good().retry(RetryPolicy::default().attempt_timeout(Duration::ZERO)), "zero"),
        (good().retry(RetryPolicy::default().proportional_jitter(f64::NAN)), "between 0 and 1"),
    ];
    for (builder, cause) in cases {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("hush"), "{message}");
    }
    for url in ["http://localhost/v1", "HTTP://[::1]:1", "http://127.9.9.9"] {
        good().base_url(url).build().unwrap();
    }
    good().base_url("http://shop.example/v1").allow_plain_http().build().unwrap();
}

#[test]
fn clients_come_from_the_environment() {
    let variables = [
        ("UNPLUG_KEY", "a\n"),
        ("UNPLUG_API", "http://127.0.0.1:1/gw/v1"),
        ("OMNIMESSAGE_API_KEY", " "),
        ("FOMOPAY_API_KEY", "c"),
    ];
    if in_process_with(&variables) {
        assert!(format!("{:?}", unplug::Client::from_env().unwrap()).contains("http://127.0.0.1:1/gw/v1"));
        assert!(
            omnimessage::Client::from_env().unwrap_err().to_string().ends_with("set OMNIMESSAGE_API_KEY")
        );
        assert!(
            fomopay::Client::from_env()
                .unwrap_err()
                .to_string()
                .ends_with("needs a base URL: set FOMOPAY_API")
        );
        fomopay::Client::builder().env().base_url("http://127.0.0.1:1").build().unwrap();
    }
}

#[tokio::test]
async fn loopback_never_goes_through_a_proxy_and_needs_no_certificates() {
    if in_process_with(&[
        ("ALL_PROXY", "http://127.0.0.1:1"),
        ("SSL_CERT_FILE", "/dev/null"),
        ("SSL_CERT_DIR", "/dev/null"),
    ]) {
        let rig = Rig::new([]);
        assert_eq!(rig.write().await.unwrap().attempts(), 1);
        let builder = unplug::Client::builder()
            .http(|http| http.proxy(reqwest::Proxy::all("http://127.0.0.1:1").unwrap()));
        let client = rig.sandbox.client(builder, Provider::Unplug);
        assert_eq!(write(&client).await.unwrap().attempts(), 1);
    }
}

#[tokio::test]
async fn another_host_goes_through_the_users_proxy() {
    let rig = Rig::new([]);
    let proxy = reqwest::Proxy::http(rig.sandbox.url(Provider::Unplug)).unwrap();
    let builder = unplug::Client::builder().base_url("http://provider.invalid/unplug/v1").allow_plain_http();
    write(&builder.secret("s").http(|http| http.proxy(proxy)).build().unwrap()).await.unwrap();
    assert_eq!(rig.sandbox.requests()[0].header("host"), Some("provider.invalid"));
}

#[tokio::test]
async fn a_customised_client_still_follows_no_redirect_and_makes_no_retry_of_its_own() {
    let rig = Rig::new([Fault::raw(307, "").header("location", "/unplug/v1/elsewhere")]);
    let builder = unplug::Client::builder().http(|http| {
        let retry = reqwest::retry::for_host("127.0.0.1").classify_fn(|exchange| exchange.retryable());
        http.redirect(reqwest::redirect::Policy::limited(5)).retry(retry)
    });
    let client = rig.sandbox.client(builder, Provider::Unplug);
    assert!(matches!(write(&client).await, Err(Error::Rejected(_))));
    assert_eq!(rig.counts(), (1, 0));
}
