//! The routes, in a module for each protocol.

mod files;
mod hub;
mod kserve;
mod paddlex;
mod reply;
mod status;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;

use crate::app::App;
use crate::failure::Failure;

pub fn all() -> Router<Arc<App>> {
    let protocols = [files::routes(), hub::routes(), kserve::routes(), paddlex::routes(), status::routes()];
    protocols
        .into_iter()
        .fold(Router::new(), Router::merge)
        .fallback(async || Failure::not_found("there is no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method; see /openapi.json")
        })
}

/// Whether a route needs no token. These say nothing about the models or anybody's documents.
pub fn is_public(route: &str) -> bool {
    status::PUBLIC.contains(&route)
}

/// A failure, as the clients of the protocol at `path` expect it.
pub fn explain(path: &str, failure: &Failure) -> Response {
    match path {
        hub::PATH => hub::explain(failure),
        _ if path == "/v2" || path.starts_with("/v2/") => kserve::explain(failure),
        _ => paddlex::explain(failure),
    }
}
