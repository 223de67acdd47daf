//! Reading a request's body within the limits, and accepting the request.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::app::{App, Loaded};
use crate::failure::{Failure, Outcome};
use crate::queue::Place;
use crate::settings::PATIENCE;

/// A request that has arrived whole and has a place in the queue.
pub struct Job {
    pub app: Arc<App>,
    pub loaded: Arc<Loaded>,
    pub place: Place,
    pub headers: HeaderMap,
    pub body: Bytes,
    _body_bytes: Option<OwnedSemaphorePermit>,
}

impl FromRequest<Arc<App>> for Job {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Outcome<Self> {
        let (head, body) = request.into_parts();
        let loaded = app.ready()?.clone();
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must not be compressed"));
        }
        // The place is taken only now, so that a slow upload keeps nobody out of the queue.
        let (body, body_bytes) = read(app, body).await?;
        let place = loaded.queue.enter()?;
        Ok(Self { app: app.clone(), loaded, place, headers: head.headers, body, _body_bytes: body_bytes })
    }
}

/// Memory is counted as the bytes arrive, so announcing a large body takes none.
async fn read(app: &App, body: Body) -> Outcome<(Bytes, Option<OwnedSemaphorePermit>)> {
    let most = app.settings.max_body;
    let too_large = || {
        Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the limit of {most} bytes"),
        )
    };
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let stalled = |_| {
        let message = format!("no more of the body came for {} seconds", PATIENCE.as_secs());
        Failure::new(StatusCode::REQUEST_TIMEOUT, message)
    };
    let (mut chunks, mut whole, mut held) =
        (body.into_data_stream(), BytesMut::new(), None::<OwnedSemaphorePermit>);
    while let Some(chunk) = timeout(PATIENCE, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(|_| Failure::new(StatusCode::BAD_REQUEST, "the body ended early"))?;
        if whole.len() + chunk.len() > most {
            return Err(too_large());
        }
        let more = app.body_bytes.clone().try_acquire_many_owned(chunk.len() as u32);
        let more =
            more.map_err(|_| Failure::unavailable("the server holds too many large requests; try again"))?;
        match &mut held {
            Some(held) => held.merge(more),
            None => held = Some(more),
        }
        whole.extend_from_slice(&chunk);
    }
    Ok((whole.freeze(), held))
}

/// Parses a body, and names the field that is wrong.
pub fn parse_json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Outcome<T> {
    // Windows tools start UTF-8 with a byte order mark.
    let mut parser = serde_json::Deserializer::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body));
    let refuse = |cause: &dyn std::fmt::Display| {
        let cause: String = cause.to_string().chars().take(300).collect();
        Failure::invalid(format!("the body is not the JSON that this route takes: {cause}"))
    };
    let parsed = serde_path_to_error::deserialize(&mut parser).map_err(|cause| refuse(&cause))?;
    parser.end().map_err(|cause| refuse(&cause))?;
    Ok(parsed)
}
