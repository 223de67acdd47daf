//! The settings of `PD_Config` that change nothing here, and those that are refused.

use std::ffi::{c_char, c_void};

use crate::arrays::{Array, strings};
use crate::boundary::Bool;
use crate::config::{Config, getters, setters};
use crate::text::Text;

/// A pointer that is never read.
type Unread = *const c_void;

/// Each row is a switch's getters, whether it is on by default, and its setters with the state that each leaves.
macro_rules! switches {
    ($([$key:ident $(, $getter:ident)*] $default:literal {
        $($setter:ident($($argument:ident: $type:ty),*) => $state:expr;)*
    })*) => {$(
        const _: () = {
            const KEY: &str = stringify!($key);
            getters! {
                $key(config) -> Bool { (config.flipped.contains(KEY) != $default).into() }
                $($getter(config) -> Bool { $key(Some(config)) })*
            }
            setters! {$(
                $setter(config $(, $argument: $type)*) {
                    let is_on: bool = $state;
                    if is_on == $default { config.flipped.remove(KEY) } else { config.flipped.insert(KEY) };
                }
            )*}
        };
    )*};
}

switches! {
    [PD_ConfigIrOptim] true { PD_ConfigSwitchIrOptim(on: Bool) => on != 0; }
    [PD_ConfigUseFcPadding] true { PD_ConfigDisableFCPadding() => false; }
    [PD_ConfigMemoryOptimEnabled] false { PD_ConfigEnableMemoryOptim(on: Bool) => on != 0; }
    [PD_ConfigNewIREnabled] false { PD_ConfigEnableNewIR(on: Bool) => on != 0; }
    [PD_ConfigNewExecutorEnabled] false { PD_ConfigEnableNewExecutor(on: Bool) => on != 0; }
    [PD_ConfigGlogInfoDisabled] false { PD_ConfigDisableGlogInfo() => true; }
    [PD_ConfigProfileEnabled] false { PD_ConfigEnableProfile() => true; }
    [PD_ConfigCudnnEnabled] false { PD_ConfigEnableCudnn() => true; }
    [PD_ConfigThreadLocalStreamEnabled] false { PD_ConfigEnableGpuMultiStream() => true; }
    [PD_ConfigTensorRtOssEnabled] false { PD_ConfigEnableVarseqlen() => true; }
    [PD_ConfigONNXRuntimeEnabled] false {
        PD_ConfigEnableONNXRuntime() => true;
        PD_ConfigDisableONNXRuntime() => false;
    }
    [PD_ConfigMkldnnEnabled, PD_ConfigOnednnEnabled] false {
        PD_ConfigEnableMKLDNN() => true;
        PD_ConfigEnableONEDNN() => true;
    }
    [PD_ConfigMkldnnBfloat16Enabled, PD_ConfigOnednnBfloat16Enabled] false {
        PD_ConfigEnableMkldnnBfloat16() => true;
        PD_ConfigEnableOnednnBfloat16() => true;
    }
    [PD_ConfigMkldnnInt8Enabled, PD_ConfigOnednnInt8Enabled] false {
        PD_ConfigEnableMkldnnInt8() => true;
        PD_ConfigEnableOnednnInt8() => true;
    }
    [PD_ConfigTensorRtDynamicShapeEnabled] false {
        PD_ConfigSetTrtDynamicShapeInfo(
            _count: usize, _names: Unread, _ranks: Unread, _min: Unread, _max: Unread, _opt: Unread, _no_fp16: Bool
        ) => true;
    }
}

const TUNED: &str = "tuned shapes";
const NO_REBUILDS: &str = "no building at run time";

setters! {
    PD_ConfigEnableTunedTensorRtDynamicShape(config, file: Text, may_rebuild: Bool) {
        config.shape_range_path = file.get().into();
        config.flipped.insert(TUNED);
        if may_rebuild == 0 { config.flipped.insert(NO_REBUILDS) } else { config.flipped.remove(NO_REBUILDS) };
    }
}

getters! {
    PD_ConfigTunedTensorRtDynamicShape(config) -> Bool { config.flipped.contains(TUNED).into() }
    PD_ConfigTrtAllowBuildAtRuntime(config) -> Bool {
        (config.flipped.contains(TUNED) && !config.flipped.contains(NO_REBUILDS)).into()
    }
    PD_ConfigAllPasses(_config) -> *mut Array<*mut c_char> { strings([]) }
    PD_ConfigFractionOfGpuMemoryForPool(_config) -> f32 { 0.0 }
    PD_ConfigXpuDeviceId(_config) -> i32 { 0 }
    PD_ConfigNpuDeviceId(_config) -> i32 { 0 }
    PD_ConfigCustomDeviceId(_config) -> i32 { 0 }
    PD_ConfigUseXpu(_config) -> Bool { 0 }
    PD_ConfigUseNpu(_config) -> Bool { 0 }
    PD_ConfigUseCustomDevice(_config) -> Bool { 0 }
    PD_ConfigLiteEngineEnabled(_config) -> Bool { 0 }
    PD_ConfigTensorRtDlaEnabled(_config) -> Bool { 0 }
    PD_ConfigMkldnnQuantizerEnabled(_config) -> Bool { 0 }
}

/// These steer Paddle's own passes, caches and kernels.
macro_rules! harmless {
    ($($name:ident($($type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(_: Option<&mut Config> $(, _: $type)*) {}
    )*};
}

harmless! {
    PD_ConfigSetOptimCacheDir(Text);
    PD_ConfigUseOptimizedModel(Bool);
    PD_ConfigSwitchIrDebug(Bool);
    PD_ConfigEnableORTOptimization();
    PD_ConfigSetMkldnnCacheCapacity(i32);
    PD_ConfigSetOnednnCacheCapacity(i32);
    PD_ConfigSetMkldnnOp(usize, Unread);
    PD_ConfigSetOnednnOp(usize, Unread);
    PD_ConfigSetBfloat16Op(usize, Unread);
    PD_ConfigDisableTensorRtOPs(usize, Unread);
    PD_ConfigDeletePass(Text);
    PD_ConfigAppendPass(Text);
    PD_ConfigInsertPass(usize, Text);
    PD_ConfigPartiallyRelease();
}

/// They return nothing, so `PD_PredictorCreate` is what fails, with their name.
macro_rules! refused {
    ($($name:ident($($type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(config: Option<&mut Config> $(, _: $type)*) {
            if let Some(config) = config {
                config.refused.insert(stringify!($name));
            }
        }
    )*};
}

refused! {
    PD_ConfigEnableXpu(i32, Bool, Bool, Text, Text, Bool, Bool);
    PD_ConfigEnableNpu(i32);
    PD_ConfigEnableCustomDevice(Text, i32, i32);
    PD_ConfigEnableTensorRtDla(i32);
    PD_ConfigEnableLiteEngine(i32, Bool, usize, Unread, usize, Unread);
    PD_ConfigEnableMkldnnQuantizer();
    PD_ConfigSetExecStream(Unread);
}
