//! PaddleHub's OCR service, which PaddleOCR 2's clients call.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use serde::{Deserialize, Serialize};
use serde_json::json;
use umiak_pipelines::OcrSettings;

use super::reply::{Json, json_reply, ocr_of, to_json};
use crate::app::App;
use crate::failure::{Failure, Outcome};
use crate::job::{Job, parse_json};
use crate::{pages, sources};

pub const PATH: &str = "/predict/ocr_system";
/// That service leaves out the lines below this score.
const DROP_SCORE: f64 = 0.5;

pub fn routes() -> Router<Arc<App>> {
    Router::new().route(PATH, post(read))
}

pub fn explain(failure: &Failure) -> Response {
    json_reply(failure.status, &json!({"msg": failure.message, "status": "101", "results": ""}))
}

#[derive(Deserialize)]
struct Request {
    images: Vec<String>,
}

#[derive(Serialize)]
struct Reply {
    msg: &'static str,
    status: &'static str,
    results: Vec<Json>,
}

#[derive(Serialize)]
struct Line<'a> {
    text: &'a str,
    confidence: f32,
    text_region: [[i32; 2]; 4],
}

async fn read(job: Job) -> Outcome<Response> {
    let (ocr, app, body) = (ocr_of(&job)?, job.app.clone(), job.body.clone());
    let opening = job.place.prepare(move || {
        let (Request { images }, most) = (parse_json(&body)?, app.settings.max_pages);
        if images.len() > most {
            return Err(Failure::invalid(format!(
                "there are {} images, and the limit is {most}",
                images.len()
            )));
        }
        let open = |(index, text): (usize, &String)| {
            let document =
                sources::open(text, &app.settings).and_then(|document| match document.page_count() {
                    1 => Ok(Arc::new(document)),
                    count => Err(Failure::invalid(format!("it has {count} pages; send it to /ocr"))),
                });
            document.map_err(|failure| failure.about(format!("images[{index}]")))
        };
        images.iter().enumerate().map(open).collect::<Outcome<Vec<_>>>()
    });
    let documents = opening.await?;

    let mut settings = OcrSettings::default();
    settings.rec_score_thresh = DROP_SCORE;
    let results = pages::answer_each(&job, &documents, move |image| {
        let page = ocr.read(image, &settings)?;
        let lines = page.lines.iter().map(|line| Line {
            text: &line.text,
            confidence: line.score,
            text_region: line.corners,
        });
        to_json(&Vec::from_iter(lines))
    });
    Ok(json_reply(StatusCode::OK, &Reply { msg: "", status: "000", results: results.await? }))
}
