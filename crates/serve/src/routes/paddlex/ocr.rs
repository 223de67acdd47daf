//! `POST /ocr`

use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use umiak_pipelines::{OcrPage, OcrSettings, SideLimit};

use super::envelope::{Envelope, encoded};
use crate::failure::Outcome;
use crate::job::Job;
use crate::pages;
use crate::routes::reply::{Json, ocr_of, to_json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    use_doc_orientation_classify: Option<bool>,
    use_doc_unwarping: Option<bool>,
    use_textline_orientation: Option<bool>,
    text_det_limit_side_len: Option<usize>,
    text_det_limit_type: Option<SideLimit>,
    text_det_thresh: Option<f64>,
    text_det_box_thresh: Option<f64>,
    text_det_unclip_ratio: Option<f64>,
    text_rec_score_thresh: Option<f64>,
    return_word_box: Option<bool>,
}

impl Fields {
    fn settings(self) -> Outcome<OcrSettings> {
        let mut settings = OcrSettings::default();
        settings.page_orientation = self.use_doc_orientation_classify;
        settings.unwarping = self.use_doc_unwarping;
        settings.line_orientation = self.use_textline_orientation;
        settings.limit_side_len = self.text_det_limit_side_len.unwrap_or(settings.limit_side_len);
        settings.limit_type = self.text_det_limit_type.unwrap_or(settings.limit_type);
        settings.thresh = self.text_det_thresh.unwrap_or(settings.thresh);
        settings.box_thresh = self.text_det_box_thresh.unwrap_or(settings.box_thresh);
        settings.unclip_ratio = self.text_det_unclip_ratio.unwrap_or(settings.unclip_ratio);
        settings.rec_score_thresh = self.text_rec_score_thresh.unwrap_or(settings.rec_score_thresh);
        settings.word_boxes = self.return_word_box.unwrap_or(settings.word_boxes);
        settings.validate()?;
        Ok(settings)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageResult<'a> {
    pruned_result: &'a OcrPage,
    #[serde(skip_serializing_if = "Option::is_none")]
    ocr_image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    doc_preprocessing_image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_image: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Results {
    ocr_results: Vec<Json>,
    data_info: Value,
}

pub async fn read(job: Job) -> Outcome<Response> {
    let ocr = ocr_of(&job)?;
    let (envelope, settings) = Envelope::open(&job, Fields::settings).await?;
    let visualize = envelope.visualize;
    let results = pages::answer_each(&job, &envelope.documents, move |image| {
        let page = ocr.read(image, &settings)?;
        to_json(&PageResult {
            pruned_result: &page,
            ocr_image: visualize.then(|| encoded(&page.draw(image))).transpose()?,
            doc_preprocessing_image: page
                .preprocessed
                .as_ref()
                .filter(|_| visualize)
                .map(encoded)
                .transpose()?,
            input_image: visualize.then(|| encoded(image)).transpose()?,
        })
    });
    Ok(envelope.reply(Results { ocr_results: results.await?, data_info: envelope.data_info() }))
}
