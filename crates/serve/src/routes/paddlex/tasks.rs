//! The routes of the tasks that one model does.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use umiak_pipelines::{PredictSettings, Prediction, Predictor, Task};

use super::envelope::{Envelope, encoded};
use crate::failure::{Failure, Outcome};
use crate::job::Job;
use crate::pages;
use crate::routes::reply::{Json, to_json};

/// For a class that a request's thresholds leave out.
const DEFAULT_THRESHOLD: f64 = 0.5;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a number, or a number for each class")]
enum Threshold {
    All(f64),
    ByPosition(Vec<f64>),
    /// By a class's number, or `default`.
    ByKey(BTreeMap<String, f64>),
}

impl Threshold {
    fn of(&self, class: usize) -> f64 {
        let own = match self {
            Self::All(threshold) => Some(threshold),
            Self::ByPosition(thresholds) => thresholds.get(class),
            Self::ByKey(thresholds) => thresholds.get(&class.to_string()).or(thresholds.get("default")),
        };
        own.copied().unwrap_or(DEFAULT_THRESHOLD)
    }

    fn least(&self) -> f64 {
        match self {
            Self::All(threshold) => *threshold,
            Self::ByPosition(thresholds) => thresholds.iter().copied().fold(DEFAULT_THRESHOLD, f64::min),
            Self::ByKey(thresholds) => thresholds.values().copied().fold(DEFAULT_THRESHOLD, f64::min),
        }
    }
}

/// The fields of all these routes.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    topk: Option<usize>,
    threshold: Option<Threshold>,
    target_size: Option<Value>,
    use_layout_detection: Option<bool>,
    use_doc_orientation_classify: Option<bool>,
    use_doc_unwarping: Option<bool>,
}

impl Fields {
    fn settings(self) -> Outcome<(PredictSettings, Option<Threshold>)> {
        let lacking = [
            ("targetSize", self.target_size.is_some()),
            ("useLayoutDetection", self.use_layout_detection == Some(true)),
            ("useDocOrientationClassify", self.use_doc_orientation_classify == Some(true)),
            ("useDocUnwarping", self.use_doc_unwarping == Some(true)),
        ];
        if let Some((field, _)) = lacking.into_iter().find(|&(_, is_asked)| is_asked) {
            return Err(Failure::invalid(format!("{field} is not supported on this route; leave it out")));
        }
        let mut settings = PredictSettings::default();
        (settings.top_k, settings.threshold) = (self.topk, self.threshold.as_ref().map(Threshold::least));
        settings.validate()?;
        Ok((settings, self.threshold))
    }
}

/// What a route makes its reply of, for one page.
struct Answer {
    prediction: Prediction,
    /// The page with the prediction drawn on it, and the page alone.
    pictures: Option<[String; 2]>,
}

/// The first model that was named for the task.
fn predictor_for(job: &Job, task: Task) -> Outcome<Arc<Predictor>> {
    let mut predictors = job.loaded.services.models.iter().filter_map(|model| model.predictor.as_ref());
    let predictor = predictors.find(|predictor| predictor.task() == task).cloned();
    predictor.ok_or_else(|| Failure::not_found(format!("this server has no {task} model")))
}

async fn answer_pages(
    job: &Job,
    task: Task,
    describe: fn(Answer) -> Outcome<Json>,
) -> Outcome<(Envelope, Vec<Json>)> {
    let predictor = predictor_for(job, task)?;
    let (envelope, (settings, threshold)) = Envelope::open(job, Fields::settings).await?;
    let page_count = envelope.documents[0].page_count();
    if page_count > 1 && !matches!(task, Task::Table | Task::Formula) {
        return Err(Failure::invalid(format!(
            "the file has {page_count} pages, and this route takes one image"
        )));
    }
    let visualize = envelope.visualize;
    let results = pages::answer_each(job, &envelope.documents, move |image| {
        let mut prediction = predictor.predict(image, &settings)?;
        match (&mut prediction, &threshold) {
            (_, None | Some(Threshold::All(_))) => {}
            (Prediction::Boxes(boxes), Some(each)) => {
                boxes.retain(|found| f64::from(found.score) > each.of(found.class))
            }
            (Prediction::Classes(classes), Some(each)) => {
                classes.retain(|class| f64::from(class.score) > each.of(class.id))
            }
            _ => {}
        }
        let pictures =
            if visualize { Some([encoded(&prediction.draw(image))?, encoded(image)?]) } else { None };
        describe(Answer { prediction, pictures })
    });
    let results = results.await?;
    Ok((envelope, results))
}

