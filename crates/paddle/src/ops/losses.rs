//! Losses, which models also use as scores.

use umiak_ir::{Activation, Builder, DType, Op, Reduction, Result, Value, bail};

use super::axes::resolve_axis;
use super::indices::from_start;
use crate::convert::{Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multi(
        "cross_entropy_with_softmax softmax_with_cross_entropy",
        "input|Logits label -> softmax loss",
        cross_entropy,
    )
    .ignoring("numeric_stable_mode"),
    Operator::new("cross_entropy cross_entropy2", "x label -> y", |b, op| {
        let logs = b.log(op.input("x")?)?;
        surprise(b, op, logs, resolve_axis(-1, b.rank(logs))?)
    }),
    Operator::multi("nll_loss", "input|X label weight -> out total_weight", negative_log_likelihood),
    Operator::new("bce_loss", "input|X label -> out", |b, op| binary_entropy(b, op, 0.0, -100.0)),
    Operator::new("log_loss", "input|Predicted label|Labels -> out|Loss", |b, op| {
        binary_entropy(b, op, op.attr("epsilon")?, f64::NEG_INFINITY)
    }),
    Operator::new("sigmoid_cross_entropy_with_logits", "x label pos_weight -> out", entropy_of_logits)
        .restricted("`pos_weight` is refused."),
    Operator::new("kldiv_loss", "x label|Target -> out|Loss", divergence),
    Operator::multi("huber_loss", "input|X label|Y -> out residual", huber),
    Operator::new("hinge_loss", "logits labels -> loss", hinge),
    Operator::new("label_smooth", "label|X prior_dist -> out", smooth_labels),
];

fn cross_entropy(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let x = op.input("input")?;
    let axis = resolve_axis(op.attr_or("axis", -1)?, b.rank(x))?;
    let (probabilities, logs) = match op.attr_or("use_softmax", true)? {
        true => (b.op(Op::Softmax { axis }, &[x])?, b.op(Op::LogSoftmax { axis }, &[x])?),
        false => (x, b.log(x)?),
    };
    Ok(vec![("softmax", probabilities), ("loss", surprise(b, op, logs, axis)?)])
}

/// The labels as int64, with 0 for those that are ignored, and which those are.
fn classes(b: &mut Builder, op: &PaddleOp) -> Result<(Value, Value)> {
    let label = b.cast(op.input("label")?, DType::I64)?;
    let is_ignored = b.equal(label, op.attr_or("ignore_index", -100i64)?)?;
    let classes = b.select(is_ignored, 0, label)?;
    Ok((from_start(b, classes)?, is_ignored))
}

/// The cross entropy of the labels, given the logarithms of the probabilities.
fn surprise(b: &mut Builder, op: &PaddleOp, logs: Value, axis: usize) -> Result<Value> {
    let surprises = b.neg(logs)?;
    if op.attr_or("soft_label", false)? {
        op.ignore(&["ignore_index"]);
        let weighted = b.mul(surprises, op.input("label")?)?;
        return b.reduce(Reduction::Sum, weighted, &[axis], true);
    }
    let (classes, is_ignored) = classes(b, op)?;
    let missing = Vec::from_iter((b.rank(classes) < b.rank(logs)).then_some(axis));
    let classes = b.unsqueeze(classes, &missing)?;
    let picked = b.gather_elements(surprises, classes, axis)?;
    let picked = b.squeeze(picked, &missing)?;
    b.select(is_ignored, 0, picked)
}

fn negative_log_likelihood(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (x, (classes, is_ignored)) = (op.input("input")?, classes(b, op)?);
    let weights = match op.optional_input("weight")? {
        Some(by_class) => b.gather(by_class, classes, 0)?,
        None => b.scalar(b.dtype(x), 1),
    };
    let (weights, surprises) = (b.select(is_ignored, 0, weights)?, surprise(b, op, x, 1)?);
    let (losses, total_weight) = (b.mul(surprises, weights)?, b.reduce_all(Reduction::Sum, weights)?);
    let (total, is_weightless) = (b.reduce_all(Reduction::Sum, losses)?, b.equal(total_weight, 0)?);
    let divisor = b.select(is_weightless, 1, total_weight)?;
    Ok(match op.attr_or("reduction", String::from("mean"))?.as_str() {
        "none" => vec![("out", losses)],
        "sum" => vec![("out", total), ("total_weight", total_weight)],
        _ => vec![("out", b.div(total, divisor)?), ("total_weight", total_weight)],
    })
}

