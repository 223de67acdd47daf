//! Health, metrics, the description of the routes, and the page.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde_json::json;

use super::paddlex::new_log_id;
use super::reply::json_reply;
use crate::app::App;
use crate::failure::Outcome;

pub const PUBLIC: [&str; 7] =
    ["/", "/page.css", "/page.js", "/openapi.json", "/health", "/v2/health/live", "/v2/health/ready"];

/// The page loads nothing from elsewhere, and no text in a reply can become a script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/", built_in("text/html; charset=utf-8", include_str!("../page/index.html")))
        .route("/page.css", built_in("text/css; charset=utf-8", include_str!("../page/page.css")))
        .route("/page.js", built_in("text/javascript; charset=utf-8", include_str!("../page/page.js")))
        .route("/openapi.json", built_in("application/json", include_str!("../openapi.json")))
        .route("/health", get(health))
        .route("/v2/health/live", get(async || json_reply(StatusCode::OK, &json!({"live": true}))))
        .route("/v2/health/ready", get(ready))
        .route("/metrics", get(metrics))
}

fn built_in(kind: &'static str, text: &'static str) -> MethodRouter<Arc<App>> {
    get(async move || ([(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, POLICY)], text))
}

async fn health(State(app): State<Arc<App>>) -> Outcome<Response> {
    app.ready()?;
    Ok(json_reply(StatusCode::OK, &json!({"logId": new_log_id(), "errorCode": 0, "errorMsg": "Healthy"})))
}

async fn ready(State(app): State<Arc<App>>) -> Outcome<Response> {
    app.ready()?;
    Ok(json_reply(StatusCode::OK, &json!({"ready": true})))
}

async fn metrics(State(app): State<Arc<App>>) -> Response {
    app.metrics.ready.set(app.ready().is_ok().into());
    if let Some(loaded) = app.loaded.get() {
        app.metrics.accepted.set(loaded.queue.accepted() as i64);
        app.metrics.busy_workers.set(loaded.queue.busy_workers() as i64);
    }
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, kind)], app.metrics.text()).into_response()
}
