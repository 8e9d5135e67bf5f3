//! The request that the user supplies, and how it is sent.

use std::convert::Infallible;
use std::fmt;

use onceward::reqwest::Url;
use onceward::{
    Call, Client, Dialect, Endpoint, Error, GuardedOutcome, IdempotencyKey, KeyPlace, Meaning, Method,
    Pacing, RetryPolicy, When,
};
use serde_json::Value;

use super::answer::Answer;
use crate::Failure;

#[derive(clap::Args)]
pub struct Options {
    /// An endpoint that makes something, on a test server.
    url: String,
    /// A JSON body that the server accepts. Each {key} in it becomes the request's key, for values that must be unique.
    #[arg(long, value_name = "JSON", value_parser = without_byte_order_mark)]
    body: String,
    /// Another body that it accepts. By default the first number is raised by one, or else the first text lengthened.
    #[arg(long, value_name = "JSON", value_parser = without_byte_order_mark)]
    changed_body: Option<String>,
    /// A body that makes it answer 5xx, to learn whether it keeps errors.
    #[arg(long, value_name = "JSON", value_parser = without_byte_order_mark)]
    failing_body: Option<String>,
    /// Sends the bodies, which you still give as JSON, as forms.
    #[arg(long)]
    form: bool,
    /// POST, PUT or PATCH.
    #[arg(long, default_value = "POST")]
    method: String,
    /// A header for every request. May be given more than once.
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The environment variable that holds the secret, which is sent as a bearer token.
    #[arg(long, value_name = "VARIABLE")]
    secret_env: Option<String>,
    /// Sends the secret as it is in this header instead.
    #[arg(long, value_name = "NAME", requires = "secret_env")]
    auth_header: Option<String>,
    /// The key's header, if it is not Idempotency-Key.
    #[arg(long, value_name = "NAME")]
    key_header: Option<String>,
    /// Sends the key in quotes, as the IETF's draft asks.
    #[arg(long)]
    quote_key: bool,
    /// Sends the key in this field of the body, and not in a header.
    #[arg(long, value_name = "NAME", conflicts_with_all = ["key_header", "quote_key"])]
    key_field: Option<String>,
    /// Allows unencrypted HTTP to a host other than loopback.
    #[arg(long)]
    allow_plain_http: bool,
}

pub struct Request {
    client: Client,
    method: Method,
    url: Url,
    pub body: String,
    pub changed_body: Option<String>,
    pub failing_body: Option<String>,
    /// The calls on a dialect that send it this way, as source code.
    pub settings: Vec<String>,
}

impl Request {
    /// Finds every mistake that can be found without sending.
    pub fn new(options: Options) -> Result<Self, Failure> {
        let url = Url::parse(options.url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or("the URL must be like https://host/path or http://localhost:8080/path")?;
        let method: Method = options.method.trim().to_ascii_uppercase().parse()?;
        if ![Method::POST, Method::PUT, Method::PATCH].contains(&method) {
            return Err("--method must be POST, PUT or PATCH".into());
        }
        let (dialect, settings) = dialect(&options, &method, url.path());
        let client = client(&options, dialect, &url)?;

        let body = parse("--body", &options.body)?;
        let same_body = match &options.changed_body {
            Some(changed) => parse("--changed-body", changed)? == body,
            None => false,
        };
        if same_body {
            return Err("--changed-body is the same as --body".into());
        }
        options.failing_body.as_deref().map(|failing| parse("--failing-body", failing)).transpose()?;
        let Options { body: text, changed_body, failing_body, .. } = options;
        let changed_body = changed_body.or_else(|| changed(body));
        let request = Self { client, method, url, body: text, changed_body, failing_body, settings };
        for (_, body) in request.bodies() {
            request.call(body, &new_key())?.freeze()?;
        }
        Ok(request)
    }

    /// Makes one attempt. It fails only if no answer comes.
    pub fn send(&self, body: &str, key: &str) -> impl Future<Output = Result<Answer, Failure>> + use<> {
        let (call, key) = (self.call(body, key), key.to_owned());
        async move {
            match call?.await {
                Ok(read) => Ok(Answer::new(read.status(), read.headers(), read.body(), &key)),
                Err(Error::Unreadable(unread)) if let Some(status) = unread.status() => {
                    Ok(Answer::new(status, unread.headers(), unread.body(), &key))
                }
                Err(error) => match error.problem().and_then(|problem| problem.cause()) {
                    Some(cause) => {
                        let causes =
                            std::iter::successors(std::error::Error::source(&error), |error| error.source());
                        Err(format!(
                            "no answer came: {cause}{}",
                            causes.last().map_or_default(|root| format!(": {root}"))
                        )
                        .into())
                    }
                    None => Err(error.into()),
                },
            }
        }
    }

    fn call(&self, body: &str, key: &str) -> Result<Call<GuardedOutcome>, Failure> {
        let path = self.url.path().to_owned() + &self.url.query().map_or_default(|query| format!("?{query}"));
        let call = self.client.request_bytes(self.method.clone(), path, body.replace("{key}", key));
        Ok(call.key(IdempotencyKey::new(key)?))
    }

    fn bodies(&self) -> impl Iterator<Item = (&str, &String)> {
        let others = [("changed", &self.changed_body), ("failing", &self.failing_body)];
        let others = others.into_iter().filter_map(|(name, body)| Some((name, body.as_ref()?)));
        [("body", &self.body)].into_iter().chain(others)
    }
}

/// What the user is asked to confirm. It leaves out the query and the headers, which may hold secrets.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "  {:9}{}{}",
            self.method.as_str(),
            self.url.origin().ascii_serialization(),
            self.url.path()
        )?;
        self.bodies().try_for_each(|(name, body)| writeln!(f, "  {name:9}{}", body.trim()))
    }
}

