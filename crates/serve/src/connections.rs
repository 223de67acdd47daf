//! Accepting connections, and closing them without losing a reply.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use crate::app::App;
use crate::settings::PATIENCE;

/// Further clients wait in the system's backlog.
const MAX_CONNECTIONS: u32 = 8192;
/// How long a closing connection waits for more of a body that it has refused.
const LINGER: Duration = Duration::from_secs(1);

/// Serves until the server is stopping, and then until each request that has begun has its reply.
pub async fn serve(listener: TcpListener, router: Router, app: Arc<App>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    loop {
        let next = async { (slots.clone().acquire_owned().await, listener.accept().await) };
        match select(pin!(next), pin!(app.until_stopping())).await {
            Either::Left(((slot, Ok((stream, _))), _)) => {
                let (router, app) = (router.clone(), app.clone());
                tokio::spawn(async move {
                    converse(stream, router, &app).await;
                    drop(slot);
                });
            }
            Either::Left(((_, Err(cause)), _)) => {
                // Usually the process is out of file handles, until some connection ends.
                log::warn!("cannot accept a connection: {cause}");
                sleep(Duration::from_millis(200)).await;
            }
            Either::Right(_) => break,
        }
    }
    drop(listener);
    // A client that takes its reply a byte at a time must not keep the process alive.
    let _ = timeout(app.settings.timeout.saturating_add(PATIENCE), slots.acquire_many(MAX_CONNECTIONS)).await;
}

async fn converse(mut stream: TcpStream, router: Router, app: &App) {
    // Without it a reply only comes later.
    let _ = stream.set_nodelay(true);
    {
        let mut writer = TimeoutWriter::new(&mut stream);
        writer.set_timeout(Some(PATIENCE));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        let mut connection =
            pin!(builder.serve_connection(TokioIo::new(Box::pin(writer)), TowerToHyperService::new(router)));
        // A connection's errors are its client's: it left, stalled or does not speak HTTP.
        if let Either::Right(_) = select(connection.as_mut(), pin!(app.until_stopping())).await {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
    let _ = timeout(PATIENCE, linger(stream)).await;
}

/// Most clients send all of a body before they read. Closing with some of it unread would reset the
/// connection, and they would see that in place of the refusal.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let mut discarded = vec![0; 1 << 16];
    while let Ok(Ok(1..)) = timeout(LINGER, stream.read(&mut discarded)).await {}
}
