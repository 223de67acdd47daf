//! Routes whose body is the file itself, and whose settings are in the query.

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde::Serialize;
use umiak_ir::Result;
use umiak_pipelines::{Image, OcrPage, OcrSettings, PredictSettings, Prediction};

use super::reply::{Json, json_reply, ocr_of, to_json};
use crate::app::App;
use crate::failure::{Failure, Outcome};
use crate::job::Job;
use crate::pages;

pub fn routes() -> Router<Arc<App>> {
    // `curl --upload-file` uses PUT.
    Router::new().route("/read", post(read).put(read)).route("/predict/{model}", post(predict).put(predict))
}

#[derive(Serialize)]
struct Reply {
    pages: Vec<Json>,
}

#[derive(Serialize)]
struct Page<T> {
    width: usize,
    height: usize,
    #[serde(flatten)]
    answer: T,
}

async fn read(settings: Result<Query<OcrSettings>, QueryRejection>, job: Job) -> Outcome<Response> {
    let (ocr, Query(settings)) =
        (ocr_of(&job)?, settings.map_err(|cause| Failure::invalid(cause.body_text()))?);
    settings.validate()?;
    answer(&job, move |image| ocr.read(image, &settings), OcrPage::text).await
}

async fn predict(
    name: Result<Path<String>, PathRejection>,
    settings: Result<Query<PredictSettings>, QueryRejection>,
    job: Job,
) -> Outcome<Response> {
    let Query(settings) = settings.map_err(|cause| Failure::invalid(cause.body_text()))?;
    settings.validate()?;
    let model =
        name.ok().and_then(|Path(name)| job.loaded.services.models.iter().find(|model| model.name == name));
    let predictor = model.and_then(|model| model.predictor.clone());
    let predictor = predictor.ok_or_else(|| Failure::not_found("no model of that name takes images"))?;
    answer(&job, move |image| predictor.predict(image, &settings), Prediction::to_string).await
}

/// JSON, or the pages' text with a form feed between them if the client accepts only that.
async fn answer<T: Serialize + 'static>(
    job: &Job,
    compute: impl Fn(&Image) -> Result<T> + Send + Sync + 'static,
    to_text: fn(&T) -> String,
) -> Outcome<Response> {
    let starts_with = |name, start: &str| {
        job.headers.get(name).is_some_and(|value| value.as_bytes().starts_with(start.as_bytes()))
    };
    if starts_with(header::CONTENT_TYPE, "multipart/") {
        let message = "send the file itself, as `curl --data-binary @FILE` does, and not a form";
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let (body, limits) = (job.body.clone(), job.app.settings.file_limits());
    let opening = job.place.prepare(move || Ok(umiak_pipelines::Document::from_bytes(body, &limits)?));
    let documents = [Arc::new(opening.await.map_err(|failure| failure.about("the file"))?)];

    if starts_with(header::ACCEPT, "text/plain") {
        let texts = pages::answer_each(job, &documents, move |image| Ok(to_text(&compute(image)?))).await?;
        return Ok(texts.join("\x0c").into_response());
    }
    let pages = pages::answer_each(job, &documents, move |image| {
        to_json(&Page { width: image.width(), height: image.height(), answer: compute(image)? })
    });
    Ok(json_reply(StatusCode::OK, &Reply { pages: pages.await? }))
}
