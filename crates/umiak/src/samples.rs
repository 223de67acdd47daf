//! Made-up inputs that a model accepts.

use fastrand::Rng;
use umiak_ir::{
    DType, ErrorKind, Graph, Op, Port, Result, Tensor, Uses, Value, element_count, ensure, error, specialize,
};

/// Extents to try on the dynamic axes after the first: for an image, its height and width. Most
/// networks halve their input five times, and text recognisers need a height of 32 or 48.
const EXTENTS: [[usize; 2]; 9] =
    [[64, 96], [96, 128], [48, 160], [48, 320], [32, 96], [32, 160], [224, 224], [640, 640], [4, 6]];

/// For all inputs together. The shapes may come from a file, so they could be of any size.
const MAX_ELEMENTS: usize = 1 << 30;

/// Two sets of inputs whose dynamic axes differ, or one set if there are no such axes.
pub(crate) fn two_sizes(graph: &Graph) -> Result<Vec<Vec<Tensor>>> {
    let first = fitting_shapes(graph, 1).next().ok_or_else(no_size_fits)?;
    let in_pairs = || fitting_shapes(graph, 2);
    let second = in_pairs().nth(1).or_else(|| in_pairs().next()).or_else(|| fitting_shapes(graph, 1).nth(1));
    let sizes = [first.clone()].into_iter().chain(second.filter(|second| *second != first));
    sizes.zip(1..).map(|(shapes, seed)| with_shapes(graph, &shapes, seed)).collect()
}

fn no_size_fits() -> umiak_ir::Error {
    error!(
        Input,
        "no usual size suits the model's dynamic axes; give --input-shape, or real inputs with --input"
    )
}

/// Input shapes that the graph accepts, with `batch` on each dynamic first axis.
pub(crate) fn fitting_shapes(graph: &Graph, batch: usize) -> impl Iterator<Item = Vec<Vec<usize>>> {
    let shapes = move |extents: [usize; 2]| {
        let shape = |value: Value| {
            let rank = graph.rank(value);
            let guess = |axis: usize| match axis {
                0 => batch,
                1 if rank == 4 => 3,
                _ => extents[usize::from(rank > 3 && axis == rank - 1)],
            };
            (0..rank).map(|axis| graph.known_extent(value, axis).unwrap_or(guess(axis))).collect()
        };
        graph.inputs().iter().map(|port| shape(port.value)).collect::<Vec<_>>()
    };
    // Any other failure comes again, with its message, when the graph is run.
    let fits =
        |shapes: &Vec<_>| !specialize(graph, shapes).is_err_and(|error| error.kind() == ErrorKind::Input);
    EXTENTS.into_iter().map(shapes).filter(fits)
}

