//! Runs the builder in a child process. Some networks overflow its stack or fail its assertions, which must not take
//! the caller's process down.
//!
//! The child is forked rather than started afresh: a library has no program of its own, and the weights are not copied.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use umiak_ir::{Bytes, Context, Error, ErrorKind, Result, error, interrupt};

use super::library;
use super::reports::{self, Report, log, tell};
use crate::Progress;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A report names the kind of an error by its place here.
const KINDS: [ErrorKind; 4] =
    [ErrorKind::Runtime, ErrorKind::Input, ErrorKind::Unsupported, ErrorKind::Model];

/// Gives a small value and any number of bytes.
type Work<'a, T> = dyn Fn(&Progress) -> Result<(T, Bytes)> + 'a;

/// The result of `work`, or an error if it crashes. An interrupt kills it.
pub fn isolated<T: Serialize + DeserializeOwned>(
    progress: &Progress,
    work: impl Fn(&Progress) -> Result<(T, Bytes)>,
) -> Result<(T, Bytes)> {
    library::load()?;
    let had_started_cuda = umiak_gpu::is_driver_loaded();
    match in_child(progress, &work)? {
        // A child cannot use the GPU once its parent has. It did not crash, so this process can take the risk.
        Err(error) if had_started_cuda && error.kind() == ErrorKind::Runtime => {
            let _inside = library::shared();
            work(progress)
        }
        outcome => outcome,
    }
}

/// The outer error is for a child that gave no answer.
fn in_child<T: Serialize + DeserializeOwned>(
    progress: &Progress,
    work: &Work<T>,
) -> Result<Result<(T, Bytes)>> {
    let cannot_start = || "cannot start a process for TensorRT's builder";
    let (socket, childs_socket) = UnixStream::pair().context(cannot_start)?;
    socket.set_read_timeout(Some(POLL_INTERVAL))?;
    let nobody_is_inside = library::exclusive();
    // SAFETY: the child allocates, which the C library keeps safe, and calls TensorRT, in which no other thread is.
    // It never returns into the caller.
    let id = unsafe { libc::fork() };
    if id == 0 {
        drop(socket);
        serve(childs_socket, work);
    }
    if id < 0 {
        return Err(io::Error::last_os_error()).context(cannot_start);
    }
    drop((nobody_is_inside, childs_socket));
    let mut child = Child { id, socket, status: None };
    child.outcome(progress).map_err(|_| interrupt::check().err().unwrap_or_else(|| child.crash()))
}

fn serve<T: Serialize>(socket: UnixStream, work: &Work<T>) -> ! {
    // SAFETY: these only change this process's own settings.
    unsafe {
        // The parent handles Ctrl-C, and its crash reporters and core files are not for this process.
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        for signal in [libc::SIGTERM, libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGFPE, libc::SIGILL]
        {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }
    reports::send_to(OwnedFd::from(socket).into());
    let progress =
        |phase: &str, step, steps| tell(&Report::Progress { phase: phase.into(), step, steps }, &[]);
    match catch_unwind(AssertUnwindSafe(|| work(&progress))) {
        Ok(Ok((value, bytes))) => {
            tell(&Report::Done { value: serde_json::json!(value), bytes: bytes.len() }, &bytes)
        }
        Ok(Err(error)) => {
            let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
            tell(&Report::Failed { kind, message: error.to_string() }, &[]);
        }
        Err(_) => {}
    }
    // SAFETY: it has no preconditions. Unlike `exit`, it leaves the parent's buffers and exit handlers alone.
    unsafe { libc::_exit(0) }
}

struct Child {
    id: libc::pid_t,
    socket: UnixStream,
    /// As `waitpid` gives it, once the child has ended.
    status: Option<i32>,
}

impl Child {
    fn outcome<T: DeserializeOwned>(&mut self, progress: &Progress) -> io::Result<Result<(T, Bytes)>> {
        loop {
            let mut length = [0; size_of::<usize>()];
            self.read_exact(&mut length)?;
            match serde_json::from_slice(&self.bytes(usize::from_ne_bytes(length))?)? {
                Report::Log { level, message } => log(
                    log::Level::iter().find(|&known| known as usize == level).unwrap_or(log::Level::Warn),
                    message,
                ),
                Report::Progress { phase, step, steps } => progress(&phase, step, steps),
                Report::Failed { kind, message } => return Ok(Err(Error::new(KINDS[kind], message))),
                Report::Done { value, bytes } => {
                    return Ok(Ok((serde_json::from_value(value)?, self.bytes(bytes)?.into())));
                }
            }
        }
    }

    fn bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Whether it has ended. Once it has, its id may be another process's.
    fn reap(&mut self, options: i32) -> bool {
        while self.status.is_none() {
            let mut status = 0;
            // SAFETY: the pointer is to a live local.
            match unsafe { libc::waitpid(self.id, &mut status, options) } {
                0 => return false,
                -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                // A failure means that the program reaps its children itself.
                _ => self.status = Some(status),
            }
        }
        true
    }

    fn crash(&mut self) -> Error {
        self.reap(0);
        let signal =
            self.status.filter(|&status| libc::WIFSIGNALED(status)).map(|status| libc::WTERMSIG(status));
        let how = match signal {
            Some(libc::SIGKILL) => "was killed, perhaps for lack of memory".into(),
            Some(signal) => format!("crashed with signal {signal}"),
            None => "ended without an answer".into(),
        };
        error!(
            Runtime,
            "TensorRT's builder {how}; try --builder python, or a part of the model with --outputs"
        )
    }
}

/// Ends with the child, even if another forked process has inherited the socket's other end.
impl Read for Child {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            interrupt::check().map_err(io::Error::other)?;
            let had_ended = self.status.is_some();
            match self.socket.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && had_ended => return Ok(0),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.reap(libc::WNOHANG),
                outcome => return outcome,
            };
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reap(libc::WNOHANG) {
            // SAFETY: it has not been reaped, so the id is still its own.
            unsafe { libc::kill(self.id, libc::SIGKILL) };
            self.reap(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use umiak_ir::bail;

    use super::*;

    #[test]
    fn results_errors_and_progress_reach_the_parent() {
        let heard = AtomicU32::new(0);
        let work = |progress: &Progress| {
            progress("phase", 3, 4);
            Ok((5, vec![7; 3 << 20].into()))
        };
        let (value, bytes) =
            in_child(&|_, step, _| heard.store(step, Ordering::Relaxed), &work).unwrap().unwrap();
        assert!(value == 5 && bytes == vec![7; 3 << 20] && heard.into_inner() == 3);
        let error = in_child::<()>(&|_, _, _| (), &|_| bail!(Input, "no range")).unwrap().unwrap_err();
        assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Input, "no range"));
    }

    #[test]
    fn a_crash_is_an_error() {
        let error = in_child::<()>(&|_, _, _| (), &|_| std::process::abort()).unwrap_err();
        assert!(error.to_string().contains("crashed with signal 6"), "{error}");
    }

    #[test]
    fn an_interrupt_ends_a_builder_that_reports_nothing() {
        let stuck = |_: &Progress| loop {
            std::thread::sleep(POLL_INTERVAL);
        };
        let outcome = interrupt::asking(|| true, || in_child::<()>(&|_, _, _| (), &stuck));
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Interrupted);
    }
}
