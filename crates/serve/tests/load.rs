//! The queue, the limits and the server's life, with a model whose runs end when the test lets them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use umiak_ir::{DType, Result, Tensor, ensure, interrupt};
use umiak_serve::{Port, ServedModel, Server, Services, Settings, TensorModel};

const INFER: &str = "/v2/models/echo/infer";

/// Gives its input back. It fails on a 13, and waits while it `is_held`.
#[derive(Default)]
struct Echo {
    is_held: AtomicBool,
    started: AtomicUsize,
    interrupted: AtomicUsize,
    is_lost: AtomicBool,
}

impl TensorModel for Echo {
    fn inputs(&self) -> Vec<Port> {
        vec![Port { name: "x".into(), dtype: DType::I32, shape: vec![None] }]
    }

    fn outputs(&self) -> Vec<Port> {
        self.inputs()
    }

    fn run(&self, inputs: Vec<(String, Tensor)>) -> Result<Vec<Tensor>> {
        self.started.fetch_add(1, SeqCst);
        assert_ne!(inputs[0].1.to_i64s(), [13], "a planted fault");
        while self.is_held.load(SeqCst) {
            interrupt::check().inspect_err(|_| _ = self.interrupted.fetch_add(1, SeqCst))?;
            thread::sleep(Duration::from_millis(5));
        }
        Ok(vec![inputs[0].1.clone()])
    }
}