/// Seeded values in the range that each input's use or name suggests.
pub(crate) fn with_shapes(graph: &Graph, shapes: &[Vec<usize>], seed: u64) -> Result<Vec<Tensor>> {
    let elements = shapes.iter().try_fold(0usize, |sum, shape| sum.checked_add(element_count(shape)?));
    ensure!(
        elements.is_some_and(|count| count <= MAX_ELEMENTS),
        Input,
        "inputs of the shapes {shapes:?} are too large to make up; the limit is 2^30 elements"
    );
    let (mut rng, uses) = (Rng::with_seed(seed), graph.uses());
    let image = shapes.iter().find(|shape| shape.len() == 4).map_or([640, 640], |shape| [shape[2], shape[3]]);
    let steps = shapes.iter().filter_map(|shape| shape.get(1)).min().copied().unwrap_or(1).clamp(1, 8);
    let fill = |(port, shape): (&Port, &Vec<usize>)| {
        let owner = port.name.strip_suffix(umiak_paddle::OFFSETS_SUFFIX);
        if let Some(owner) = graph.inputs().iter().position(|input| Some(input.name.as_str()) == owner) {
            // One sequence, or as many of equal length as the shape has room for.
            let (rows, count) = (shapes[owner][0], shape[0].max(2) - 1);
            return Tensor::vector(&Vec::from_iter((0..=count).map(|end| (end * rows / count) as i64)));
        }
        let dtype = graph.dtype(port.value);
        let bound = if dtype.is_integer() { index_bound(graph, &uses, port.value, 0) } else { None };
        let draw = |offset: usize| match (port.name.as_str(), bound) {
            (_, Some(bound)) => rng.usize(..bound.max(1)) as f64,
            // PaddleDetection's names for an image's height, width and scale.
            ("im_shape" | "im_size" | "im_info", _) => {
                image.get(offset % shape.last().unwrap_or(&1)).map_or(1.0, |&extent| extent as f64)
            }
            ("scale_factor", _) => 1.0,
            (name, _) if name.contains("mask") => f64::from(offset == 0 || rng.u8(..8) != 0),
            _ if dtype.is_float() => rng.f64() * 2.0 - 1.0,
            _ if dtype == DType::Bool => f64::from(rng.bool()),
            _ if dtype == DType::U8 => f64::from(rng.u8(..)),
            // Other integers are mostly lengths and counts.
            _ => rng.usize(1..=steps) as f64,
        };
        Tensor::new(shape, (0..shape.iter().product()).map(draw).collect()).cast(dtype)
    };
    Ok(graph.inputs().iter().zip(shapes).map(fill).collect())
}

/// The smallest table that `value` indexes, directly or after a few rearrangements.
fn index_bound(graph: &Graph, uses: &Uses, value: Value, distance: usize) -> Option<usize> {
    let bound = |&reader| {
        let node = graph.node(reader);
        let passes_on = node.op.is_view_or_transpose() || matches!(node.op, Op::Cast(_) | Op::Slice { .. });
        match node.op {
            Op::Gather { axis } | Op::GatherElements { axis } if node.inputs[1] == value => {
                graph.known_extent(node.inputs[0], axis)
            }
            Op::OneHot(_) if node.inputs[0] == value => graph.known_extent(node.output(), graph.rank(value)),
            // The check for negative indices.
            Op::Where if node.inputs[2] == value && distance < 4 => {
                index_bound(graph, uses, node.output(), distance + 1)
            }
            _ if passes_on && node.inputs[0] == value && distance < 4 => {
                index_bound(graph, uses, node.output(), distance + 1)
            }
            _ => None,
        }
    };
    uses.readers(value).iter().filter_map(bound).min()
}

#[cfg(test)]
mod tests {
    use umiak_ir::Builder;

    use super::*;

    #[test]
    fn token_ids_stay_inside_their_table_and_come_in_two_sizes() {
        let mut b = Builder::new();
        let ids = b.input("ids", DType::I64, &[None, None]).unwrap();
        let (table, narrow) =
            (b.tensor(Tensor::zeros(DType::F32, &[3, 8])), b.cast(ids, DType::I32).unwrap());
        let words = b.gather(table, narrow, 0).unwrap();
        b.output("words", words);
        let sets = two_sizes(&b.finish()).unwrap();
        assert_eq!((sets[0][0].shape(), sets[1][0].shape()), (&[1, 64][..], &[2, 96][..]));
        let ids = sets[1][0].to_i64s();
        assert_eq!((ids.iter().min(), ids.iter().max()), (Some(&0), Some(&2)));
    }

    #[test]
    fn a_height_that_the_model_needs_is_found() {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, &[None, Some(3), None, None]).unwrap();
        let column = b.tensor(Tensor::new(&[48, 1], vec![2.0f32; 48]));
        let y = b.mul(x, column).unwrap();
        b.output("y", y);
        let sets = two_sizes(&b.finish()).unwrap();
        assert_eq!((sets[0][0].shape(), sets[1][0].shape()), (&[1, 3, 48, 160][..], &[2, 3, 48, 320][..]));
    }
}
