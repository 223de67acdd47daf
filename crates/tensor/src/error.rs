//! The one error type of all Umiak crates.

use std::fmt::{self, Display};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that decide what a caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model is damaged, inconsistent or past a limit.
    Model,
    /// The model is valid, but uses something that Umiak or the chosen back end lacks.
    Unsupported,
    /// An input tensor or an option does not suit the model.
    Input,
    /// A library or device that the back end needs is missing.
    Unavailable,
    /// A back end failed while building or running.
    Runtime,
    /// A file could not be read or written.
    Io,
    /// The caller asked for the work to stop.
    Interrupted,
    /// A result left the range of FP16. A session then computes in FP32 instead of reporting this.
    Overflow,
}

/// A failure, with a message that names its place and cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    culprits: Option<Box<Culprits>>,
}

/// Boxed, so that a `Result` stays small.
#[derive(Clone, Debug, Default)]
struct Culprits {
    /// The Paddle operator, and the name of its first output.
    operator: Option<(String, String)>,
    input: Option<String>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), culprits: None }
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The type of the Paddle operator that failed, such as `conv2d`. Of several, the first.
    pub fn operator(&self) -> Option<&str> {
        Some(&self.culprits.as_ref()?.operator.as_ref()?.0)
    }

    /// The name of that operator's first output, which tells it from others of its type.
    pub fn operator_output(&self) -> Option<&str> {
        Some(&self.culprits.as_ref()?.operator.as_ref()?.1)
    }

    /// The name of the model's input that is missing or does not suit it.
    pub fn input(&self) -> Option<&str> {
        self.culprits.as_ref()?.input.as_deref()
    }

    /// The innermost operator stays the culprit.
    #[doc(hidden)]
    pub fn with_operator(mut self, operator: &str, output: &str) -> Self {
        self.culprits
            .get_or_insert_default()
            .operator
            .get_or_insert_with(|| (operator.into(), output.into()));
        self
    }

    #[doc(hidden)]
    pub fn with_input(mut self, name: &str) -> Self {
        self.culprits.get_or_insert_default().input = Some(name.into());
        self
    }

    /// Puts `place` before the message, as in `model.json: conv2d: cause`.
    #[doc(hidden)]
    pub fn context(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    #[doc(hidden)]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

/// Adds the place of a failure, which is worked out only when there is one.
pub trait Context<T> {
    fn context<P: Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<P: Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| error.into().context(place()))
    }
}

/// `error!(Model, "rank {rank} is too high")` makes an [`Error`] of that [`ErrorKind`].
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if let false = $condition {
            $crate::bail!($($error)+);
        }
    };
}
