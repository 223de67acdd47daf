use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use serde_json::json;
use umiak_ir::{ErrorKind, interrupt};
use umiak_pipelines::{Ocr, OcrModels, OcrSettings};

use crate::toys::{BLOCK, DETECTOR, RECOGNIZER, Toys, page, plain};

fn models(toys: &Toys) -> OcrModels {
    OcrModels::new(toys.model("detector", DETECTOR), toys.model("recognizer", RECOGNIZER))
}

fn open(gpus: usize) -> Ocr {
    let toys = Toys::new(gpus);
    Ocr::open(&toys, &models(&toys)).unwrap()
}

#[test]
fn lines_come_in_reading_order_with_paddlexs_fields() {
    let image = page(320, 128, &[(200, 20, "gb"), (30, 24, "b红g"), (30, 80, "红b")]);
    let read = open(0).read(&image, &OcrSettings::default()).unwrap();
    assert_eq!(read.text(), "b红g\ngb\n红b\n");
    let fields = serde_json::to_value(&read).unwrap();
    // What OpenCV and Clipper make of the ink's corners, (30, 24) to (77, 39).
    assert_eq!(fields["rec_polys"][0], json!([[21, 14], [85, 14], [85, 47], [21, 47]]));
    assert_eq!(fields["rec_boxes"][0], json!([21, 14, 85, 47]));
    assert_eq!(fields["textline_orientation_angles"], json!([-1, -1, -1]));
    let score = read.lines[0].score;
    assert!((score - 1.0 / (1.0 + (-4f32).exp())).abs() < 0.05, "{score}");
}

#[test]
fn a_line_below_the_least_score_keeps_only_its_box() {
    let mut settings = OcrSettings::default();
    settings.rec_score_thresh = 0.999;
    let fields =
        serde_json::to_value(open(0).read(&page(128, 64, &[(30, 24, "bg")]), &settings).unwrap()).unwrap();
    assert_eq!((fields["dt_polys"].as_array().unwrap().len(), &fields["rec_texts"]), (1, &json!([])));
}

#[test]
fn words_lie_where_their_characters_are() {
    let mut settings = OcrSettings::default();
    settings.word_boxes = true;
    let read = open(0).read(&page(192, 64, &[(30, 24, "bgbg红b")]), &settings).unwrap();
    let words = &read.lines[0].words;
    assert_eq!(Vec::from_iter(words.iter().map(|word| word.text.as_str())), ["bgbg", "红", "b"]);
    for (word, first_block) in words.iter().zip([0, 4, 5]) {
        let start = (30 + first_block * BLOCK) as i32;
        assert!((word.bounds[0] - start).abs() <= BLOCK as i32 / 2, "{word:?}");
    }
}

#[test]
fn a_page_gets_the_same_answer_alone_and_in_shared_batches_on_two_gpus() {
    let ocr = open(2);
    let texts = ["bg", "g红b", "红bg红bg红bg红bg红bg红b", "gb红"];
    let pages = texts.map(|text| page(320, 96, &[(30, 16, text), (30, 60, "bg红")]));
    let read = |page| ocr.read(page, &OcrSettings::default()).unwrap().lines;
    let alone = pages.each_ref().map(read);
    let together = thread::scope(|scope| {
        pages.each_ref().map(|page| scope.spawn(move || read(page))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(alone, together);
    assert_eq!(alone.map(|lines| lines[0].text.clone()), texts);
}

#[test]
fn blank_black_and_tiny_pages_are_no_errors() {
    let ocr = open(0);
    for (width, height) in [(1, 1), (3, 40), (700, 1), (64, 64)] {
        assert_eq!(ocr.read(&plain(width, height, [255; 3]), &OcrSettings::default()).unwrap().text(), "");
        assert_eq!(ocr.read(&plain(width, height, [0; 3]), &OcrSettings::default()).unwrap().text(), "");
    }
}

#[test]
fn wrong_settings_and_interruptions_leave_the_pipeline_usable() {
    let (ocr, image) = (open(0), page(128, 64, &[(30, 24, "bg")]));
    let mut settings = OcrSettings::default();
    settings.unwarping = Some(true);
    assert!(ocr.read(&image, &settings).unwrap_err().to_string().contains("no model for it"));
    settings.thresh = f64::NAN;
    assert!(ocr.read(&image, &settings).unwrap_err().to_string().starts_with("thresh is NaN"));
    let stopped =
        interrupt::watching(Arc::new(AtomicBool::new(true)), || ocr.read(&image, &OcrSettings::default()));
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(ocr.read(&image, &OcrSettings::default()).unwrap().text(), "bg\n");
}

#[test]
fn swapped_models_are_refused_by_name() {
    let toys = Toys::new(0);
    let OcrModels { detector, recognizer, .. } = models(&toys);
    let refusal = Ocr::open(&toys, &OcrModels::new(recognizer, detector)).unwrap_err().to_string();
    assert!(refusal.contains("recognizer: inference.yml: it ends in `CTCLabelDecode`"), "{refusal}");
}

#[test]
fn unwarping_gives_the_page_that_the_boxes_refer_to() {
    let toys = Toys::new(0);
    let mut models = models(&toys);
    models.unwarping = Some(toys.model("identity", ""));
    let image = page(128, 64, &[(30, 24, "b红")]);
    let read = Ocr::open(&toys, &models).unwrap().read(&image, &OcrSettings::default()).unwrap();
    assert_eq!((read.text().as_str(), read.preprocessed.as_ref()), ("b红\n", Some(&image)));
    assert_eq!(serde_json::to_value(&read).unwrap()["doc_preprocessor_res"]["angle"], -1);
}
