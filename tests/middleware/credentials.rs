//! The layer's credential, and its callers'.

use axum::Router;
use axum::routing::post;
use onceward::http::{HeaderMap, HeaderName, HeaderValue};
use onceward::sandbox::{Fault, Provider};
use onceward::{Client, Credential, Dialect, OAuth};

use crate::support::{BODY, Http, Kind, Rig, SECRET, brisk, for_both, generic, serve, stream};

for_both! {
    async fn the_layers_secret_goes_to_requests_that_have_none(kind: Kind) {
        let builder = generic().secret("sk_ours").before_attempt(|_, headers| {
            headers.insert("authorization", HeaderValue::from_static("Bearer sk_moved"));
        });
        let rig = Rig::with(kind, builder, Provider::Generic, []);
        rig.send(rig.bare("POST", "/shipments")).await;
        rig.write().await;
        assert_eq!(rig.sent("authorization"), ["Bearer sk_ours", &format!("Bearer {SECRET}")]);

        let builder = Client::builder(Dialect::generic("parcels").auth_header("api-key", "")).secret("sk_ours");
        let rig = Rig::with(kind, builder, Provider::Generic, []);
        rig.write().await;
        assert_eq!(rig.sent("api-key"), ["sk_ours"]);
    }

    async fn the_layer_fetches_oauth_tokens(kind: Kind) {
        let url = serve(Router::new().route("/", post(async || r#"{"access_token":"token-1"}"#))).await;
        let rig = Rig::with(kind, generic().secret(OAuth::new(url, "id", "hush")), Provider::Generic, [Fault::lose_answer()]);
        assert_eq!(rig.send(rig.bare("POST", "/shipments")).await.status(), Some(201));
        assert_eq!((rig.sent("authorization"), rig.counts()), (vec!["Bearer token-1".into(); 2], (2, 1)));
    }

    async fn a_refresh_does_not_take_a_write_in_doubt(kind: Kind) {
        let builder = || generic().secret(Credential::new("first").refresh_with(|| async { Ok::<_, String>("second") }));
        let rig = Rig::with(kind, builder(), Provider::Generic, [Fault::status(401)]);
        assert_eq!(rig.send(rig.bare("POST", "/shipments")).await.status(), Some(201));
        assert_eq!(rig.sent("authorization"), ["Bearer first", "Bearer second"]);

        let rig = Rig::with(kind, builder(), Provider::Generic, [Fault::lose_answer(), Fault::status(401)]);
        let ending = rig.send(rig.bare("POST", "/shipments")).await;
        assert_eq!((ending.status(), ending.error().name(), rig.counts()), (None, "wrong_scope", (2, 1)));
    }

    async fn a_signer_signs_each_attempt_and_needs_the_body(kind: Kind) {
        let credential = Credential::new("sk_ours").sign_with(|request| {
            let text = format!("{} {} {}", request.method(), request.uri(), request.body().len());
            text.parse().map(|value| HeaderMap::from_iter([(HeaderName::from_static("signature"), value)]))
        });
        let rig = Rig::with(kind, generic().secret(credential), Provider::Generic, [Fault::lose_answer()]);
        rig.send(rig.bare("POST", "/shipments?a=1")).await;
        rig.http.send(rig.bare("POST", "/shipments"), stream()).await.assert_invalid("to be signed");
        assert_eq!(rig.sent("signature"), vec![format!("POST {}/shipments?a=1 {}", rig.url, BODY.len()); 2]);
    }

    async fn names_keep_accounts_apart_where_the_layer_sees_no_credential(kind: Kind) {
        let rig = Rig::with(kind, generic().account("shop-a"), Provider::Generic, [Fault::lose_request()]);
        let lost = rig.send(rig.bare("POST", "/shipments").extension(brisk().attempts(1))).await;
        for (name, attempts) in [("shop-b", 0), ("shop-a", 1)] {
            let layer = generic().account(name).base_url(&rig.url).build_layer().unwrap();
            let request = rig.bare("POST", "/shipments").extension(lost.error().operation().unwrap().clone());
            let ending = Http { kind, layer, follows_redirects: false }.send(request, BODY).await;
            assert_eq!(ending.report().attempts(), attempts, "{ending:?}");
        }
    }

    async fn a_callers_token_is_starred_out_of_errors_whatever_its_scheme(kind: Kind) {
        for scheme in ["Bearer", "bearer", "Token"] {
            let rig = Rig::new(kind, [Fault::raw(400, format!("no such token: {SECRET}"))]);
            let ending = rig.send(rig.bare("POST", "/shipments").header("authorization", format!("{scheme} {SECRET}"))).await;
            assert!(ending.error().to_string().contains("no such token: ***"), "{}", ending.error());
        }
    }

    async fn a_write_is_resumed_under_a_new_token_only_in_a_named_account_that_keeps_its_keys(kind: Kind) {
        let lasting = || Client::builder(Dialect::generic("parcels").keys_outlive_secrets());
        for (builder, sent) in [(generic().account("shop"), 1), (lasting(), 1), (lasting().account("shop"), 2)] {
            let rig = Rig::with(kind, builder.retry(brisk().attempts(1)), Provider::Generic, [Fault::lose_request()]);
            let operation = rig.write().await.error().operation().unwrap().clone();
            let ending = rig.send(rig.bare("POST", "/shipments").header("authorization", "Bearer next").extension(operation)).await;
            let error = ending.report().error().map(onceward::Error::name);
            assert_eq!((rig.counts().0, error), (sent, (sent == 1).then_some("wrong_scope")));
        }
    }
}
