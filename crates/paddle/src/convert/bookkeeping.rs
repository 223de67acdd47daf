//! Attributes that any operator may carry without effect on its results.

use crate::code::Attribute;

/// After a weight's name, the attribute that holds its steps in a model that quantizes only weights.
pub(crate) const WEIGHT_SCALE_SUFFIX: &str = "_quant_scale";

/// Whether an attribute only records where an operator came from, or how Paddle should run it.
pub(crate) fn is_bookkeeping(name: &str) -> bool {
    let is_provenance = matches!(
        name,
        "op_role"
            | "op_role_var"
            | "op_namescope"
            | "op_callstack"
            | "op_device"
            | "struct_name"
            | "name_scope"
            | "origin_id"
            | "op_dist_attr"
            | "chunk_id"
            | "stop_gradient"
            | "trainable"
            | "is_distributed"
            | "skip_eager_deletion_vars"
    );
    let is_kernel_choice = matches!(
        name,
        "place"
            | "place_type"
            | "force_cpu"
            | "use_cudnn"
            | "use_gpudnn"
            | "use_mkldnn"
            | "use_onednn"
            | "mkldnn_data_type"
            | "onednn_data_type"
            | "workspace_size_MB"
            | "exhaustive_search"
            | "use_addto"
            | "force_fp32_output"
            | "use_quantizer"
            | "x_data_format"
            | "y_data_format"
            | "inplace"
            | "use_fast_math"
            | "force_backend"
    );
    // What oneDNN's INT8 kernels and the quantization tools note down.
    let is_quantizer_note = matches!(
        name,
        "Scale_in"
            | "Scale_in_eltwise"
            | "Scale_out"
            | "Scale_weights"
            | "Scale_x"
            | "Scale_y"
            | "scale_x"
            | "scale_y"
            | "scale_out"
            | "with_quant_attr"
            | "skip_quant"
            | "quantization_type"
            | "activation_bits"
            | "weight_bits"
            | "Input_scale"
            | "out_threshold"
    );
    // Such as `Input0_threshold`, a slot's observed range, or `x.min`, a variable's.
    let is_range =
        name.strip_suffix("_threshold").is_some_and(|slot| slot.ends_with(|c: char| c.is_ascii_digit()));
    let is_bound = name.ends_with(".min") || name.ends_with(".max");
    is_provenance || is_kernel_choice || is_quantizer_note || is_range || is_bound || name.starts_with('@')
}

/// Whether an attribute may go unread. Older releases save every fusion switch, turned off.
pub(super) fn is_inert(name: &str, value: &Attribute) -> bool {
    let is_off = match value {
        Attribute::Bool(flag) => !flag,
        Attribute::Text(text) => text.is_empty(),
        Attribute::Ints(list) => list.is_empty(),
        _ => false,
    };
    let is_fusion_setting = matches!(name, "fuse_alpha" | "fuse_beta" | "fuse_brelu_threshold");
    // The import applies these to the weight that they are named after.
    let is_weight_scale = name.ends_with(WEIGHT_SCALE_SUFFIX) || name == "quantize_weight_bits";
    // Few operators depend on `is_test`, and their converters read it.
    matches!(name, "is_test" | "name" | "persistable" | "bit_length")
        || is_fusion_setting
        || is_weight_scale
        || (name.starts_with("fuse") && is_off)
}
