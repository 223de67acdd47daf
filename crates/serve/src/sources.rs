//! The file that a request's text stands for: Base64, or a URL on a host that the operator has listed.

use std::sync::{Arc, LazyLock};

use axum::http::Uri;
use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig};
use umiak_pipelines::Document;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use crate::failure::{Failure, Outcome};
use crate::settings::{PATIENCE, Settings};

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
const ALPHABETS: [GeneralPurpose; 2] =
    [GeneralPurpose::new(&STANDARD, ANY_PADDING), GeneralPurpose::new(&URL_SAFE, ANY_PADDING)];

/// A redirect could lead to a host that is not listed, so none is followed.
static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    #[allow(deprecated, reason = "the alternative adds minutes to a build")]
    let cryptography = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography));
    let config = Agent::config_builder().tls_config(tls.build()).max_redirects(0).http_status_as_error(false);
    config.timeout_global(Some(PATIENCE)).build().into()
});

/// The document, with its headers checked against the limits and no page decoded.
pub fn open(text: &str, settings: &Settings) -> Outcome<Document> {
    let text = text.trim();
    let has_scheme =
        text.bytes().take(16).position(|byte| byte == b':').is_some_and(|at| text[at..].starts_with("://"));
    let contents = if has_scheme { fetch(text, settings)? } else { decode(text)? };
    Ok(Document::from_bytes(contents, &settings.file_limits())?)
}

/// Takes Base64 as tools write it: in lines, without padding, safe for URLs, or as a `data:` URL.
fn decode(text: &str) -> Outcome<Vec<u8>> {
    let text = text
        .strip_prefix("data:")
        .and_then(|rest| rest.split_once(";base64,"))
        .map_or(text, |(_, data)| data);
    let decoded = ALPHABETS[0].decode(text).ok().or_else(|| {
        let compact: Vec<_> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        ALPHABETS.iter().find_map(|alphabet| alphabet.decode(&compact).ok())
    });
    // A path can be valid Base64, but of all the formats only JPEG starts with a slash.
    let is_path = text.starts_with('/') && !text.starts_with("/9j/");
    decoded.filter(|_| !is_path).ok_or_else(|| {
        Failure::invalid("it is not Base64; send the file's contents, as the server reads no paths")
    })
}

fn fetch(url: &str, settings: &Settings) -> Outcome<Vec<u8>> {
    let uri = url.parse().ok().filter(|uri| is_listed(uri, &settings.fetch_from)).ok_or_else(|| {
        Failure::invalid(
            "it is a URL on a host that the server may not fetch from (--fetch-from); send Base64",
        )
    })?;
    let cannot = |cause: ureq::Error| match cause {
        ureq::Error::BodyExceedsLimit(_) => {
            Failure::invalid(format!("it is larger than the limit of {} bytes", settings.max_body))
        }
        cause => Failure::invalid(format!("it cannot be fetched: {cause}")),
    };
    let mut reply = AGENT.get::<Uri>(uri).call().map_err(cannot)?;
    if !reply.status().is_success() {
        return Err(Failure::invalid(format!("it cannot be fetched: its host answers {}", reply.status())));
    }
    reply.body_mut().with_config().limit(settings.max_body as u64 + 1).read_to_vec().map_err(cannot)
}

/// A host without a port stands for the scheme's own port alone.
fn is_listed(uri: &Uri, hosts: &[String]) -> bool {
    let own_port = match uri.scheme_str() {
        Some("http") => 80,
        Some("https") => 443,
        _ => return false,
    };
    // The whole authority is compared, so one with a user name never matches.
    let Some(authority) = uri.authority().map(|authority| authority.as_str()) else { return false };
    let bare = authority.strip_suffix(&format!(":{own_port}")).unwrap_or(authority);
    let with_port = format!("{bare}:{own_port}");
    hosts.iter().any(|host| host.eq_ignore_ascii_case(bare) || host.eq_ignore_ascii_case(&with_port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base64_is_taken_as_tools_write_it() {
        for text in ["/9j/+w==", "/9j/+w", "/9j/\r\n+w==\n", "_9j_-w", "data:image/jpeg;base64,/9j/+w=="] {
            assert_eq!(decode(text).unwrap(), [0xff, 0xd8, 0xff, 0xfb], "{text}");
        }
        for text in ["/scans/page1", "page.jpg", r"C:\page", "页"] {
            assert!(decode(text).unwrap_err().message.contains("reads no paths"), "{text}");
        }
    }

    #[test]
    fn only_the_listed_host_and_port_match() {
        let hosts = ["files.test".to_owned(), "store.test:9000".to_owned()];
        let matches = |url: &str| url.parse().is_ok_and(|uri| is_listed(&uri, &hosts));
        for url in ["http://files.test/a", "https://FILES.test:443/a", "http://store.test:9000/a"] {
            assert!(matches(url), "{url}");
        }
        for url in [
            "http://files.test:81/a",
            "http://store.test/a",
            "http://files.test.other.test/",
            "http://files.test@other.test/",
            "http://other.test/files.test",
            "ftp://files.test/a",
        ] {
            assert!(!matches(url), "{url}");
        }
    }
}
