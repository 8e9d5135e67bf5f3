//! HTTPS and HTTP/2, on loopback.

use std::sync::{Arc, Mutex};

use http_body_util::Full;
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use onceward::reqwest::Certificate;
use onceward::{Builder, Cause, Effect, unplug};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::support::{brisk, write};

type Seen = Arc<Mutex<Vec<(Version, String)>>>;

/// A server that breaks off its first answer. Returns a builder for it, its certificate and what it saw.
async fn serve(protocol: &str) -> (Builder<unplug::Client>, Certificate, Seen) {
    #[cfg(feature = "rustls-no-provider")]
    let _ = crypto::aws_lc_rs::default_provider().install_default();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![protocol.into()];
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, seen) = (format!("https://{}/v1", listener.local_addr().unwrap()), Seen::default());
    let record = seen.clone();
    let service = hyper::service::service_fn(move |request: Request<_>| {
        let mut seen = record.lock().unwrap();
        seen.push((request.version(), request.headers()["idempotency-key"].to_str().unwrap().to_owned()));
        std::future::ready(if seen.len() == 1 {
            Err("broken off")
        } else {
            Ok(Response::new(Full::new(&b"{}"[..])))
        })
    });
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            let Ok(connection) = acceptor.accept(connection).await else { continue };
            let (server, service) =
                (hyper_util::server::conn::auto::Builder::new(TokioExecutor::new()), service.clone());
            tokio::spawn(async move { server.serve_connection(TokioIo::new(connection), service).await });
        }
    });
    let builder = unplug::Client::builder().base_url(url).secret("s").retry(brisk());
    (builder, Certificate::from_der(identity.cert.der()).unwrap(), seen)
}

#[tokio::test]
async fn a_broken_answer_is_retried_over_https_in_both_versions() {
    for (protocol, version) in [("http/1.1", Version::HTTP_11), ("h2", Version::HTTP_2)] {
        let (builder, root, seen) = serve(protocol).await;
        let outcome =
            write(&builder.http(|http| http.tls_certs_only([root])).build().unwrap()).await.unwrap();
        assert_eq!(outcome.attempts(), 2);
        assert_eq!(*seen.lock().unwrap(), vec![(version, outcome.key().unwrap().to_string()); 2]);
    }
}

#[tokio::test]
async fn an_untrusted_server_is_sent_nothing() {
    let (builder, _, seen) = serve("h2").await;
    let error = write(&builder.build().unwrap()).await.unwrap_err();
    assert_eq!(
        (error.problem().unwrap().cause(), error.effect()),
        (Some(Cause::Connect), Effect::NotApplied)
    );
    assert!(error.to_string().contains("certificate") && seen.lock().unwrap().is_empty(), "{error}");
    assert!(std::error::Error::source(&error).is_some());
}

#[cfg(all(feature = "rustls-no-provider", not(any(feature = "rustls", feature = "native-tls"))))]
#[test]
fn a_missing_crypto_provider_is_an_error_that_names_the_cure() {
    if crate::support::in_process_with(&[]) {
        let build = || unplug::Client::builder().base_url("http://127.0.0.1:1").secret("s").build();
        assert!(build().unwrap_err().to_string().contains("install_default"));
        crypto::aws_lc_rs::default_provider().install_default().unwrap();
        build().unwrap();
    }
}
