//! A server's life: listening, becoming ready, watching its hardware, and stopping.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::middleware::from_fn_with_state;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use umiak_ir::{Context, ErrorKind, Result, error, interrupt};

use crate::app::{App, Loaded};
use crate::queue::Queue;
use crate::services::{Probe, Services};
use crate::settings::{PATIENCE, Settings};
use crate::{connections, gate, routes};

/// They only move bytes. Parsing, decoding and the models run on other threads.
const NETWORK_THREADS: usize = 2;
/// Lets a burst of clients connect, so that those past the queue get a 503 and not a retransmission.
const BACKLOG: u32 = 4096;
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(50);

/// A server that listens, and answers that it is not ready until it has its [`Services`].
pub struct Server {
    runtime: Runtime,
    app: Arc<App>,
    address: SocketAddr,
    serving: JoinHandle<()>,
}

impl Server {
    /// From now on, SIGTERM stops the server instead of ending the process.
    pub fn listen(settings: Settings) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(NETWORK_THREADS)
            .thread_name("umiak-serve")
            .enable_all()
            .build()?;
        let place = format!("cannot listen on port {} of {}", settings.port, settings.host);
        let listener = runtime.block_on(bind(&settings)).context(|| place)?;
        let (address, app) = (listener.local_addr()?, Arc::new(App::new(settings)));
        #[cfg(unix)]
        {
            use tokio::signal::unix::{SignalKind, signal};
            let (mut terminate, app) =
                (runtime.block_on(async { signal(SignalKind::terminate()) })?, app.clone());
            runtime.spawn(async move {
                terminate.recv().await;
                app.stopping.send_replace(true);
            });
        }
        let router = routes::all().layer(from_fn_with_state(app.clone(), gate::pass)).with_state(app.clone());
        let serving = runtime.spawn(connections::serve(listener, router, app.clone()));
        Ok(Self { runtime, app, address, serving })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves what `load` gives until SIGTERM or an interrupt, and returns when each accepted request has its
    /// reply. `on_ready` is called once requests are taken.
    pub fn run(mut self, load: impl FnOnce() -> Result<Services>, on_ready: impl FnOnce()) -> Result<()> {
        let app = self.app.clone();
        let mut outcome = interrupt::asking(move || *app.stopping.borrow(), load).map(|services| {
            if let Some(probe) = services.probe.clone() {
                self.runtime.spawn(watch_hardware(self.app.clone(), probe));
            }
            let queue = Queue::new(services.workers, self.app.settings.max_queue);
            self.app.loaded.get_or_init(|| Arc::new(Loaded { services, queue }));
            on_ready();
        });
        if *self.app.stopping.borrow()
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted)
        {
            outcome = Ok(());
        }
        self.runtime.block_on(async {
            while timeout(INTERRUPT_INTERVAL, &mut self.serving).await.is_err() {
                if outcome.is_ok() {
                    outcome = interrupt::check();
                }
                if outcome.is_err() {
                    self.app.stopping.send_replace(true);
                }
            }
        });
        // What still runs has no client, and has been told to stop.
        self.runtime.shutdown_timeout(Duration::from_secs(5));
        outcome
    }
}

async fn bind(settings: &Settings) -> Result<TcpListener> {
    let host = settings.host.trim_matches(['[', ']']);
    // Clients of `localhost` try IPv4, and not all of them try IPv6.
    let address = tokio::net::lookup_host((host, settings.port)).await?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or_else(|| error!(Input, "it has no address"))?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows the same option would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?)
}

/// An idle server must also notice a lost GPU, before it is sent work.
async fn watch_hardware(app: Arc<App>, probe: Probe) {
    let note = |outcome: Result<()>| {
        let was_lost = app.has_lost_device.swap(outcome.is_err(), Ordering::Relaxed);
        if let (Err(cause), false) = (outcome, was_lost) {
            log::error!("no longer ready: {cause}");
        }
    };
    loop {
        let probe = probe.clone();
        let mut probing = tokio::task::spawn_blocking(move || probe());
        let outcome = match timeout(PATIENCE, &mut probing).await {
            Ok(outcome) => outcome,
            Err(_) => {
                note(Err(error!(Runtime, "the GPU has not answered for {} seconds", PATIENCE.as_secs())));
                probing.await
            }
        };
        note(outcome.unwrap_or_else(|_| Err(error!(Runtime, "testing the GPU ended unexpectedly"))));
        sleep(PROBE_INTERVAL).await;
    }
}