/// `epsilon` is added to each probability, and its logarithm is at least `lowest`.
fn binary_entropy(b: &mut Builder, op: &PaddleOp, epsilon: f64, lowest: f64) -> Result<Value> {
    let (x, label) = (op.input("input")?, op.input("label")?);
    let outcomes = [(x, label), (b.sub(1, x)?, b.sub(1, label)?)];
    outcomes.into_iter().try_fold(b.scalar(b.dtype(x), 0), |loss, (probability, share)| {
        let padded = b.add(probability, epsilon)?;
        let log = b.log(padded)?;
        let log = b.max(log, lowest)?;
        let term = b.mul(share, log)?;
        b.sub(loss, term)
    })
}

fn entropy_of_logits(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, label) = (op.input("x")?, op.input("label")?);
    let (smooth, explained) = (b.activation(Activation::Softplus, x)?, b.mul(x, label)?);
    let (losses, counts) =
        (b.sub(smooth, explained)?, b.not_equal(label, op.attr_or("ignore_index", -100i64)?)?);
    let losses = b.select(counts, losses, 0)?;
    if !op.attr_or("normalize", false)? {
        return Ok(losses);
    }
    let ones = b.cast(counts, b.dtype(x))?;
    let count = b.reduce_all(Reduction::Sum, ones)?;
    let count = b.max(count, 1)?;
    b.div(losses, count)
}

/// Kullback and Leibler's, with `x` as logarithms.
fn divergence(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, label) = (op.input("x")?, op.input("label")?);
    let (target, log) =
        if op.attr_or("log_target", false)? { (b.exp(label)?, label) } else { (label, b.log(label)?) };
    let (gap, is_impossible) = (b.sub(log, x)?, b.less_equal(target, 0)?);
    let terms = b.mul(target, gap)?;
    let terms = b.select(is_impossible, 0, terms)?;
    match op.attr_or("reduction", String::from("mean"))?.as_str() {
        "none" => Ok(terms),
        "sum" => b.reduce_all(Reduction::Sum, terms),
        "mean" => b.reduce_all(Reduction::Mean, terms),
        "batchmean" => {
            let by_sample = b.reduce(Reduction::Sum, terms, &Vec::from_iter(1..b.rank(terms)), false)?;
            b.reduce_all(Reduction::Mean, by_sample)
        }
        other => bail!(Unsupported, "the reduction `{other}` is not supported"),
    }
}

/// Half the squared residual up to `delta`, and linear from there.
fn huber(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let residual = b.sub(op.input("label")?, op.input("input")?)?;
    let distance = b.abs(residual)?;
    let slope = b.min(distance, op.attr::<f64>("delta")?)?;
    let half = b.mul(slope, 0.5)?;
    let run = b.sub(distance, half)?;
    Ok(vec![("out", b.mul(slope, run)?), ("residual", residual)])
}

/// The labels are 0 or 1.
fn hinge(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let doubled = b.mul(op.input("labels")?, 2)?;
    let signs = b.sub(doubled, 1)?;
    let margin = b.mul(op.input("logits")?, signs)?;
    let shortfall = b.sub(1, margin)?;
    b.relu(shortfall)
}

/// Without a prior, all classes are equally likely.
fn smooth_labels(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (label, share) = (op.input("label")?, op.attr_or("epsilon", 0.0)?);
    let spread = match op.optional_input("prior_dist")? {
        Some(prior) => b.flatten(prior).and_then(|prior| b.mul(prior, share))?,
        None => {
            let count = b.extent(label, b.rank(label).saturating_sub(1))?;
            let count = b.cast(count, b.dtype(label))?;
            b.div(share, count)?
        }
    };
    let kept = b.mul(label, 1.0 - share)?;
    b.add(kept, spread)
}
