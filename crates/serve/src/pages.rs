//! Working through the pages of a request.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use umiak_ir::interrupt;
use umiak_pipelines::{Document, Image};

use crate::failure::{Failure, Outcome};
use crate::job::Job;

/// A request has this many pages waiting or running at most, so that others get turns during a long file.
const MAX_PAGES_AT_ONCE: usize = 8;

/// Decodes each page on a worker and gives it to `answer`. The results are in the order of the pages.
pub async fn answer_each<T: Send + 'static>(
    job: &Job,
    documents: &[Arc<Document>],
    answer: impl Fn(&Image) -> Outcome<T> + Send + Sync + 'static,
) -> Outcome<Vec<T>> {
    let answer = Arc::new(answer);
    let of_document = |document: &Arc<Document>| {
        Vec::from_iter((0..document.page_count()).map(|index| (document.clone(), index)))
    };
    let pages: Vec<_> = documents.iter().flat_map(of_document).collect();
    let page_count = pages.len();
    let answers = stream::iter(pages.into_iter().enumerate()).map(move |(position, (document, index))| {
        let answer = answer.clone();
        async move {
            let answered = job.place.compute(move || {
                interrupt::check()?;
                answer(&document.decode(index)?)
            });
            let place = if page_count > 1 { format!("page {}", position + 1) } else { "the image".into() };
            let answered = answered.await.map_err(|failure: Failure| failure.about(place))?;
            job.app.metrics.pages.inc();
            Ok(answered)
        }
    });
    answers.buffered(job.loaded.queue.worker_count().min(MAX_PAGES_AT_ONCE)).try_collect().await
}