async fn answer_image(job: &Job, task: Task, describe: fn(Answer) -> Outcome<Json>) -> Outcome<Response> {
    let (envelope, results) = answer_pages(job, task, describe).await?;
    Ok(envelope.reply(&results[0]))
}

async fn answer_document(
    job: &Job,
    task: Task,
    field: &str,
    describe: fn(Answer) -> Outcome<Json>,
) -> Outcome<Response> {
    let (envelope, results) = answer_pages(job, task, describe).await?;
    Ok(envelope
        .reply(BTreeMap::from([(field, to_json(&results)?), ("dataInfo", to_json(&envelope.data_info())?)])))
}

fn of_another_task() -> Failure {
    Failure::internal("the model gave the answer of another task")
}

/// A task's own fields, and the drawing if there is one.
fn with_drawing(fields: impl Serialize, pictures: Option<[String; 2]>) -> Outcome<Json> {
    #[derive(Serialize)]
    struct Drawn<T> {
        #[serde(flatten)]
        fields: T,
        #[serde(skip_serializing_if = "Option::is_none")]
        image: Option<String>,
    }
    to_json(&Drawn { fields, image: pictures.map(|[drawing, _]| drawing) })
}

/// A page of the routes that take documents. The whole page counts as one table or formula.
fn page_result(list: &str, entry: Value, drawing_name: &str, pictures: Option<[String; 2]>) -> Outcome<Json> {
    let settings = json!({"use_doc_preprocessor": false, "use_layout_detection": false});
    let mut result = json!({"prunedResult": {"model_settings": settings, list: [entry]}});
    if let Some([drawing, input]) = pictures {
        result["outputImages"] = json!({drawing_name: drawing});
        result["inputImage"] = input.into();
    }
    to_json(&result)
}

pub async fn classify(job: Job) -> Outcome<Response> {
    answer_image(&job, Task::Classification, |Answer { prediction, pictures }| {
        let Prediction::Classes(classes) = prediction else { return Err(of_another_task()) };
        let categories =
            classes.iter().map(|class| json!({"id": class.id, "name": class.label, "score": class.score}));
        with_drawing(json!({"categories": Vec::from_iter(categories)}), pictures)
    })
    .await
}

pub async fn detect(job: Job) -> Outcome<Response> {
    answer_image(&job, Task::Detection, |Answer { prediction, pictures }| {
        let Prediction::Boxes(boxes) = prediction else { return Err(of_another_task()) };
        if boxes.iter().any(|found| found.coordinate.len() != 4) {
            return Err(Failure::invalid("the model's boxes are rotated; ask /predict/MODEL for them"));
        }
        let objects = boxes.iter().map(|found| {
            json!({"bbox": found.coordinate, "categoryId": found.class, "categoryName": found.label, "score": found.score})
        });
        with_drawing(json!({"detectedObjects": Vec::from_iter(objects)}), pictures)
    })
    .await
}

pub async fn segment(job: Job) -> Outcome<Response> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Segments {
        label_map: Vec<i32>,
        size: [usize; 2],
    }
    answer_image(&job, Task::Segmentation, |Answer { prediction, pictures }| {
        let Prediction::Segments(labels) = prediction else { return Err(of_another_task()) };
        with_drawing(Segments { size: [labels.height, labels.width], label_map: labels.classes }, pictures)
    })
    .await
}

pub async fn read_tables(job: Job) -> Outcome<Response> {
    answer_document(&job, Task::Table, "tableRecResults", |Answer { prediction, pictures }| {
        let Prediction::Table(table) = prediction else { return Err(of_another_task()) };
        let bounds = |cell: &Vec<i32>| {
            let along = |first: usize| cell.iter().skip(first).step_by(2).copied();
            [along(0).min(), along(1).min(), along(0).max(), along(1).max()]
        };
        let entry = json!({"cell_box_list": Vec::from_iter(table.cells.iter().map(bounds)), "pred_html": table.html()});
        page_result("table_res_list", entry, "table_cell_img", pictures)
    })
    .await
}

pub async fn read_formulas(job: Job) -> Outcome<Response> {
    answer_document(&job, Task::Formula, "formulaRecResults", |Answer { prediction, pictures }| {
        let Prediction::Formula(formula) = prediction else { return Err(of_another_task()) };
        page_result(
            "formula_res_list",
            json!({"rec_formula": formula, "formula_region_id": 1}),
            "formula_res_img",
            pictures,
        )
    })
    .await
}
