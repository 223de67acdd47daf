//! Building with the TensorRT that is installed, such as 8.6 or 10: the network goes to its ONNX parser, through its
//! Python module or `trtexec`.

mod process;
mod python;
mod trtexec;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use umiak_ir::{Context, DType, Graph, Op, Result, ensure, rebuild};
use umiak_onnx::Opset;
use umiak_tensorrt::{BuildOptions, Engine};

/// The newest that TensorRT 8.6 reads. Its list has every operator that the layers of a network need.
const OPSET: u32 = 17;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Release {
    Classic { major: u32, minor: u32 },
    Rtx { major: u32, minor: u32 },
}

impl Release {
    /// Whether a network can be told to compute in just the types of its ONNX file.
    fn is_strongly_typed(self) -> bool {
        self >= Self::Classic { major: 10, minor: 0 }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic { major, minor } => write!(f, "TensorRT {major}.{minor}"),
            Self::Rtx { major, minor } => write!(f, "TensorRT-RTX {major}.{minor}"),
        }
    }
}

/// One build, in a folder of its own.
struct Job<'a> {
    release: Release,
    folder: &'a Path,
    onnx: PathBuf,
    engine: PathBuf,
    options: &'a BuildOptions,
    has_fp16: bool,
    has_int8: bool,
}

/// A program that can build engines from ONNX.
pub struct Parser {
    program: PathBuf,
    release: Release,
    run: fn(&Path, &Job) -> Result<()>,
}

impl Parser {
    pub fn python(interpreter: Option<&Path>) -> Result<Self> {
        let program = interpreter.map_or_else(python::interpreter, Path::to_owned);
        Self { release: python::release(&program)?, program, run: python::build }.checked()
    }

    pub fn trtexec() -> Result<Self> {
        let (program, release) = trtexec::find()?;
        Self { program, release, run: trtexec::build }.checked()
    }

    fn checked(self) -> Result<Self> {
        let is_recent = self.release >= Release::Classic { major: 8, minor: 6 };
        ensure!(is_recent, Unavailable, "{self} is too old: Umiak needs 8.6 or later");
        Ok(self)
    }

    pub fn is_rtx(&self) -> bool {
        matches!(self.release, Release::Rtx { .. })
    }

    /// `network` has the engine's inputs and outputs.
    pub fn build(&self, network: &Graph, options: &BuildOptions) -> Result<Engine> {
        let takes_gpus = self.is_rtx() || options.compute_capabilities.is_empty();
        ensure!(
            takes_gpus,
            Input,
            "{} builds for the GPU that is present; it takes no compute capability",
            self.release
        );
        ensure!(
            umiak_passes::first_in_bf16(network).is_none(),
            Unsupported,
            "only the built-in builder computes in BF16; use --builder built-in, or --precision fp16"
        );
        // It is private to the user, as it holds the weights.
        let folder = process::private_folder()?;
        let nodes = network.all_nodes();
        let job = Job {
            release: self.release,
            folder: folder.path(),
            onnx: folder.path().join("model.onnx"),
            engine: folder.path().join("model.engine"),
            options,
            has_fp16: nodes.iter().any(|node| network.dtype(node.output()) == DType::F16),
            has_int8: nodes.iter().any(|node| node.op.is_quantization()),
        };
        let network =
            if self.release.is_strongly_typed() { network.clone() } else { counting_in_floats(network)? };
        umiak_onnx::export(&network, Opset::Exactly(OPSET), umiak_onnx::Target::TensorRt)?
            .save(&job.onnx, false)?;
        let started = Instant::now();
        (self.run)(&self.program, &job).context(|| format!("{self} could not build the engine"))?;
        let bytes = std::fs::read(&job.engine).context(|| format!("{self} wrote no engine"))?;
        Ok(Engine { bytes: bytes.into(), builder_time: started.elapsed() })
    }
}

impl fmt::Display for Parser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.release, self.program.display())
    }
}

/// TensorRT 8 lists `CumSum` only for floats, which count exactly up to 2^24.
fn counting_in_floats(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |r, node| {
        let Op::CumSum { axis, .. } = node.op else { return Ok(None) };
        let marks = graph
            .producer(node.inputs[0])
            .filter(|cast| matches!(cast.op, Op::Cast(_)))
            .map(|cast| cast.inputs[0]);
        let fits = graph.known_extent(node.output(), axis).is_none_or(|extent| extent <= 1 << 24);
        let Some(marks) = marks.filter(|&marks| fits && graph.dtype(marks) == DType::Bool) else {
            return Ok(None);
        };
        let marks = r.mapped(marks)?;
        let ones = r.cast(marks, DType::F32)?;
        let counts = r.op(node.op.clone(), &[ones])?;
        Ok(Some(vec![r.cast(counts, graph.dtype(node.output()))?]))
    })
}
