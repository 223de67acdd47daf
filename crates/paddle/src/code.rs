//! What both graph formats are read into: blocks of operations over mutable variables.
//!
//! This is close to the legacy format. PIR's lists, block arguments and in-place results are
//! rewritten to it while reading, so that only the import driver has to think about SSA.

use std::ops::{Index, IndexMut};

use umiak_ir::{Result, Tensor, error};

use crate::element::ElementType;
use crate::limits;

/// Assigns each of its inputs to the output at the same position, all at once.
pub(crate) const COPY: &str = "copy";
/// Runs its first block if its one input is true, and else its second block, if there is one.
pub(crate) const IF: &str = "if";
/// Runs its block for as long as its one input, which the block assigns to, is true.
pub(crate) const WHILE: &str = "while";

/// The position of a variable in [`Code::variables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct VarId(u32);

impl VarId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The type that a file declares for a tensor, or for the elements of a tensor array.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declared {
    pub element: ElementType,
    /// A free axis is -1.
    pub dims: Vec<i64>,
}

impl Declared {
    /// `None` is a free axis.
    pub fn shape(&self) -> Vec<Option<usize>> {
        self.dims.iter().map(|&dim| dim.try_into().ok()).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Variable {
    pub name: String,
    pub declared: Option<Declared>,
    pub is_array: bool,
    /// Whether its first value is stored with the weights.
    pub is_parameter: bool,
    /// That value, if the weights were found.
    pub weights: Option<Tensor>,
    /// How many levels of sequence offsets (LoD) it is declared to have.
    pub sequence_levels: usize,
    /// Whether it is a table that stores only some rows (`SelectedRows`).
    pub is_sparse: bool,
    /// The int64 number of each row that the weights of such a table have.
    pub row_numbers: Option<Tensor>,
}

impl Variable {
    pub fn declared(&self) -> Result<&Declared> {
        self.declared
            .as_ref()
            .ok_or_else(|| error!(Model, "the file declares no tensor type for `{}`", self.name))
    }

    pub fn is_bfloat16(&self) -> bool {
        self.declared.as_ref().is_some_and(|declared| declared.element.is_bfloat16())
    }

    pub fn is_complex(&self) -> bool {
        self.declared.as_ref().is_some_and(|declared| declared.element.is_complex())
    }
}

/// The value of an attribute. Number widths are forgotten, as they drift between Paddle releases.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Attribute {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Texts(Vec<String>),
}

impl Attribute {
    /// The narrowest kind of list that holds all of `items`.
    pub fn list(items: Vec<Attribute>) -> Self {
        let int = |item: &Self| match *item {
            Self::Bool(flag) => Some(i64::from(flag)),
            Self::Int(number) => Some(number),
            _ => None,
        };
        let float =
            |item: &Self| if let Self::Float(x) = *item { Some(x) } else { int(item).map(|x| x as f64) };
        if let Some(ints) = items.iter().map(int).collect() {
            return Self::Ints(ints);
        }
        if let Some(floats) = items.iter().map(float).collect() {
            return Self::Floats(floats);
        }
        let text = |item: Self| if let Self::Text(text) = item { text } else { format!("{item:?}") };
        Self::Texts(items.into_iter().map(text).collect())
    }
}

/// One operand or result, which may be a list or absent.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    /// Empty in PIR, which goes by position.
    pub name: String,
    pub variables: Vec<VarId>,
}

impl Slot {
    pub fn positional(variables: Vec<VarId>) -> Self {
        Self { name: String::new(), variables }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Operation {
    /// The operator's name in the file, without PIR's `pd_op.`.
    pub kind: String,
    /// The block of the file that holds it, and its position there.
    pub place: (usize, usize),
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub attributes: Vec<(String, Attribute)>,
    pub blocks: Vec<Block>,
}

pub(crate) type Block = Vec<Operation>;

impl Operation {
    /// A [`COPY`] that stands in for part of the operation at `place`.
    pub fn copy(from: Vec<VarId>, to: Vec<VarId>, place: (usize, usize)) -> Self {
        let (inputs, outputs) = (vec![Slot::positional(from)], vec![Slot::positional(to)]);
        Self { kind: COPY.into(), place, inputs, outputs, ..Self::default() }
    }

    pub fn reads(&self) -> impl Iterator<Item = VarId> {
        self.inputs.iter().flat_map(|slot| slot.variables.iter().copied())
    }

    pub fn writes(&self) -> impl Iterator<Item = VarId> {
        self.outputs.iter().flat_map(|slot| slot.variables.iter().copied())
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Calls `visit` on this operation and then on all that are nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Operation)) {
        visit(self);
        self.blocks.iter().flatten().for_each(|inner| inner.walk(visit));
    }
}

/// A whole graph file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Code {
    pub variables: Vec<Variable>,
    pub main: Block,
    /// In feed order.
    pub inputs: Vec<VarId>,
    /// In fetch order, each with the name that users know it by.
    pub outputs: Vec<(String, VarId)>,
    /// The major and minor number of the Paddle release that saved it.
    pub release: (i64, i64),
}

impl Code {
    pub fn add_variable(&mut self, variable: Variable) -> Result<VarId> {
        limits::check(self.variables.len() + 1, limits::VARIABLES, "variables")?;
        limits::check(variable.name.len(), limits::NAME_BYTES, "bytes in a name")?;
        self.variables.push(variable);
        Ok(VarId(self.variables.len() as u32 - 1))
    }

    pub fn variable_ids(&self) -> impl DoubleEndedIterator<Item = VarId> + use<> {
        (0..self.variables.len() as u32).map(VarId)
    }

    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Operation)) {
        self.main.iter().for_each(|operation| operation.walk(visit));
    }
}

impl Index<VarId> for Code {
    type Output = Variable;

    fn index(&self, id: VarId) -> &Variable {
        &self.variables[id.index()]
    }
}

impl IndexMut<VarId> for Code {
    fn index_mut(&mut self, id: VarId) -> &mut Variable {
        &mut self.variables[id.index()]
    }
}
