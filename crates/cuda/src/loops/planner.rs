//! Turns the tasks of a body into the parts of a resident loop, and gives their values places.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Class, Combine, DType, Node, Op, Origin, Reduction, Result, Tensor};
use umiak_schedule::{
    Buffer, Expression, Home, Operand, Output, Schedule, Sink, Size, Storage, Task, Term, View, Work,
    product, row_major, widened,
};

use super::part::{Job, Part, cycles, instructions};
use super::resident::{Residence, ResidentLoop};
use super::rounds::rounds;
use crate::emit::emit;
use crate::select::select;
use crate::step::{Kernel, Step, Target};
use crate::variants::Variant;

/// A fold of fewer instructions is done by every block sooner than its results are exchanged.
const LEAST_SPREAD_WORK: usize = 16 << 10;
const MOST_ARGUMENT_BYTES: usize = 4096;

pub fn has_part(op: &Op) -> bool {
    match op.class() {
        Class::Pointwise | Class::PerChannel | Class::View | Class::Scatter => true,
        Class::Movement => !matches!(op, Op::Pad(_)),
        Class::Reduction => !matches!(op, Op::CumSum { .. } | Op::GroupNorm { .. }),
        Class::Generator => op.is_pure(),
        Class::Contraction => matches!(op, Op::MatMul | Op::Attention { .. }),
        Class::Sampling | Class::Selection | Class::Control | Class::Opaque => false,
    }
}

pub struct Planner {
    origins: Vec<Arc<Origin>>,
    blocks: usize,
    storage: Storage,
    /// The buffers that live in the kernel, and among them that of each parameter of the body.
    local: FxHashSet<Buffer>,
    params: Vec<Buffer>,
    /// What ordinary kernels do before the loop.
    early: Vec<Task>,
    entry: Vec<Part>,
    parts: Vec<Part>,
    exit: Vec<Part>,
    outputs: Vec<View>,
}

impl Planner {
    pub fn new(node: &Node, mut storage: Storage, early: Vec<Task>, blocks: usize) -> Self {
        let (mut local, mut params) = (FxHashSet::default(), Vec::new());
        for (index, buffer) in storage.working.iter_mut().enumerate() {
            match buffer.home {
                Home::Input(position) if position >= node.blocks[0].params.len() => continue,
                Home::Input(_) => params.push(Buffer::Working(index)),
                Home::Arena | Home::Output(_) => {}
            }
            buffer.home = Home::Arena;
            local.insert(Buffer::Working(index));
        }
        let (origins, (entry, parts, exit, outputs)) = (vec![node.origin.clone()], Default::default());
        Self { origins, blocks, storage, local, params, early, entry, parts, exit, outputs }
    }

    fn allocate_local(&mut self, dtype: DType, shape: &[Size]) -> View {
        let view = self.storage.allocate(dtype, shape, &row_major(shape.len()));
        self.local.insert(view.buffer);
        view
    }

    fn allocate_global(&mut self, dtype: DType, shape: &[Size], home: Home) -> View {
        let view = self.storage.allocate(dtype, shape, &row_major(shape.len()));
        self.storage.working.last_mut().expect("it was just added").home = home;
        view
    }

    fn allocate_output(&mut self, dtype: DType, shape: &[Size]) -> View {
        let view = self.allocate_global(dtype, shape, Home::Output(self.outputs.len()));
        self.outputs.push_mut(view).clone()
    }

    fn copy(&self, job: Job, from: &View, to: &View) -> Option<Part> {
        let sink = Sink { expression: Expression::load(from.clone()), destination: to.clone() };
        (!to.is_empty()).then(|| Part::new(self.origins.clone(), job, sink, row_major(to.rank())))
    }

    /// Whether the kernel can do the task.
    pub fn add(&mut self, task: Task) -> bool {
        let job = match task.work.clone() {
            Work::Pointwise => Job::Pointwise,
            Work::Literal => Job::Literal,
            Work::Operator(Op::MatMul) => {
                self.add_product(task);
                return true;
            }
            Work::Operator(Op::Attention { scale }) => {
                return self.spelled_out(task, scale).into_iter().all(|task| self.add(task));
            }
            Work::Operator(Op::Reduce { kind, axes, .. }) => {
                let shape = task.operands[0].shape();
                let order: Vec<_> =
                    (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.clone()).collect();
                let terms = task.operands[0].source().map_views(|view| view.permuted(&order));
                self.add_fold(task, kind, terms, order.iter().map(|&axis| shape[axis]).collect(), axes.len());
                return true;
            }
            // Sums are rounded after each update, which shared memory does not do.
            Work::Operator(Op::ScatterElements { combine, .. } | Op::ScatterNd { combine })
                if combine != Combine::Assign && task.sink.destination.dtype.size() < 4 =>
            {
                return false;
            }
            Work::Operator(op) if has_part(&op) => Job::Operator(op),
            Work::Operator(_) => return false,
        };
        let Task { origins, operands, sink, order, .. } = task;
        self.parts.push(Part { operands, ..Part::new(origins, job, sink, order) });
        true
    }

