//! Loops, with free batches. The last input of each is its limit.

use umiak_ir::*;

use crate::graphs::{Example, Sketch};

fn linear(b: &mut Builder, x: Value, [weight, bias]: [Value; 2]) -> Result<Value> {
    let product = b.matmul(x, weight)?;
    b.add(product, bias)
}

fn parameters(s: &mut Sketch, depth: usize, width: usize) -> [Value; 2] {
    [s.weight(&[depth, width], depth), s.weight(&[width], 10)]
}

fn outputs(s: &mut Sketch, results: Vec<Value>) -> Result<()> {
    results.into_iter().for_each(|result| s.output("result", result));
    Ok(())
}

/// An attending recurrent decoder, as table models have. It takes `[batch, places, 24]`, and the token that ends it.
pub fn table_decoder(width: usize) -> Example {
    Example::new(|s| {
        let features = s.b.input("features", DType::F32, &[None, None, Some(24)])?;
        let (end, limit) = (s.b.input("end", DType::I64, &[])?, s.b.input("limit", DType::I64, &[])?);
        let [keys, query, score, from_input, from_state, classes] =
            [[24, width], [width, width], [width, 1], [24 + 50, 2 * width], [width, 2 * width], [width, 50]]
                .map(|[depth, width]| parameters(s, depth, width));
        let (keys, batch) = (linear(&mut s.b, features, keys)?, s.b.extent(features, 0)?);
        let (no, yes) = (s.b.scalar(DType::Bool, 0), s.b.scalar(DType::Bool, 1));
        let initial = [
            s.b.full(DType::F32, &operands![batch, width], 0)?,
            s.b.full(DType::I64, &[batch], 0)?,
            s.b.full(DType::I64, &operands![batch, 40], -1)?,
            no,
        ];
        let results = s.b.repeat(Some(limit), yes, &initial, |b, iteration, carried| {
            let query = linear(b, carried[0], query)?;
            let query = b.unsqueeze(query, &[1])?;
            let energy = b.add(keys, query)?;
            let energy = b.activation(Activation::Tanh, energy)?;
            let energy = linear(b, energy, score)?;
            let weights = b.op(Op::Softmax { axis: 1 }, &[energy])?;
            let weights = b.transpose_matrix(weights)?;
            let context = b.matmul(weights, features)?;
            let depth = b.int(50);
            let parts = [b.squeeze(context, &[1])?, b.op(Op::OneHot(DType::F32), &[carried[1], depth])?];
            let input = b.concat(&parts, 1)?;
            let gates = [linear(b, input, from_input)?, linear(b, carried[0], from_state)?];
            let gates = b.add(gates[0], gates[1])?;
            let gates = b.split(gates, 1, &[width, width])?;
            let gates =
                [b.activation(Activation::Sigmoid, gates[0])?, b.activation(Activation::Tanh, gates[1])?];
            let state = b.mul(gates[0], gates[1])?;
            let scores = linear(b, state, classes)?;
            let token = b.op(Op::ArgExtreme { largest: true, axis: 1, keep_axis: false }, &[scores])?;

            let (column, place) = (b.unsqueeze(token, &[1])?, b.binary(Binary::Mod, iteration, 40)?);
            let place = b.expand_like(place, column)?;
            let tokens = b.op(
                Op::ScatterElements { axis: 1, combine: Combine::Assign },
                &[carried[2], place, column],
            )?;
            let is_end = b.binary(Binary::Equal, tokens, end)?;
            let has_ended = b.reduce(Reduction::Max, is_end, &[1], false)?;
            let have_ended = b.reduce_all(Reduction::Min, has_ended)?;
            let breaks = b.branch(have_ended, |_, taken| Ok(vec![if taken { yes } else { carried[3] }]))?[0];
            let condition = b.unary(Unary::Not, breaks)?;
            Ok(LoopStep {
                condition,
                carried: vec![state, token, tokens, breaks],
                scanned: vec![scores, token],
            })
        })?;
        outputs(s, results)
    })
}

/// One exchange in each iteration, straight into a carried value, and values that swap. It takes `[batch, 128]`.
pub fn recurrence() -> Example {
    Example::new(|s| {
        let (x, limit) =
            (s.b.input("x", DType::F32, &[None, Some(128)])?, s.b.input("limit", DType::I64, &[])?);
        let (mut layer, yes, half) = (parameters(s, 128, 128), s.b.scalar(DType::Bool, 1), s.b.mul(x, 0.5)?);
        layer[0] = s.b.mul(layer[0], 0.5)?;
        let results = s.b.repeat(Some(limit), yes, &[x, x, half], |b, iteration, carried| {
            let next = linear(b, carried[0], layer)?;
            let next = b.activation(Activation::Tanh, next)?;
            let sum = b.reduce(Reduction::Mean, next, &[1], true)?;
            Ok(LoopStep {
                condition: yes,
                carried: vec![next, carried[2], carried[1]],
                scanned: vec![sum, iteration],
            })
        })?;
        outputs(s, results)
    })
}