pub fn new_key() -> String {
    IdempotencyKey::generate().to_string()
}

/// A dialect that hands back every answer as it came, and the source code of the settings that the user will need too.
fn dialect(options: &Options, method: &Method, path: &str) -> (Dialect, Vec<String>) {
    let endpoint = Endpoint::new(method.clone(), "*").keyed();
    let mut dialect = Dialect::new("probe").endpoint(endpoint).rule(When::any(), Meaning::Created);
    let mut settings = vec![match *method {
        Method::POST => format!("endpoint(Endpoint::post({path:?}).keyed())"),
        _ => format!("endpoint(Endpoint::new(Method::{method}, {path:?}).keyed())"),
    }];
    let place = match (options.key_field.as_deref(), options.key_header.as_deref(), options.quote_key) {
        (Some(field), ..) => Some(KeyPlace::Field(field)),
        (None, header, true) => Some(KeyPlace::QuotedHeader(header.unwrap_or("Idempotency-Key"))),
        (None, header, false) => header.map(KeyPlace::Header),
    };
    if let Some(place) = place {
        dialect = dialect.key_in(place);
        settings.push(format!("key_in(KeyPlace::{place:?})"));
    }
    if let Some(name) = &options.auth_header {
        dialect = dialect.auth_header(name, "");
        settings.push(format!(r#"auth_header({name:?}, "")"#));
    }
    if options.form {
        dialect = dialect.form_bodies();
        settings.push("form_bodies()".into());
    }
    (dialect, settings)
}

fn client(options: &Options, dialect: Dialect, url: &Url) -> Result<Client, Failure> {
    let mut builder = match &options.secret_env {
        Some(name) => {
            // The name is not quoted, since it may be the secret itself by mistake.
            let secret = std::env::var(name).map_err(|_| "--secret-env names a variable that is not set")?;
            Client::builder(dialect).secret(secret)
        }
        // A client always sends a secret, so this one goes where no server looks.
        None => Client::builder(dialect.auth_header("x-onceward-probe", "")).secret(new_key()),
    };
    for header in &options.header {
        let (name, value) = header.split_once(':').ok_or("--header must be like 'Name: value'")?;
        builder = builder.header(name, value);
    }
    if options.allow_plain_http {
        builder = builder.allow_plain_http();
    }
    let mut base = url.clone();
    base.set_path("");
    base.set_query(None);
    base.set_fragment(None);
    Ok(builder.base_url(base).retry(RetryPolicy::default().attempts(1)).pacing(Pacing::Off).build()?)
}

/// A body may come from a file that a Windows editor saved.
fn without_byte_order_mark(text: &str) -> Result<String, Infallible> {
    Ok(text.trim_prefix('\u{feff}').into())
}

fn parse(option: &str, json: &str) -> Result<Value, Failure> {
    serde_json::from_str(json).map_err(|why| {
        format!(r#"{option} must be JSON, such as {{"amount": 5}}, even with --form: {why}"#).into()
    })
}

/// The body with one small change that a server is likely to accept.
fn changed(mut body: Value) -> Option<String> {
    fn change(value: &mut Value, edit: fn(&Value) -> Option<Value>) -> bool {
        match value {
            Value::Object(fields) => fields.values_mut().any(|field| change(field, edit)),
            Value::Array(items) => items.iter_mut().any(|item| change(item, edit)),
            leaf => edit(leaf).map(|edited| *leaf = edited).is_some(),
        }
    }
    let raise = |leaf: &Value| Some(leaf.as_i64()?.checked_add(1)?.into());
    let lengthen =
        |leaf: &Value| Some(format!("{}x", leaf.as_str().filter(|text| !text.contains("{key}"))?).into());
    (change(&mut body, raise) || change(&mut body, lengthen)).then(|| body.to_string())
}
