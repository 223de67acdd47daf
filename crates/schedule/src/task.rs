//! What the kernels of a segment have to do, and on which memory.

use std::fmt;
use std::sync::Arc;

use umiak_ir::{Error, Op, Origin};

use crate::expression::{Expression, Sink};
use crate::known::Known;
use crate::size::Size;
use crate::storage::Storage;
use crate::view::{View, channels_last};

/// A back end turns `Schedule<Work>` into a schedule of its own kernels.
pub struct Schedule<W = Work> {
    /// In order. Those that [fill a constant](Task::fills_constant) run only once.
    pub tasks: Vec<Task<W>>,
    pub storage: Storage,
    /// One for each output of the segment.
    pub outputs: Vec<Output>,
}

#[derive(Clone, Debug)]
pub enum Output {
    /// Follows from the shapes alone.
    Known(Known),
    /// Row-major, and all of a buffer whose home is this output.
    Stored(View),
}

/// One kernel's work, with everything that it reads and writes. At least one of its results has elements.
#[derive(Clone, Debug)]
pub struct Task<W = Work> {
    /// The source operators whose work it does, the main one first.
    pub origins: Vec<Arc<Origin>>,
    pub work: W,
    pub operands: Vec<Operand>,
    /// Where the first result goes. The destination may be any view.
    pub sink: Sink,
    /// The axes of that result in the order that suits the operands, outermost first.
    pub order: Vec<usize>,
    /// Further results, which are dense, and any scratch memory.
    pub others: Vec<View>,
}

#[derive(Clone, Debug)]
pub enum Work {
    /// Nothing but the sink, whose expression has no head.
    Pointwise,
    /// The head is the one operand, which is [`Operand::Known`].
    Literal,
    /// The head is this operator's result. The operands are the IR's, except for what the sink does instead:
    ///
    /// - A convolution has no bias, and a norm no scale and no bias. A mean is a sum.
    /// - A convolution, product or sampling operator may get the int8 levels of dequantized operands. Its head is
    ///   still a float. A depthwise convolution gets the levels of its image only.
    /// - A scatter's first operand is its destination, which already holds a copy of the data.
    /// - A concatenation has no empty parts.
    /// - Some operands of attention, grid sampling and softmax may be as the device's [`Abilities`](crate::Abilities) say.
    ///
    /// Operators with several results, scatters and NMS have a plain sink and a dense destination.
    Operator(Op),
}

#[derive(Clone, Debug)]
pub enum Operand {
    Stored(View),
    /// Left for the kernel to compute as it loads. Only reductions, norms, softmax, sums along an axis, the first
    /// factor of a product, and convolutions get these.
    Deferred(Expression, Vec<Size>),
    /// An operand that decides a shape.
    Known(Known),
}

impl Operand {
    /// What a layer does to its results, for a kernel that goes on with another layer.
    pub fn epilogue(sink: &Sink) -> Self {
        Self::Deferred(sink.expression.clone(), sink.destination.shape.clone())
    }

    /// Stored, if `source` does nothing but load.
    pub fn new(source: Expression, shape: Vec<Size>) -> Self {
        source.as_view().cloned().map_or(Self::Deferred(source, shape), Self::Stored)
    }

    pub fn shape(&self) -> Vec<Size> {
        match self {
            Self::Stored(view) => view.shape.clone(),
            Self::Deferred(_, shape) => shape.clone(),
            Self::Known(known) => known.shape.iter().map(|&extent| extent.into()).collect(),
        }
    }

    /// How to load an operand that is not [`Self::Known`].
    pub fn source(&self) -> Expression {
        match self {
            Self::Stored(view) => Expression::load(view.clone()),
            Self::Deferred(expression, _) => expression.clone(),
            Self::Known(_) => unreachable!("a size is not in memory"),
        }
    }

    /// For an operand that is always [`Self::Stored`].
    pub fn view(&self) -> &View {
        let Self::Stored(view) = self else { unreachable!("this operand is always stored") };
        view
    }

    /// For an operand that is always [`Self::Known`].
    pub fn known(&self) -> &Known {
        let Self::Known(known) = self else { unreachable!("a size is always known") };
        known
    }

    fn views(&self) -> Vec<&View> {
        match self {
            Self::Stored(view) => vec![view],
            Self::Deferred(expression, _) => expression.views().collect(),
            Self::Known(_) => Vec::new(),
        }
    }
}

impl<W> Task<W> {
    /// A task without operands or further results.
    pub fn new(origins: Vec<Arc<Origin>>, work: W, sink: Sink, order: Vec<usize>) -> Self {
        Self { origins, work, operands: Vec::new(), sink, order, others: Vec::new() }
    }

    pub fn reads(&self) -> impl Iterator<Item = &View> {
        self.operands.iter().flat_map(Operand::views).chain(self.sink.expression.views())
    }

    pub fn writes(&self) -> impl Iterator<Item = &View> {
        [&self.sink.destination].into_iter().chain(&self.others)
    }

    /// Names the task's main source operator in `error`.
    pub fn blame(&self, error: Error) -> Error {
        match self.origins.iter().find(|origin| !origin.operator.is_empty()) {
            Some(origin) => error.context(origin).with_operator(&origin.operator, &origin.output),
            None => error,
        }
    }

    pub fn fills_constant(&self) -> bool {
        self.sink.destination.is_constant()
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator(op) => f.write_str(&op.name()),
            _ => write!(f, "{self:?}"),
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored(view) => view.fmt(f),
            Self::Deferred(expression, shape) => write!(f, "({expression}) {}{shape:?}", expression.dtype()),
            Self::Known(known) => write!(f, "sizes {:?}", known.elements),
        }
    }
}

impl<W: fmt::Display> fmt::Display for Task<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = match self.order.len() {
            _ if self.order.is_sorted() => "row-major".into(),
            rank if self.order == channels_last(rank) => "channels-last".into(),
            _ => format!("axes {:?}", self.order),
        };
        let name = |origin: &Arc<Origin>| format!("{} {}", origin.operator, origin.output);
        let origins: Vec<_> =
            self.origins.iter().filter(|origin| !origin.operator.is_empty()).map(name).collect();
        writeln!(f, "{}, {layout}: {}", self.work, origins.join(" + "))?;
        for operand in &self.operands {
            writeln!(f, "    reads  {operand}")?;
        }
        if self.sink.expression.terms.len() > 1 || self.operands.is_empty() {
            writeln!(f, "    then   {}", self.sink.expression)?;
        }
        self.writes().try_for_each(|view| writeln!(f, "    writes {view}"))
    }
}

/// The tasks of each run, without those that fill constants.
impl<W: fmt::Display> fmt::Display for Schedule<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.tasks.iter().filter(|task| !task.fills_constant());
        tasks.zip(1..).try_for_each(|(task, number)| write!(f, "{number}. {task}"))
    }
}
