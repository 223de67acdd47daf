//! The forms of operators that reduce, select or make elements.

use umiak_ir::{Combine, DType, Distribution, Reduction, Tensor, Type};

use super::{Form, Lack, Operand, Site, Spelling, require};

pub fn reduce(site: &Site, kind: Reduction, axes: &[usize], keep_axes: bool) -> Spelling {
    require(site.dtype() != DType::Bool)?;
    // Runtimes have faster kernels for global pooling, and keep their own layouts through it.
    let is_pooling =
        matches!(site.dtype(), DType::F16 | DType::F32) && keep_axes && axes == [2, 3] && site.rank() == 4;
    match kind {
        Reduction::Mean if is_pooling => Ok(site.plain("GlobalAveragePool")),
        Reduction::Max if is_pooling => Ok(site.plain("GlobalMaxPool")),
        _ => {
            let form = site.plain(&format!("Reduce{kind:?}")).with("keepdims", keep_axes);
            Ok(site.with_axes(form, axes, if kind == Reduction::Sum { 13 } else { 18 }))
        }
    }
}

pub fn cumulative_sum(site: &Site, axis: usize, exclusive: bool, reverse: bool) -> Spelling {
    site.since(11)?;
    let form = site.plain("CumSum").operand(Tensor::scalar(axis as i64));
    Ok(form.with_if(exclusive, "exclusive", true).with_if(reverse, "reverse", true))
}

pub fn top_k(site: &Site, axis: usize, largest: bool) -> Spelling {
    site.since(if largest { 10 } else { 11 })?;
    let k = match site.graph.constant_ints(site.inputs[1]) {
        Some(k) => Tensor::vector(&k).into(),
        None => site
            .with_axes(Form::new("Unsqueeze", &site.inputs[1..]), &[0], 13)
            .giving(Type::fixed(DType::I64, &[1])),
    };
    Ok(site.on_first("TopK").operand(k).with("axis", axis).with_if(!largest, "largest", false))
}

pub fn gather_nd(site: &Site) -> Spelling {
    site.since(11).map(|()| site.on_first("GatherND").operand(site.cast(site.inputs[1], DType::I64)))
}

/// `ScatterElements` along an axis, or else `ScatterND`.
pub fn scatter(site: &Site, axis: Option<usize>, combine: Combine) -> Spelling {
    let (opset, reduction) = match combine {
        Combine::Assign => (11, None),
        Combine::Add => (16, Some("add")),
        Combine::Mul => (16, Some("mul")),
        Combine::Max => (18, Some("max")),
        Combine::Min => (18, Some("min")),
    };
    site.since(opset)?;
    let form = match axis {
        Some(axis) => site.plain("ScatterElements").with("axis", axis),
        None => {
            site.on_first("ScatterND").operand(site.cast(site.inputs[1], DType::I64)).operand(site.inputs[2])
        }
    };
    match (reduction, site.dtype()) {
        (None, _) => Ok(form),
        // ONNX Runtime registers these kernels, but they throw.
        (_, DType::F16) => Err(Lack::Type(DType::F32)),
        (Some(reduction), _) => Ok(form.with("reduction", reduction)),
    }
}

/// ONNX counts a negative index from the end, so such an index is replaced by the depth.
pub fn one_hot(site: &Site, dtype: DType) -> Spelling {
    require(site.rank() > 0 && site.dtype() == DType::I64 && matches!(dtype, DType::F32 | DType::I64))?;
    let (indices, depth) = (site.inputs[0], site.inputs[1]);
    let ty = site.graph.ty(indices);
    let is_negative = site.on_first("Less").operand(Tensor::scalar(0i64));
    let is_negative = is_negative.giving(Type::new(DType::Bool, ty.shape.clone()));
    let positive =
        Form::new("Where", &[]).operand(is_negative).operand(depth).operand(indices).giving(ty.clone());
    Ok(Form::new("OneHot", &[])
        .operand(positive)
        .operand(depth)
        .operand(Tensor::vector(&[0i64, 1]).cast(dtype)))
}

/// ONNX gives one row for each axis, where the IR has one for each element.
pub fn non_zero(site: &Site) -> Spelling {
    require(site.rank() > 0)?;
    let by_axis = Type::new(DType::I64, site.result_type().shape.iter().rev().cloned().collect());
    let positions = Form::new("NonZero", &[]).operand(site.cast(site.inputs[0], DType::Bool)).giving(by_axis);
    Ok(Form::new("Transpose", &[]).operand(positions).with("perm", &[1usize, 0][..]))
}

pub fn random(site: &Site, distribution: Distribution, dtype: DType, seed: u64) -> Spelling {
    require(dtype != DType::F16)?;
    let form = match site.graph.constant_ints(site.inputs[0]).filter(|shape| !shape.is_empty()) {
        Some(shape) => Form::new(&format!("Random{distribution:?}"), &[]).with("shape", &shape[..]),
        None => {
            let zeros = Form::new("Expand", &[]).operand(Tensor::zeros(dtype, &[])).operand(site.inputs[0]);
            let like: Operand = zeros.giving(site.result_type().clone());
            Form::new(&format!("Random{distribution:?}Like"), &[]).operand(like)
        }
    };
    Ok(form.with("dtype", dtype).with_if(seed != 0, "seed", seed as f32))
}
