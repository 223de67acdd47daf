//! `PD_Config`: the settings that are honoured.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char};

use umiak::Result;
use umiak_inference::{Gpu, Precision, Source};
use umiak_ir::{bail, error};

use crate::arrays::{Array, cstr, malloced};
use crate::boundary::{Bool, destroy};
use crate::text::{Text, list, path};

/// Paddle's own default.
const POOL_MB: u64 = 100;

/// Values are kept as they were given, and judged when a predictor is made.
#[derive(Default)]
pub struct Config {
    model_dir: CString,
    prog_file: CString,
    params_file: CString,
    in_memory: Option<(Vec<u8>, Vec<u8>)>,
    /// The pool in MB, the device and the precision.
    gpu: Option<(u64, i32, i32)>,
    tensorrt_precision: Option<i32>,
    threads: Option<i32>,
    collects_shape_ranges: bool,
    pub(crate) shape_range_path: CString,
    /// Those that change nothing, and are not as they are by default.
    pub(crate) flipped: BTreeSet<&'static str>,
    /// The functions that asked for something which Umiak lacks.
    pub(crate) refused: BTreeSet<&'static str>,
}

impl Config {
    pub(crate) fn resolve(&self) -> Result<umiak_inference::Config> {
        if let Some(function) = self.refused.first() {
            bail!(
                Unsupported,
                "{function} is not supported: Umiak runs whole models on the CPU or an NVIDIA GPU"
            );
        }
        let source = match self.in_memory.clone() {
            Some((graph, weights)) => Source::Memory { graph, weights },
            None if self.prog_file.is_empty() => Source::from_pair(path(&self.model_dir), Default::default()),
            None => Source::from_pair(path(&self.prog_file), path(&self.params_file)),
        };
        let gpu = |(_, device, precision): (u64, i32, i32)| {
            let device = usize::try_from(device).map_err(|_| error!(Input, "there is no GPU {device}"))?;
            Precision::from_number(precision).map(|precision| Gpu { device, precision })
        };
        Ok(umiak_inference::Config {
            source,
            gpu: self.gpu.map(gpu).transpose()?,
            tensorrt: self.tensorrt_precision.map(Precision::from_number).transpose()?,
            threads: self.threads.unwrap_or(1),
            shape_ranges: self.collects_shape_ranges.then(|| path(&self.shape_range_path)),
        })
    }

    fn summary(&self) -> String {
        let model = if self.prog_file.is_empty() { &self.model_dir } else { &self.prog_file };
        let model = if self.in_memory.is_some() { "in memory".into() } else { model.to_string_lossy() };
        let device = self.gpu.map_or("cpu".into(), |(_, device, _)| format!("gpu:{device}"));
        format!("model: {model}\ndevice: {device}\nthreads: {}\n", self.threads.unwrap_or(1))
    }
}

/// Functions that change a config, unless it is null.
macro_rules! setters {
    ($($name:ident($config:ident $(, $argument:ident: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(config: Option<&mut Config> $(, $argument: $type)*) {
            if let Some($config) = config $body
        }
    )*};
}

/// Functions that read a config. Null reads as a new one.
macro_rules! getters {
    ($($name:ident($config:ident) -> $type:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(config: Option<&Config>) -> $type {
            static NEW: std::sync::LazyLock<Config> = std::sync::LazyLock::new(Config::default);
            let $config = config.unwrap_or_else(|| &NEW);
            $body
        }
    )*};
}

pub(crate) use {getters, setters};

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigCreate() -> Box<Config> {
    Box::default()
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigDestroy(config: Option<Box<Config>>) {
    destroy("PD_ConfigDestroy", config);
}

setters! {
    PD_ConfigSetModel(config, graph: Text, weights: Text) {
        (config.prog_file, config.params_file, config.in_memory) = (graph.get().into(), weights.get().into(), None);
    }
    PD_ConfigSetModelDir(config, folder: Text) {
        (config.model_dir, config.in_memory) = (folder.get().into(), None);
    }
    PD_ConfigSetProgFile(config, graph: Text) {
        (config.prog_file, config.in_memory) = (graph.get().into(), None);
    }
    PD_ConfigSetParamsFile(config, weights: Text) {
        config.params_file = weights.get().into();
    }
    PD_ConfigSetModelBuffer(config, graph: *const u8, graph_size: usize, weights: *const u8, weights_size: usize) {
        // SAFETY: the caller vouches for both sizes.
        config.in_memory = Some(unsafe { (list(graph, graph_size).to_vec(), list(weights, weights_size).to_vec()) });
    }
    PD_ConfigEnableUseGpu(config, pool_mb: u64, device: i32, precision: i32) {
        config.gpu = Some((pool_mb, device, precision));
    }
    PD_ConfigDisableGpu(config) {
        (config.gpu, config.tensorrt_precision) = (None, None);
    }
    PD_ConfigEnableTensorRtEngine(
        config, _workspace: i64, _batch: i32, _subgraph: i32, precision: i32, _is_static: Bool, _calibrates: Bool
    ) {
        config.tensorrt_precision = Some(precision);
    }
    PD_ConfigSetCpuMathLibraryNumThreads(config, threads: i32) {
        config.threads = Some(threads);
    }
    PD_ConfigCollectShapeRangeInfo(config, file: Text) {
        (config.collects_shape_ranges, config.shape_range_path) = (true, file.get().into());
    }
}

getters! {
    PD_ConfigGetModelDir(config) -> *const c_char { config.model_dir.as_ptr() }
    PD_ConfigGetProgFile(config) -> *const c_char { config.prog_file.as_ptr() }
    PD_ConfigGetParamsFile(config) -> *const c_char { config.params_file.as_ptr() }
    PD_ConfigModelFromMemory(config) -> Bool { config.in_memory.is_some().into() }
    PD_ConfigUseGpu(config) -> Bool { config.gpu.is_some().into() }
    PD_ConfigGpuDeviceId(config) -> i32 { config.gpu.map_or(0, |(_, device, _)| device) }
    PD_ConfigMemoryPoolInitSizeMb(config) -> i32 { config.gpu.map_or(POOL_MB, |(pool_mb, ..)| pool_mb) as i32 }
    PD_ConfigTensorRtEngineEnabled(config) -> Bool { config.tensorrt_precision.is_some().into() }
    PD_ConfigGetCpuMathLibraryNumThreads(config) -> i32 { config.threads.unwrap_or(1) }
    PD_ConfigShapeRangeInfoCollected(config) -> Bool { config.collects_shape_ranges.into() }
    // A copy, because the Go binding frees it.
    PD_ConfigShapeRangeInfoPath(config) -> *mut c_char { malloced(&config.shape_range_path) }
    PD_ConfigIsValid(config) -> Bool { config.refused.is_empty().into() }
    PD_ConfigSummary(config) -> *mut Array<u8> { cstr(&config.summary()) }
}