/// Every other kind of part. It takes `[batch, 6, 70]`, and looks up row `iteration` of a table of twelve.
pub fn assorted() -> Example {
    Example::new(|s| {
        let (x, limit) =
            (s.b.input("x", DType::F32, &[None, Some(6), Some(70)])?, s.b.input("limit", DType::I64, &[])?);
        let (table, scale, bias) = (s.weight(&[12, 70], 1), s.weight(&[70], 1), s.weight(&[70], 1));
        let pairs = s.b.tensor(Tensor::new(&[3, 2], vec![0i64, 5, -1, 2, 0, 5]));
        let (updates, yes) = (s.weight(&[3, 70], 1), s.b.scalar(DType::Bool, 1));
        let results = s.b.repeat(Some(limit), yes, &[x], |b, iteration, carried| {
            b.set_origin(Origin { operator: "embedding".into(), ..Origin::default() });
            let row = b.gather(table, iteration, 0)?;
            b.set_origin(Origin::default());
            let sum = b.add(carried[0], row)?;
            let normal = b.op(Op::LayerNorm { axis: 2, epsilon: 1e-5 }, &[sum, scale, bias])?;
            let next = b.op(Op::RmsNorm { axis: 2, epsilon: 1e-5 }, &[normal, scale])?;
            let (turned, batch) = (b.transpose_matrix(next)?, b.extent(next, 0)?);
            let least = b.op(Op::ArgExtreme { largest: false, axis: 1, keep_axis: true }, &[next])?;
            let (squares, numbers) = (b.matmul(next, turned)?, b.iota(batch)?);
            let scanned = vec![
                b.op(Op::LogSoftmax { axis: 1 }, &[squares])?,
                b.gather_elements(next, least, 1)?,
                b.op(Op::GatherNd, &[next, pairs])?,
                b.op(Op::ScatterNd { combine: Combine::Assign }, &[next, pairs, updates])?,
                b.reduce(Reduction::Max, next, &[0, 2], false)?,
                b.reduce(Reduction::Sum, least, &[2], false)?,
                b.add(numbers, iteration)?,
                b.shape_of(next)?,
                b.less(next, 0.0)?,
            ];
            Ok(LoopStep { condition: yes, carried: vec![next], scanned })
        })?;
        outputs(s, results)
    })
}

/// A query that keeps attending to one memory, in FP16. It takes that, `[batch, 2, 90, 32]`.
pub fn reader() -> Example {
    let example = Example::new(|s| {
        let memory = s.b.input("memory", DType::F32, &[None, Some(2), Some(90), Some(32)])?;
        let (limit, batch) = (s.b.input("limit", DType::I64, &[])?, s.b.extent(memory, 0)?);
        let (mask, yes) = (s.weight(&[90], 1), s.b.scalar(DType::Bool, 1));
        let query = s.b.full(DType::F32, &operands![batch, 2, 1, 32], 0.5)?;
        let results = s.b.repeat(Some(limit), yes, &[query], |b, _, carried| {
            let next = b.op(Op::Attention { scale: 0.7 }, &[carried[0], memory, memory, mask])?;
            Ok(LoopStep { condition: yes, carried: vec![next], scanned: vec![next] })
        })?;
        outputs(s, results)
    });
    example.in_half()
}

/// A decoder that appends to its keys, its values and its tokens. It takes the first keys, `[batch, 2, length, 32]`.
pub fn cached_decoder(batch: Option<usize>) -> Example {
    Example::new(|s| {
        let cache = s.b.input("cache", DType::F32, &[batch, Some(2), None, Some(32)])?;
        let limit = s.b.input("limit", DType::I64, &[])?;
        let layers = [(); 3].map(|()| parameters(s, 64, 64));
        let (batch, yes) = (s.b.extent(cache, 0)?, s.b.scalar(DType::Bool, 1));
        let (x, tokens) = (
            s.b.full(DType::F32, &operands![batch, 1, 64], 0.5)?,
            s.b.full(DType::I64, &operands![batch, 1], 0)?,
        );
        let results = s.b.repeat(Some(limit), yes, &[x, cache, cache, tokens], |b, iteration, carried| {
            let mut heads = Vec::new();
            for layer in layers {
                let projected = linear(b, carried[0], layer)?;
                let split = b.reshape(projected, &operands![batch, 1, 2, 32])?;
                heads.push(b.transpose(split, &[0, 2, 1, 3])?);
            }
            let (keys, values) =
                (b.concat(&[carried[1], heads[1]], 2)?, b.concat(&[carried[2], heads[2]], 2)?);
            let attended = b.op(Op::Attention { scale: 0.2 }, &[heads[0], keys, values])?;
            let next = b.reshape(attended, &operands![batch, 1, 64])?;
            let token = b.expand(iteration, &operands![batch, 1])?;
            let token = b.add(token, 3)?;
            let tokens = b.concat(&[carried[3], token], 1)?;
            // The earlier version is still read after the longer one is made.
            let oldest = b.reduce(Reduction::Max, carried[1], &[2], false)?;
            // It ends after 17 iterations, as only the GPU knows.
            let longest = b.reduce_all(Reduction::Max, tokens)?;
            let condition = b.less(longest, 19)?;
            Ok(LoopStep { condition, carried: vec![next, keys, values, tokens], scanned: vec![oldest] })
        })?;
        outputs(s, results)
    })
}
