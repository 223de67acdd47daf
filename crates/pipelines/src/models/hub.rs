//! Fetching a model from the Hugging Face hub, into the cache that the hub's own clients share.

use std::env;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use umiak_ir::{Context, Result, bail, ensure, error, interrupt, write_atomically};
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const OWNER: &str = "PaddlePaddle";
const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MODEL_EXTENSIONS: [&str; 6] = ["json", "pdmodel", "pdiparams", "yml", "yaml", "txt"];
/// The longest wait for a connection or a reply.
const PATIENCE: Duration = Duration::from_secs(30);

/// How far the fetching of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The model and the file, as in `PP-OCRv5_mobile_det/inference.pdiparams`.
    pub name: &'a str,
    /// The bytes so far.
    pub done: u64,
    /// The file's length, if the hub gave it.
    pub total: Option<u64>,
}

/// Told how a download advances.
pub type Progress<'a> = &'a (dyn Fn(&Download) + Sync);

/// The model's name, if `text` is `NAME` or `PaddlePaddle/NAME`, and could not be a file's.
pub(super) fn model_name(text: &Path) -> Option<&str> {
    let text = text.to_str()?;
    let name = text.strip_prefix(OWNER).and_then(|rest| rest.strip_prefix('/')).unwrap_or(text);
    let has_extension =
        name.rsplit_once('.').is_some_and(|(_, end)| !end.contains(|c: char| c.is_ascii_digit()));
    // The names on the hub have capitals, which keeps a mistyped `models` or `det` from being looked up.
    (is_plain(name) && !has_extension && name.contains(char::is_uppercase)).then_some(name)
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
}

/// The snapshot that `refs/main` names, if `repository` is a folder of the hub's cache.
pub(super) fn current_snapshot(repository: &Path) -> Option<PathBuf> {
    let commit = fs::read_to_string(repository.join("refs/main")).ok()?;
    Some(repository.join("snapshots").join(commit.trim())).filter(|folder| folder.is_dir())
}

/// The folder of the named model. The hub is asked only if the cache lacks it.
pub(super) fn fetch(name: &str, progress: Progress) -> Result<PathBuf> {
    let repository = cache_folder()?.join(format!("models--{OWNER}--{name}"));
    if let Some(snapshot) = current_snapshot(&repository).filter(|snapshot| is_complete(snapshot)) {
        return Ok(snapshot);
    }
    let is_true = |value: String| matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on");
    ensure!(
        !variable("HF_HUB_OFFLINE").is_some_and(is_true),
        Unavailable,
        "there is no such file or folder, it is not in {}, and HF_HUB_OFFLINE forbids fetching it",
        repository.display()
    );
    Hub::new().download(name, &repository, progress)
}

/// Another client may have fetched only some of the files.
fn is_complete(snapshot: &Path) -> bool {
    let has = |name| snapshot.join(name).is_file();
    (has("inference.json") || has("inference.pdmodel")) && has("inference.pdiparams") && has("inference.yml")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn cache_folder() -> Result<PathBuf> {
    let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
    let folder = path("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")));
    folder.ok_or_else(|| error!(Unavailable, "there is no home folder to keep models in; set HF_HOME"))
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<ListedFile>,
}

#[derive(Deserialize)]
struct ListedFile {
    rfilename: String,
}

struct Hub {
    agent: Agent,
    endpoint: String,
}

impl Hub {
    fn new() -> Self {
        #[allow(
            deprecated,
            reason = "the alternative adds post-quantum key exchange, and minutes to a build"
        )]
        let cryptography = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(cryptography));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("umiak/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(PATIENCE))
            .timeout_connect(Some(PATIENCE))
            .timeout_recv_response(Some(PATIENCE))
            .timeout_recv_body(Some(Duration::from_secs(6 * 3600)));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        Self { agent: config.build().into(), endpoint: endpoint.trim_end_matches('/').into() }
    }

    fn get(&self, path: &str) -> Result<Response<Body>> {
        let host = self.endpoint.rsplit('@').next().unwrap_or_default();
        match self.agent.get(format!("{}/{path}", self.endpoint)).call() {
            Ok(response) => Ok(response),
            // The hub answers 401 for a model that does not exist.
            Err(ureq::Error::StatusCode(401 | 404)) => {
                bail!(Io, "there is no such file or folder, and {host} has no such model of {OWNER}")
            }
            Err(cause) => bail!(
                Unavailable,
                "there is no such file or folder, and it cannot be fetched from {host} ({cause}); \
                 name a model's folder, or set HF_ENDPOINT to a mirror"
            ),
        }
    }

    fn download(&self, name: &str, repository: &Path, progress: Progress) -> Result<PathBuf> {
        let listing = self.get(&format!("api/models/{OWNER}/{name}"))?.body_mut().read_to_vec().ok();
        let listing = listing.and_then(|json| serde_json::from_slice::<Listing>(&json).ok());
        let listing = listing.filter(|listing| is_plain(&listing.sha));
        let Listing { sha, siblings } = listing
            .ok_or_else(|| error!(Unavailable, "the hub's reply is not a list of the model's files"))?;
        let is_wanted = |file: &&String| {
            is_plain(file) && file.rsplit_once('.').is_some_and(|(_, end)| MODEL_EXTENSIONS.contains(&end))
        };
        let files: Vec<_> = siblings.iter().map(|file| &file.rfilename).filter(is_wanted).collect();
        let has_weights = files.iter().any(|file| file.ends_with(".pdiparams"));
        ensure!(has_weights, Unsupported, "{OWNER}/{name} on the hub is not an inference model");

        let snapshot = repository.join("snapshots").join(&sha);
        for file in files.into_iter().filter(|file| !snapshot.join(file).is_file()) {
            let body = self.get(&format!("{OWNER}/{name}/resolve/{sha}/{file}"))?.into_body();
            save(body, &snapshot.join(file), &format!("{name}/{file}"), progress)?;
        }
        // This comes last, so that an interrupted download is never taken for a model.
        write_atomically(&repository.join("refs/main"), |file| Ok(file.write_all(sha.as_bytes())?))?;
        Ok(snapshot)
    }
}

fn save(body: Body, path: &Path, name: &str, progress: Progress) -> Result<()> {
    let mut download = Download { name, done: 0, total: body.content_length() };
    let (mut reader, mut buffer) = (body.into_reader(), vec![0; 1 << 16]);
    write_atomically(path, |file| {
        loop {
            interrupt::check()?;
            let length = reader.read(&mut buffer).context(|| "the download broke off")?;
            if length == 0 {
                return Ok(());
            }
            file.write_all(&buffer[..length])?;
            download.done += length as u64;
            progress(&download);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_looks_like_a_published_name_is_looked_up() {
        let name = |text| model_name(Path::new(text));
        assert_eq!(name("PaddlePaddle/PP-OCRv5_mobile_det"), Some("PP-OCRv5_mobile_det"));
        assert_eq!(name("PP-LCNet_x0.25"), Some("PP-LCNet_x0.25"));
        for text in ["det", "./SLANet", "models/SLANet", "SLANet.tar.gz", "Model.pdmodel", "..", "SLANet/"] {
            assert_eq!(name(text), None, "{text}");
        }
    }
}
