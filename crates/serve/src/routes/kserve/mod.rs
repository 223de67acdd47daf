//! KServe's version 2 protocol, with Triton's extension for binary tensors.

mod elements;
mod messages;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};

use self::messages::Inference;
use super::reply::json_reply;
use crate::app::App;
use crate::failure::{Failure, Outcome};
use crate::job::Job;
use crate::services::{Port, TensorModel};

/// The length of the JSON that binary tensors follow.
const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

pub fn routes() -> Router<Arc<App>> {
    let server =
        json!({"name": "umiak", "version": env!("CARGO_PKG_VERSION"), "extensions": ["binary_tensor_data"]});
    let mut router = Router::new().route("/v2", get(async move || json_reply(StatusCode::OK, &server)));
    for model in ["/v2/models/{model}", "/v2/models/{model}/versions/{version}"] {
        router = router
            .route(model, get(metadata))
            .route(&format!("{model}/ready"), get(ready))
            .route(&format!("{model}/infer"), post(infer));
    }
    router
}

pub fn explain(failure: &Failure) -> Response {
    let is_invalid = failure.status == StatusCode::UNPROCESSABLE_ENTITY;
    json_reply(
        if is_invalid { StatusCode::BAD_REQUEST } else { failure.status },
        &json!({"error": failure.message}),
    )
}

/// The model that the path names.
struct Named {
    name: String,
    model: Arc<dyn TensorModel>,
}

impl FromRequestParts<Arc<App>> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Outcome<Self> {
        let models = &app.ready()?.services.models;
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, app).await;
        let Path(path) = path.map_err(|cause| Failure::not_found(cause.body_text()))?;
        if path.get("version").is_some_and(|version| version != "1") {
            return Err(Failure::not_found("each model has only version 1"));
        }
        let served = models.iter().find(|model| Some(&model.name) == path.get("model")).ok_or_else(|| {
            let names: Vec<_> = models.iter().map(|model| model.name.as_str()).collect();
            Failure::not_found(format!("there is no such model; the models are: {}", names.join(", ")))
        })?;
        Ok(Self { name: served.name.clone(), model: served.tensors.clone() })
    }
}

async fn ready(Named { name, .. }: Named) -> Response {
    json_reply(StatusCode::OK, &json!({"name": name, "ready": true}))
}

async fn metadata(Named { name, model }: Named) -> Response {
    let describe = |port: Port| {
        let shape: Vec<_> =
            port.shape.iter().map(|extent| extent.map_or(-1, |extent| extent as i64)).collect();
        json!({"name": port.name, "datatype": port.dtype.kserve_name(), "shape": shape})
    };
    let [inputs, outputs] =
        [model.inputs(), model.outputs()].map(|ports| Value::from_iter(ports.into_iter().map(describe)));
    let body =
        json!({"name": name, "versions": ["1"], "platform": "umiak", "inputs": inputs, "outputs": outputs});
    json_reply(StatusCode::OK, &body)
}

async fn infer(Named { name, model }: Named, job: Job) -> Outcome<Response> {
    let json_length = job.headers.get(JSON_LENGTH).map(|length| {
        let length = length.to_str().ok().and_then(|length| length.parse().ok());
        length.ok_or_else(|| Failure::invalid("Inference-Header-Content-Length is not a number"))
    });
    let (json_length, body, outputs) = (json_length.transpose()?, job.body.clone(), model.outputs());
    let (inference, inputs) = job.place.prepare(move || Inference::parse(body, json_length, outputs)).await?;
    let (body, json_length) = job.place.compute(move || inference.reply(&name, &model.run(inputs)?)).await?;

    let kind = if json_length.is_some() { "application/octet-stream" } else { "application/json" };
    let mut response = ([(header::CONTENT_TYPE, kind)], body).into_response();
    response.headers_mut().extend(json_length.map(|length| (JSON_LENGTH, HeaderValue::from(length))));
    Ok(response)
}
