//! PaddleX's serving protocol.

mod envelope;
mod ocr;
mod tasks;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;

pub use self::envelope::{explain, new_log_id};
use crate::app::App;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/ocr", post(ocr::read))
        .route("/image-classification", post(tasks::classify))
        .route("/multilabel-image-classification", post(tasks::classify))
        .route("/object-detection", post(tasks::detect))
        .route("/small-object-detection", post(tasks::detect))
        .route("/semantic-segmentation", post(tasks::segment))
        .route("/table-recognition", post(tasks::read_tables))
        .route("/formula-recognition", post(tasks::read_formulas))
}