    /// Attention as two products and a softmax.
    fn spelled_out(&mut self, task: Task, scale: f32) -> [Task; 3] {
        let [query, key, value] = [0, 1, 2].map(|operand| task.operands[operand].view().clone());
        let (dtype, shape) =
            (widened(query.dtype), [&task.sink.destination.shape[..3], &[key.shape[2]]].concat());
        let [scores, weights] = [(); 2].map(|()| self.allocate_local(dtype, &shape));
        let mut scaled =
            Expression::head(dtype).times(Expression::scalar(&Tensor::scalar(scale).cast(dtype)));
        if let Some(mask) = task.operands.get(3) {
            scaled = scaled.plus(Expression::load(mask.view().broadcast(&shape)));
        }
        let step = |op, operands: Vec<View>, sink| Task {
            operands: operands.into_iter().map(Operand::Stored).collect(),
            ..Task::new(task.origins.clone(), Work::Operator(op), sink, row_major(4))
        };
        [
            step(
                Op::MatMul,
                vec![query, key.permuted(&[0, 1, 3, 2])],
                Sink { expression: scaled, destination: scores.clone() },
            ),
            step(Op::Softmax { axis: 3 }, vec![scores], Sink::plain(weights.clone())),
            step(Op::MatMul, vec![weights, value], task.sink.clone()),
        ]
    }

    /// The sum over the last axis of `[..., M, N, K]`.
    fn add_product(&mut self, task: Task) {
        let (a, b) = (&task.operands[0], self.with_contiguous_depth(task.operands[1].view()));
        let shape = [&task.sink.destination.shape[..], &[b.shape[b.rank() - 1]]].concat();
        let number = widened(head_type(&task.sink));
        let a = a.source().map_views(|view| view.with_unit_axis(view.rank() - 1).broadcast(&shape));
        let b = Expression::load(b.with_unit_axis(b.rank() - 2).broadcast(&shape));
        self.add_fold(task, Reduction::Sum, a.cast(number).times(b.cast(number)), shape, 1);
    }

    /// `b[..., K, N]` as `[..., N, K]`. One that the loop does not change is laid out like that beforehand.
    fn with_contiguous_depth(&mut self, b: &View) -> View {
        let mut axes = row_major(b.rank());
        axes.swap(b.rank() - 2, b.rank() - 1);
        let (b, order) = (b.permuted(&axes), row_major(b.rank()));
        if self.local.contains(&b.buffer) || b.strides[b.rank() - 1].is(1) || b.is_empty() {
            return b;
        }
        let expression = Expression::load(b.clone());
        let destination = self.storage.allocate_for(expression.is_constant(), b.dtype, &b.shape, &order);
        let sink = Sink { expression, destination: destination.clone() };
        self.early.push(Task::new(self.origins.clone(), Work::Pointwise, sink, order));
        destination
    }

    /// Folds the last `folded_axes` of `terms`, and then finishes the results in a part of its own.
    fn add_fold(
        &mut self,
        task: Task,
        kind: Reduction,
        terms: Expression,
        shape: Vec<Size>,
        folded_axes: usize,
    ) {
        let Task { origins, mut sink, order, .. } = task;
        let (kept, dtype) = (&shape[..shape.len() - folded_axes], head_type(&sink));
        // A free extent counts as one, so that the choice holds at all sizes, unless there is much to do.
        let fixed: i64 = shape.iter().filter_map(|extent| extent.fixed()).product();
        let least = LEAST_SPREAD_WORK / instructions(&terms);
        let is_spread = self.blocks > 1 && (fixed >= least as i64 || product(&shape) >= 4 * least);
        let heads = self.allocate_local(dtype, kept);
        let fold = Part::new(
            origins.clone(),
            Job::Fold { kind, is_spread },
            Sink::plain(heads.clone()),
            row_major(kept.len()),
        );
        self.parts.push(Part { operands: vec![Operand::Deferred(terms, shape)], ..fold });

        let heads = View::dense(heads.buffer, dtype, &sink.destination.shape, &row_major(order.len()));
        for (term, _) in sink.expression.terms.iter_mut().filter(|(term, _)| matches!(term, Term::Head)) {
            *term = Term::Load(heads.clone());
        }
        self.parts.push(Part::new(
            origins,
            if is_spread { Job::Exchange } else { Job::Pointwise },
            sink,
            order,
        ));
    }

    /// An estimate for one iteration.
    pub fn cycles(&self) -> Size {
        let is_global = |view: &View| !self.local.contains(&view.buffer);
        self.parts.iter().fold(1.into(), |sum, part| sum + cycles(part, self.blocks, is_global))
    }

