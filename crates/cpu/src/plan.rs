//! A segment at one input size: its steps, and the place of each buffer.

use std::ops::Range;
use std::sync::Arc;

use umiak_ir::interpreter::Segment;
use umiak_ir::{DType, Graph, Result, Tensor};
use umiak_schedule::{
    Arena, Buffer, Formulas, Home, Lifetime, Output, Region, Schedule, Sizes, fuse, lay_out, trace,
};
use umiak_simd::Kernels;

use crate::bound::View;
use crate::chain::{Chain, bring_together};
use crate::constants::Constants;
use crate::select::{Selector, select};
use crate::spacing::Binder;
use crate::step::{Step, blame};
use crate::weights::Weights;

pub fn schedule(graph: &Graph, segment: &Segment, sizes: &mut Sizes) -> Result<(Schedule, Formulas)> {
    trace(sizes, || {
        let region = Region::new(graph, segment)?;
        lay_out(&region, &fuse(&region))
    })
}

/// A schedule, which holds at every size for which its formulas evaluate.
pub struct Traced {
    pub schedule: Schedule,
    pub formulas: Formulas,
    pub constants: Constants,
}

pub struct Plan {
    pub steps: Vec<Step>,
    pub stages: Vec<Stage>,
    /// For each working buffer.
    pub places: Vec<Place>,
    pub arena_bytes: usize,
    /// The address of each constant that a step reads. They belong to `_traced`.
    pub constants: Vec<usize>,
    pub outputs: Vec<Outcome>,
    _traced: Arc<Traced>,
}

/// Steps that all threads finish before the next begin: one, or a chain.
pub struct Stage {
    pub steps: Range<usize>,
    pub chain: Option<Chain>,
}

#[derive(Clone, Copy)]
pub enum Place {
    Arena(usize),
    Input(usize),
    Output(usize),
}

pub enum Outcome {
    Known(Tensor),
    Stored(DType, Vec<usize>),
}

impl Plan {
    /// `sizes` holds the values of the schedule's formulas.
    pub fn new(
        traced: Arc<Traced>,
        sizes: &Sizes,
        simd: &'static Kernels,
        weights: &Weights,
        threads: usize,
    ) -> Result<Self> {
        let Traced { schedule, constants, .. } = &*traced;
        let mut selector =
            Selector { simd, constants, weights, bytes: Vec::new(), steps: Vec::new(), origins: Vec::new() };
        let binder = Binder::spacing(schedule, sizes);
        for (index, working) in schedule.storage.working.iter().enumerate() {
            selector.add_buffer(working.dtype, &[binder.count(index, working.count)]).map_err(|error| {
                let writes = |task: &&umiak_schedule::Task| {
                    task.writes().any(|view| view.buffer == Buffer::Working(index))
                };
                blame(schedule.tasks.iter().find(writes).map_or(&[], |task| &task.origins), error)
            })?;
        }
        for task in schedule.tasks.iter().filter(|task| !task.fills_constant()) {
            umiak_ir::interrupt::check()?;
            select(&mut selector, task, &binder).map_err(|error| blame(&task.origins, error))?;
        }
        let Selector { bytes, mut steps, .. } = selector;
        bring_together(&mut steps);
        let home =
            |index: usize| schedule.storage.working.get(index).map_or(Home::Arena, |working| working.home);

        let (mut addresses, mut users) = (vec![0; constants.count()], vec![Vec::new(); bytes.len()]);
        for (position, step) in steps.iter().enumerate() {
            for view in step.views() {
                let size = constants.get(view.buffer).map(|tensor| tensor.bytes().len());
                match view.buffer {
                    Buffer::Constant(index) => {
                        addresses[index] = constants.aligned_base(index)?.expose_provenance()
                    }
                    Buffer::Working(index) if users[index].last() != Some(&position) => {
                        users[index].push(position)
                    }
                    Buffer::Working(_) => {}
                }
                let (Buffer::Working(index) | Buffer::Constant(index)) = view.buffer;
                assert!(
                    lies_within(view, size.unwrap_or_else(|| bytes[index])),
                    "{view:?} is outside its buffer"
                );
            }
        }
        let is_private = |buffer| matches!(buffer, Buffer::Working(index) if home(index) == Home::Arena && users[index].len() == 2);
        let stages = stages_of(&steps, &is_private, threads);

        let stage_of = |step: usize| stages.partition_point(|stage| stage.steps.end <= step);
        let lifetime = |index: usize| {
            let tasks = stage_of(*users[index].first()?)..=stage_of(*users[index].last()?);
            let is_window =
                |chain: &Chain| chain.inner_buffers().any(|buffer| buffer == Buffer::Working(index));
            let is_stored =
                home(index) == Home::Arena && !stages[*tasks.start()].chain.as_ref().is_some_and(is_window);
            is_stored
                .then(|| Lifetime { bytes: bytes[index].next_multiple_of(Arena::ALIGNMENT).into(), tasks })
        };
        let arena = Arena::pack(&Vec::from_iter((0..bytes.len()).map(lifetime)));
        let place = |index: usize| match home(index) {
            Home::Arena => Place::Arena(sizes.extent(arena.offsets[index])),
            Home::Input(position) => Place::Input(position),
            Home::Output(position) => Place::Output(position),
        };
        let outcome = |output: &Output| match output {
            Output::Known(known) => Outcome::Known(known.at(sizes)),
            Output::Stored(view) => Outcome::Stored(view.dtype, sizes.extents(&view.shape)),
        };
        Ok(Self {
            steps,
            stages,
            places: (0..bytes.len()).map(place).collect(),
            arena_bytes: sizes.extent(arena.bytes),
            constants: addresses,
            outputs: schedule.outputs.iter().map(outcome).collect(),
            _traced: traced,
        })
    }
}

fn stages_of(steps: &[Step], is_private: &dyn Fn(Buffer) -> bool, threads: usize) -> Vec<Stage> {
    let (mut stages, mut first) = (Vec::new(), 0);
    while first < steps.len() {
        let chain = Chain::find(&steps[first..], is_private, threads);
        let end = first + chain.as_ref().map_or(1, Chain::len);
        stages.push(Stage { steps: first..end, chain });
        first = end;
    }
    stages
}

/// The kernels trust their views, so each is checked once.
fn lies_within(view: &View, bytes: usize) -> bool {
    let spans =
        || view.shape.iter().zip(&view.strides).map(|(&extent, stride)| (extent as isize - 1) * stride);
    view.count() == 0
        || (view.offset + spans().map(|span| span.min(0)).sum::<isize>() >= 0
            && view.offset + spans().map(|span| span.max(0)).sum::<isize>()
                < (bytes / view.dtype.size()) as isize)
}