/// A server with one worker.
struct Running {
    address: SocketAddr,
    model: Arc<Echo>,
    stop: Arc<AtomicBool>,
    finish_loading: mpsc::Sender<()>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Running {
    fn loading(settings: Settings) -> Self {
        let server = Server::listen(Settings { port: 0, ..settings }).unwrap();
        let (address, model, stop) = (server.address(), Arc::<Echo>::default(), Arc::<AtomicBool>::default());
        let (finish_loading, loading) = mpsc::channel();
        let (tensors, hardware, flag) = (model.clone(), model.clone(), stop.clone());
        let probe = move || {
            ensure!(!hardware.is_lost.load(SeqCst), Runtime, "it fell off the bus");
            Ok(())
        };
        let load = move || {
            let _ = loading.recv();
            let models = vec![ServedModel { name: "echo".into(), tensors, predictor: None }];
            Ok(Services { ocr: None, models, workers: 1, probe: Some(Arc::new(probe)) })
        };
        let thread = Some(thread::spawn(move || interrupt::watching(flag, || server.run(load, || ()))));
        Self { address, model, stop, finish_loading, thread }
    }

    fn ready(settings: Settings) -> Self {
        let server = Self::loading(settings);
        server.finish_loading.send(()).unwrap();
        until(|| server.get("/health").0 == 200);
        server
    }

    /// `headers` are whole lines.
    fn send(&self, request: &str, headers: &str, body: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let head = format!("{request} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n");
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        stream
    }

    fn post(&self, path: &str, body: &[u8]) -> TcpStream {
        self.send(&format!("POST {path}"), &format!("Content-Length: {}\r\n", body.len()), body)
    }

    fn infer(&self, number: i32) -> TcpStream {
        let input = format!(r#"{{"name": "x", "shape": [1], "datatype": "INT32", "data": [{number}]}}"#);
        self.post(INFER, format!(r#"{{"inputs": [{input}]}}"#).as_bytes())
    }

    fn get(&self, path: &str) -> (u16, String) {
        reply(self.send(&format!("GET {path}"), "", b""))
    }

    fn until_metric(&self, line: &str) {
        until(|| self.get("/metrics").1.lines().any(|found| found == line));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        self.model.is_held.store(false, SeqCst);
    }
}

/// The status, and the whole text.
fn reply(mut stream: TcpStream) -> (u16, String) {
    let mut text = String::new();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.read_to_string(&mut text).unwrap();
    (text[9..12].parse().unwrap(), text)
}

#[track_caller]
fn assert_reply(stream: TcpStream, status: u16, part: &str) {
    let (found, text) = reply(stream);
    assert!(found == status && text.contains(part), "{text}");
}

#[track_caller]
fn until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never held");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn past_the_queue_a_request_is_told_to_retry() {
    let server = Running::ready(Settings { max_queue: 2, ..Settings::default() });
    server.model.is_held.store(true, SeqCst);
    let accepted = [1, 2, 3].map(|number| (number, server.infer(number)));
    server.until_metric("umiak_accepted_requests 3");
    assert_reply(server.infer(4), 503, "retry-after: 1");
    assert_eq!(server.get("/health").0, 200);

    server.model.is_held.store(false, SeqCst);
    for (number, stream) in accepted {
        assert_reply(stream, 200, &format!(r#""data":[{number}]"#));
    }
}

#[test]
fn a_client_that_leaves_cancels_its_work_whether_it_runs_or_waits() {
    let server = Running::ready(Settings::default());
    server.model.is_held.store(true, SeqCst);
    let running = server.infer(1);
    until(|| server.model.started.load(SeqCst) == 1);
    let waiting = server.infer(2);
    server.until_metric("umiak_accepted_requests 2");
    drop(waiting);
    server.until_metric("umiak_accepted_requests 1");
    drop(running);
    server.until_metric("umiak_accepted_requests 0");
    assert_eq!((server.model.started.load(SeqCst), server.model.interrupted.load(SeqCst)), (1, 1));
    server.until_metric(r#"umiak_requests_total{route="/v2/models/{model}/infer",status="499"} 2"#);
}

#[test]
fn slow_clients_hold_neither_a_worker_nor_a_place() {
    let server = Running::ready(Settings { max_queue: 0, ..Settings::default() });
    let stalled = |_| server.send(&format!("POST {INFER}"), "Content-Length: 60000000\r\n", b"{");
    let _stalled: Vec<_> = (0..40).map(stalled).collect();
    assert_reply(server.infer(5), 200, "[5]");
}

#[test]
fn a_bad_request_fails_at_once_and_a_fault_fails_alone() {
    let server = Running::ready(Settings::default());
    assert_reply(server.infer(13), 500, "ended unexpectedly");
    server.model.is_held.store(true, SeqCst);
    let good = server.infer(1);
    server.until_metric("umiak_busy_workers 1");
    assert_reply(server.post(INFER, br#"{"inputs": [{"name": 5}]}"#), 400, "inputs[0].name");
    server.model.is_held.store(false, SeqCst);
    assert_reply(good, 200, "[1]");
}

#[test]
fn too_large_a_body_gets_its_refusal_however_it_is_sent() {
    let server = Running::ready(Settings { max_body: 1000, ..Settings::default() });
    let refusal = "larger than the limit of 1000 bytes";
    assert_reply(server.post("/ocr", &vec![b' '; 20 << 20]), 413, refusal);
    assert_reply(
        server.send("POST /ocr", "Content-Length: 5000\r\nExpect: 100-continue\r\n", b""),
        413,
        refusal,
    );
    let chunks = format!("258\r\n{:600}\r\n", "").repeat(2) + "0\r\n\r\n";
    assert_reply(server.send("POST /ocr", "Transfer-Encoding: chunked\r\n", chunks.as_bytes()), 413, refusal);
}

#[test]
fn the_time_limit_ends_the_work() {
    let server = Running::ready(Settings { timeout: Duration::from_secs(2), ..Settings::default() });
    server.model.is_held.store(true, SeqCst);
    assert_reply(server.infer(1), 504, "longer than the limit of 2s");
    server.until_metric("umiak_busy_workers 0");
}

#[test]
fn stopping_finishes_what_was_accepted_and_takes_nothing_new() {
    let mut server = Running::ready(Settings::default());
    server.model.is_held.store(true, SeqCst);
    let accepted = [server.infer(1), server.infer(2)];
    server.until_metric("umiak_accepted_requests 2");
    server.stop.store(true, SeqCst);
    until(|| TcpStream::connect(server.address).is_err());
    server.model.is_held.store(false, SeqCst);
    accepted.into_iter().for_each(|stream| assert_reply(stream, 200, "outputs"));
    assert!(server.thread.take().unwrap().join().is_ok());
}

#[test]
fn it_is_ready_only_after_loading_and_while_the_hardware_answers() {
    let server = Running::loading(Settings::default());
    let statuses = || ["/v2/health/live", "/v2/health/ready", "/health"].map(|path| server.get(path).0);
    assert_eq!(statuses(), [200, 503, 503]);
    assert_reply(server.infer(1), 503, "still being loaded");
    server.finish_loading.send(()).unwrap();
    until(|| statuses() == [200; 3]);
    server.model.is_lost.store(true, SeqCst);
    until(|| statuses() == [200, 503, 503]);
    assert_reply(server.infer(1), 503, "GPU no longer answers");
}

#[test]
fn the_description_lists_real_routes_and_says_which_need_the_token() {
    let server = Running::ready(Settings { token: Some("secret".into()), ..Settings::default() });
    let text = server.get("/openapi.json").1;
    let description: serde_json::Value =
        serde_json::from_str(text.split_once("\r\n\r\n").unwrap().1).unwrap();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let request = format!(
                "{} {}",
                method.to_uppercase(),
                path.replace("{model}", "echo").replace("{version}", "1")
            );
            let with =
                |token| reply(server.send(&request, &format!("Authorization: Bearer {token}\r\n"), b""));
            assert_eq!(with("secre").0 == 401, operation.get("security").is_none(), "{request}");
            let (status, text) = with("secret");
            assert!(![401, 405].contains(&status) && !text.contains("no such route"), "{request}: {text}");
        }
    }
}
