//! What the protocols' replies have in common.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use umiak_pipelines::Ocr;

use crate::failure::{Failure, Outcome};
use crate::job::Job;

/// JSON that a worker has written already, so that the network's threads only copy it.
pub type Json = Box<RawValue>;

pub fn to_json(value: &impl Serialize) -> Outcome<Json> {
    serde_json::value::to_raw_value(value).map_err(|cause| Failure::internal(cause.to_string()))
}

pub fn json_reply(status: StatusCode, value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => (status, [(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(cause) => Failure::internal(cause.to_string()).into_response(),
    }
}

pub fn ocr_of(job: &Job) -> Outcome<Arc<Ocr>> {
    let ocr = job.loaded.services.ocr.clone();
    ocr.ok_or_else(|| Failure::not_found("this server reads no text; start it with --det and --rec"))
}
