//! Which TensorRT builds an engine.

use std::fmt;

use umiak_ir::{ErrorKind, Result, error};
use umiak_tensorrt::{BuildOptions, Engine, Network, Progress};

use super::parser::Parser;
use super::{EngineBuilder, EngineOptions};

pub enum Builder {
    /// The library that Umiak calls itself, by its description.
    BuiltIn(String),
    Parser(Parser),
}

impl Builder {
    /// Without a choice in `options`, the first that is installed. Triton cannot load TensorRT-RTX's engines.
    pub fn find(options: &EngineOptions, is_for_triton: bool) -> Result<Self> {
        use EngineBuilder::*;
        let (mut missing, choices) =
            (String::new(), options.builder.map_or(vec![BuiltIn, Python, Trtexec], |only| vec![only]));
        for choice in choices {
            let found = match choice {
                BuiltIn => umiak_tensorrt::availability().map(Self::BuiltIn),
                Python => Parser::python(options.python.as_deref()).map(Self::Parser),
                Trtexec => Parser::trtexec().map(Self::Parser),
            };
            match found {
                Ok(builder) if is_for_triton && builder.is_rtx() => {
                    missing += &format!("\n  Triton cannot load the engines of {builder}");
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => missing += &format!("\n  {error}"),
                outcome => return outcome,
            }
        }
        let remedy = match is_for_triton {
            true => {
                "\n  Use the server's own TensorRT (its Python module, trtexec, or the cargo feature tensorrt-enterprise), or --backend onnxruntime-tensorrt"
            }
            false => "",
        };
        Err(error!(Unavailable, "found no TensorRT to build with:{missing}{remedy}"))
    }

    fn is_rtx(&self) -> bool {
        match self {
            Self::BuiltIn(_) => !cfg!(feature = "tensorrt-enterprise"),
            Self::Parser(parser) => parser.is_rtx(),
        }
    }

    pub fn build(&self, network: &Network, options: &BuildOptions, progress: &Progress) -> Result<Engine> {
        let network = network.within(&options.profiles)?;
        if self.is_rtx() {
            network.check_rtx_gpus(&options.compute_capabilities)?;
        }
        match self {
            Self::BuiltIn(_) => umiak_tensorrt::build(&network.plan()?, options, progress),
            Self::Parser(parser) => parser.build(network.graph(), options),
        }
    }
}

impl fmt::Display for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(description) => f.write_str(description),
            Self::Parser(parser) => parser.fmt(f),
        }
    }
}
