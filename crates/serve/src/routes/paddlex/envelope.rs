//! What all of PaddleX's requests and replies have.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use umiak_pipelines::{Document, Image};

use crate::failure::{Failure, Outcome};
use crate::job::{Job, parse_json};
use crate::routes::reply::json_reply;
use crate::sources;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Common {
    /// The routes for documents call it `file`, and the others `image`.
    #[serde(alias = "image")]
    file: String,
    /// The contents show the type, so this is only checked.
    file_type: Option<u8>,
    visualize: Option<bool>,
    log_id: Option<String>,
}

/// A request whose file has passed the limits.
pub struct Envelope {
    pub documents: [Arc<Document>; 1],
    pub visualize: bool,
    log_id: String,
}

impl Envelope {
    /// Also gives the settings that `settle` makes of the route's own fields.
    pub async fn open<Fields: DeserializeOwned, Settings: Send + 'static>(
        job: &Job,
        settle: impl FnOnce(Fields) -> Outcome<Settings> + Send + 'static,
    ) -> Outcome<(Self, Settings)> {
        let (app, body) = (job.app.clone(), job.body.clone());
        let opening = job.place.prepare(move || {
            let (common, settings) = (parse_json::<Common>(&body)?, settle(parse_json(&body)?)?);
            if common.file_type.is_some_and(|kind| kind > 1) {
                return Err(Failure::invalid("fileType must be 0 for a PDF, or 1 for an image"));
            }
            let document =
                sources::open(&common.file, &app.settings).map_err(|failure| failure.about("the file"))?;
            let envelope = Self {
                documents: [Arc::new(document)],
                visualize: common.visualize.unwrap_or(app.settings.visualize),
                log_id: common.log_id.filter(|id| !id.is_empty()).unwrap_or_else(new_log_id),
            };
            Ok((envelope, settings))
        });
        opening.await
    }

    /// The file's type and the size of each page.
    pub fn data_info(&self) -> Value {
        let document = &self.documents[0];
        let count = document.page_count();
        if !document.is_pdf() && count == 1 {
            let (width, height) = document.page_size(0);
            return json!({"width": width, "height": height, "type": "image"});
        }
        let sizes = (0..count).map(|page| document.page_size(page));
        let pages: Vec<_> = sizes.map(|(width, height)| json!({"width": width, "height": height})).collect();
        json!({"numPages": count, "pages": pages, "type": if document.is_pdf() { "pdf" } else { "tiff" }})
    }

    pub fn reply(&self, result: impl Serialize) -> Response {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Success<'a, T> {
            log_id: &'a str,
            result: T,
            error_code: u16,
            error_msg: &'a str,
        }
        json_reply(
            StatusCode::OK,
            &Success { log_id: &self.log_id, result, error_code: 0, error_msg: "Success" },
        )
    }
}

pub fn explain(failure: &Failure) -> Response {
    let body =
        json!({"logId": new_log_id(), "errorCode": failure.status.as_u16(), "errorMsg": failure.message});
    json_reply(failure.status, &body)
}

/// In the form of a random UUID.
pub fn new_log_id() -> String {
    let digits = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-a{}-{}", &digits[..8], &digits[8..12], &digits[13..16], &digits[17..20], &digits[20..])
}

/// A picture in a reply.
pub fn encoded(image: &Image) -> Outcome<String> {
    Ok(STANDARD.encode(image.to_jpeg()?))
}
