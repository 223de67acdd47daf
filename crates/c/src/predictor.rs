//! `PD_Predictor`

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use umiak::Result;
use umiak_inference::{Handle, PADDLE_VERSION, Predictor};

use crate::arrays::{Array, IoInfo, array, boxed, cstr, strings};
use crate::boundary::{Bool, destroy, guarded, present};
use crate::config::Config;
use crate::tensor::{Tensor, type_number};
use crate::text::{Text, c_string};

#[unsafe(no_mangle)]
pub extern "C" fn PD_GetVersion() -> *const c_char {
    // PaddleSharp parses the first line.
    static TEXT: LazyLock<CString> = LazyLock::new(|| {
        c_string(format!("version: {PADDLE_VERSION}\numiak: {}\n", env!("CARGO_PKG_VERSION")))
    });
    TEXT.as_ptr()
}

/// The config stays the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorCreate(config: Option<&Config>) -> Option<Box<Predictor>> {
    guarded("PD_PredictorCreate", || Predictor::new(&present(config, "config")?.resolve()?).map(Box::new))
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorClone(predictor: Option<&Predictor>) -> Option<Box<Predictor>> {
    guarded("PD_PredictorClone", || Ok(Box::new(present(predictor, "predictor")?.sibling())))
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorDestroy(predictor: Option<Box<Predictor>>) {
    destroy("PD_PredictorDestroy", predictor);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorRun(predictor: Option<&Predictor>) -> Bool {
    guarded("PD_PredictorRun", || present(predictor, "predictor")?.run()).is_some().into()
}

/// Programs call these two after every run, and the arena is what makes the next one fast.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorClearIntermediateTensor(_: Option<&Predictor>) {}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorTryShrinkMemory(_: Option<&Predictor>) -> u64 {
    0
}

fn describe(handle: &Handle) -> *mut IoInfo {
    let declared = handle.declared();
    let shape = array(declared.shape.iter().map(|extent| extent.map_or(-1, |extent| extent as i64)));
    boxed(IoInfo { name: cstr(&declared.name), shape, dtype: type_number(declared.dtype) })
}

fn tensor(function: &str, find: impl FnOnce() -> Result<Handle>) -> Option<Box<Tensor>> {
    guarded(function, || find().map(Tensor::new).map(Box::new))
}

/// The same four functions for inputs and for outputs.
macro_rules! side {
    ($all:ident, $one:ident: $count:ident, $names:ident, $infos:ident, $handle:ident) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $count(predictor: Option<&Predictor>) -> usize {
            predictor.map_or(0, |predictor| predictor.$all().len())
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $names(predictor: Option<&Predictor>) -> *mut Array<*mut c_char> {
            strings(predictor.into_iter().flat_map(Predictor::$all).map(Handle::name))
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $infos(predictor: Option<&Predictor>) -> *mut Array<*mut IoInfo> {
            array(predictor.into_iter().flat_map(Predictor::$all).map(describe))
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $handle(predictor: Option<&Predictor>, name: Text) -> Option<Box<Tensor>> {
            tensor(stringify!($handle), || {
                present(predictor, "predictor")?.$one(&name.get().to_string_lossy())
            })
        }
    };
}

side!(inputs, input:
    PD_PredictorGetInputNum, PD_PredictorGetInputNames, PD_PredictorGetInputInfos, PD_PredictorGetInputHandle);
side!(outputs, output:
    PD_PredictorGetOutputNum, PD_PredictorGetOutputNames, PD_PredictorGetOutputInfos, PD_PredictorGetOutputHandle);
