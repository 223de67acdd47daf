//! What every request passes: the token, the time limit, the form of errors, the log and the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use tokio::time::timeout;

use crate::app::App;
use crate::failure::Failure;
use crate::routes;

/// What nginx records when a client leaves before its reply.
const CLIENT_LEFT: u16 = 499;

pub async fn pass(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let path = request.uri().path().to_owned();
    let mut record = Record {
        app: &app,
        method: request.method().clone(),
        route,
        start: Instant::now(),
        status: CLIENT_LEFT,
    };

    let mut response = if routes::is_public(&record.route) || has_token(&app, request.headers()) {
        timeout(app.settings.timeout, next.run(request)).await.unwrap_or_else(|_| {
            let message = format!("the request took longer than the limit of {:?}", app.settings.timeout);
            Failure::new(StatusCode::GATEWAY_TIMEOUT, message).into_response()
        })
    } else {
        Failure::new(StatusCode::UNAUTHORIZED, "the header `Authorization: Bearer TOKEN` is missing or wrong")
            .into_response()
    };
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        // Other messages may quote the request.
        if failure.status == StatusCode::INTERNAL_SERVER_ERROR {
            log::error!("{} {}: {}", record.method, record.route, failure.message);
        }
        response = routes::explain(&path, &failure);
    }

    record.status = response.status().as_u16();
    let advice = match response.status() {
        StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        _ => None,
    };
    for (name, value) in advice.into_iter().chain([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn has_token(app: &App, headers: &HeaderMap) -> bool {
    let Some(token) = &app.settings.token else { return true };
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && bool::from(given.trim().as_bytes().ct_eq(token.as_bytes()))
    })
}

/// Records a request when it ends, which is also when its client leaves.
struct Record<'a> {
    app: &'a App,
    method: Method,
    /// The pattern, which holds nothing of the request.
    route: String,
    start: Instant,
    status: u16,
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let duration = self.start.elapsed();
        self.app.metrics.record(&self.route, self.status, duration);
        log::info!("{} {} {} {} ms", self.method, self.route, self.status, duration.as_millis());
    }
}
