//! `umiak serve`

use std::env::{self, VarError};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use umiak_ir::{Result, bail, ensure};
use umiak_serve::{Server, Settings};

use super::pipeline::{OcrModelArguments, PipelineArguments};
use super::terminal;
use super::timeout::seconds;
use crate::pipelines::load_services;

const TOKEN_VARIABLE: &str = "UMIAK_TOKEN";

const EXAMPLES: &str = "\
Examples:
  umiak serve
  umiak serve --det PP-OCRv5_server_det --rec PP-OCRv5_server_rec --device 0,1 --port 8080
  umiak serve layout=PP-DocLayout-S resnet50
  curl --data-binary @scan.jpg -H 'Accept: text/plain' localhost:8080/read

If UMIAK_TOKEN is set, clients must send it as a bearer token.";

/// Serve OCR and other models over HTTP, to PaddleX, PaddleHub and KServe clients
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Models to serve, each a path or a published name; without any, OCR is served
    #[arg(value_name = "[NAME=]MODEL")]
    models: Vec<PathBuf>,
    /// The address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, value_name = "ADDRESS", default_value_t = Settings::default().host)]
    host: String,
    /// The port to listen on; 0 takes any that is free
    #[arg(long, default_value_t = Settings::default().port)]
    port: u16,
    /// Let requests give a file as a URL on these hosts
    #[arg(long, value_name = "HOST[:PORT],...", value_delimiter = ',', value_parser = host)]
    fetch_from: Vec<String>,
    /// Return no pictures unless a request asks for them
    #[arg(long)]
    no_visualize: bool,
    /// The largest body of a request
    #[arg(long, value_name = "MIB", default_value_t = (Settings::default().max_body >> 20) as u16, help_heading = "Limits")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_body: u16,
    /// The most pixels in a page
    #[arg(long, value_name = "N", default_value_t = nonzero(Settings::default().max_pixels), help_heading = "Limits")]
    max_pixels: NonZeroUsize,
    /// The most pages in a request
    #[arg(long, value_name = "N", default_value_t = nonzero(Settings::default().max_pages), help_heading = "Limits")]
    max_pages: NonZeroUsize,
    /// The most requests that wait; further ones get status 503
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_queue, help_heading = "Limits")]
    max_queue: usize,
    /// The longest that a request may take, waiting included [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Limits")]
    timeout: Option<Duration>,
    #[command(flatten)]
    ocr: OcrModelArguments,
    #[command(flatten)]
    pipeline: PipelineArguments,
}

fn nonzero(count: usize) -> NonZeroUsize {
    NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN)
}

fn host(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.is_empty() || text.contains(['/', '*', '@', ' ']) {
        return Err("expected a host and perhaps a port, as in files.example.com or storage:9000".into());
    }
    Ok(text.into())
}

pub fn run(arguments: Arguments) -> Result<()> {
    let token = token()?;
    let is_open = token.is_none();
    let server = Server::listen(Settings {
        host: arguments.host,
        port: arguments.port,
        token,
        fetch_from: arguments.fetch_from,
        max_body: usize::from(arguments.max_body) << 20,
        max_pixels: arguments.max_pixels.get(),
        max_pages: arguments.max_pages.get(),
        max_queue: arguments.max_queue,
        timeout: arguments.timeout.unwrap_or(Settings::default().timeout),
        visualize: !arguments.no_visualize,
    })?;
    let address = server.address();
    if is_open && !address.ip().is_loopback() {
        log::warn!(
            "anyone who can reach {address} may use this server; set {TOKEN_VARIABLE} to require a token"
        );
    }

    let ocr = (arguments.ocr.are_given() || arguments.models.is_empty()).then(|| arguments.ocr.models());
    let models: Vec<_> = arguments.models.iter().map(|word| named(word)).collect();
    let load = || {
        let services = load_services(ocr.as_ref(), &models, &arguments.pipeline.options())?;
        for model in &services.models {
            let task = model.predictor.as_ref().map(|predictor| format!("{} and ", predictor.task()));
            terminal::summary(format!("model {}: {}tensors", model.name, task.unwrap_or_default()));
        }
        Ok(services)
    };
    server.run(load, || terminal::summary(format!("serving on http://{address}")))
}

/// A variable that is set but empty is a mistake, and must not leave the server open.
fn token() -> Result<Option<String>> {
    match env::var(TOKEN_VARIABLE) {
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!(Input, "{TOKEN_VARIABLE} is not text"),
        Ok(token) => {
            // One that was read from a file may end in a line break.
            let token = token.trim();
            let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(is_plain, Input, "{TOKEN_VARIABLE} must be one word of ASCII, or not be set at all");
            Ok(Some(token.into()))
        }
    }
}

/// A path may hold a `=` too, so one that exists is taken whole.
fn named(word: &Path) -> (Option<String>, PathBuf) {
    let parts = word.to_str().and_then(|text| text.split_once('=')).filter(|_| !word.exists());
    match parts.filter(|(name, _)| !name.is_empty() && !name.contains(['/', '\\'])) {
        Some((name, path)) => (Some(name.into()), path.into()),
        None => (None, word.into()),
    }
}