    /// Where a result of the body is.
    pub fn stored(&mut self, output: Output) -> View {
        match output {
            Output::Stored(view) => view,
            Output::Known(known) => {
                let view = self.allocate_local(
                    known.dtype,
                    &Vec::from_iter(known.shape.iter().map(|&extent| extent.into())),
                );
                let literal = Part::new(
                    self.origins.clone(),
                    Job::Literal,
                    Sink::plain(view.clone()),
                    row_major(view.rank()),
                );
                self.parts.extend(
                    (!view.is_empty()).then(|| Part { operands: vec![Operand::Known(known)], ..literal }),
                );
                view
            }
        }
    }

    /// `next` becomes the parameter at `position`.
    pub fn carry(&mut self, position: usize, next: &View) {
        let state = View::dense(self.params[position], next.dtype, &next.shape, &row_major(next.rank()));
        let first = self.allocate_global(next.dtype, &next.shape, Home::Input(position));
        let last = self.allocate_output(next.dtype, &next.shape);
        self.entry.extend(self.copy(Job::Pointwise, &first, &state));
        self.parts.extend(self.copy(Job::Pointwise, next, &state));
        self.exit.extend(self.copy(Job::Save { advance: 0.into() }, &state, &last));
    }

    pub fn scan(&mut self, row: &View, most_iterations: Size) {
        let rows = self.allocate_output(row.dtype, &[&[most_iterations], &row.shape[..]].concat());
        let first_row = View::dense(rows.buffer, row.dtype, &row.shape, &row_major(row.rank()));
        self.parts.extend(self.copy(Job::Save { advance: row.count() }, row, &first_row));
    }

    /// Gives the local buffers their places after the exchanges' mailboxes, and then the bytes that
    /// [`ResidentLoop::exchanged_bytes`] and [`ResidentLoop::shared_bytes`] are.
    fn place(&self) -> (FxHashMap<Buffer, Residence>, [Size; 2]) {
        let exchanges = self.parts.iter().filter(|part| matches!(part.work, Job::Exchange));
        let exchanged: Vec<_> = exchanges.map(|part| part.sink.destination.buffer).collect();
        let mut residences = FxHashMap::from_iter([(self.params[0], Residence::Iteration)]);
        let mut ends = [Size::from(exchanged.len() * ResidentLoop::MAILBOX_BYTES); 2];
        for is_exchanged in [false, true] {
            let mut end = ends[0];
            for (index, working) in self.storage.working.iter().enumerate() {
                let buffer = Buffer::Working(index);
                if self.local.contains(&buffer)
                    && buffer != self.params[0]
                    && exchanged.contains(&buffer) == is_exchanged
                {
                    residences.insert(
                        buffer,
                        if is_exchanged { Residence::Exchanged(end) } else { Residence::Shared(end) },
                    );
                    end = end + (working.count * working.dtype.size().max(4)).next_multiple_of(16);
                }
            }
            ends[usize::from(is_exchanged)] = end;
        }
        (residences, [ends[1] - ends[0], ends[1] + (ends[1] - ends[0])])
    }

    pub fn finish(
        mut self,
        condition: Option<View>,
        [first_iteration, most_iterations]: [Size; 2],
        target: Target,
    ) -> Result<Option<Schedule<Kernel>>> {
        let (residences, [exchanged_bytes, shared_bytes]) = self.place();
        if shared_bytes > target.gpu.shared_bytes {
            return Ok(None);
        }
        let (others, report) = (self.outputs.clone(), self.allocate_output(DType::I64, &[2.into()]));
        let Self { origins, storage, early, entry, parts, exit, outputs, .. } = self;
        let read = entry.iter().chain(&parts).flat_map(Part::reads);
        let operands = read
            .filter(|view| !residences.contains_key(&view.buffer))
            .cloned()
            .map(Operand::Stored)
            .collect();
        let blocks =
            if parts.iter().any(|part| matches!(part.work, Job::Exchange)) { self.blocks } else { 1 };
        let resident = ResidentLoop {
            entry,
            exit,
            rounds: rounds(parts),
            condition,
            residences,
            blocks,
            exchanged_bytes,
            shared_bytes,
            first_iteration,
            most_iterations,
        };
        let outputs = outputs.into_iter().map(Output::Stored).collect();
        let mut schedule = select(Schedule { tasks: early, storage, outputs }, target)?;
        let step = Step::new(origins, Kernel::Loop(Arc::new(resident)), Sink::plain(report), vec![0]);
        let step = schedule.tasks.push_mut(Step { operands, others, ..step });
        Ok((emit(step, Variant::Only, target)?.params.len() <= MOST_ARGUMENT_BYTES).then_some(schedule))
    }
}

fn head_type(sink: &Sink) -> DType {
    let head = sink.expression.terms.iter().find(|(term, _)| matches!(term, Term::Head));
    head.expect("an operator's sink has a head").1
}
