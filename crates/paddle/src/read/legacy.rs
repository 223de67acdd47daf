//! Reads the protobuf graph of Paddle 1.x and 2.x: `.pdmodel` and `__model__`.

use std::slice;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Result, bail, ensure, error};

use super::proto::{self, AttrType, OpAttr, OpDesc, OpSlot, TensorDesc, VarDesc};
use crate::code::{Attribute, Block, Code, Declared, IF, Operation, Slot, VarId, Variable, WHILE};
use crate::convert::is_bookkeeping;
use crate::element::ElementType;
use crate::limits;

/// What stands in a slot for an operand that is left out.
const NO_VARIABLE: &str = "@EMPTY@";
// Nested and packed lists have no fields that could be counted, so their encoded size is bounded too.
const DECLARATION_BYTES: usize = 16 * limits::NAME_BYTES;
const ATTRIBUTE_BYTES: usize = 8 * limits::NUMBERS;

pub(super) fn read(file: &Bytes) -> Result<Code> {
    let program = slice::from_ref(file);
    proto::check_count(program, proto::PROGRAM_BLOCKS, limits::OPERATORS, "blocks")?;
    proto::check_count(program, proto::PROGRAM_VERSION, 1, "version")?;
    let blocks = proto::repeated(file, proto::PROGRAM_BLOCKS)?;
    ensure!(!blocks.is_empty(), Model, "it is not a Paddle model: it has no blocks");
    proto::check_count(&blocks, proto::BLOCK_OPERATORS, limits::OPERATORS, "operators")?;
    proto::check_count(&blocks, proto::BLOCK_VARIABLES, limits::VARIABLES, "variables")?;

    let mut reader = Reader { unread: blocks.into_iter().map(Some).collect(), ..Reader::default() };
    reader.code.main = reader.block(0)?;
    let Reader { mut code, mut feeds, mut fetches, .. } = reader;
    feeds.sort_by_key(|&(column, _)| column);
    fetches.sort_by_key(|&(column, _)| column);
    // A variable that is fed twice is one input.
    let mut fed = FxHashSet::default();
    code.inputs = feeds.into_iter().map(|(_, id)| id).filter(|&id| fed.insert(id)).collect();
    code.outputs = fetches.into_iter().map(|(_, id)| (code[id].name.clone(), id)).collect();
    code.release = super::release::of_legacy(file)?;
    Ok(code)
}

/// The type that a variable's or a stored tensor's description declares.
pub(super) fn declared(desc: TensorDesc) -> Result<Declared> {
    let element = ElementType::from_code(desc.data_type.into())?;
    Ok(Declared { element, dims: desc.dims })
}

#[derive(Default)]
struct Reader {
    code: Code,
    /// Each block is taken when an operator claims it, which rules out cycles.
    unread: Vec<Option<Bytes>>,
    /// The variables of each enclosing block, outermost first.
    scopes: Vec<FxHashMap<String, VarId>>,
    feeds: Vec<(i64, VarId)>,
    fetches: Vec<(i64, VarId)>,
}

impl Reader {
    fn block(&mut self, index: usize) -> Result<Block> {
        limits::check(self.scopes.len(), limits::NESTING, "levels of nested blocks")?;
        let Some(encoded) = self.unread.get_mut(index).and_then(Option::take) else {
            bail!(Model, "block {index} does not exist, or belongs to two operators");
        };
        self.scopes.push(FxHashMap::default());
        let mut block = Block::new();
        for variable in proto::repeated(&encoded, proto::BLOCK_VARIABLES)? {
            limits::check(variable.len(), DECLARATION_BYTES, "bytes in a variable's declaration")?;
            let declared = self.declare(proto::decode(&variable, limits::FIELDS)?)?;
            // Declaring an array creates it, which PIR spells as an operator.
            if let Some(array) = declared.filter(|&id| self.code[id].is_array) {
                let outputs = vec![Slot::positional(vec![array])];
                block.push(Operation {
                    kind: "create_array".into(),
                    place: (index, 0),
                    outputs,
                    ..Operation::default()
                });
            }
        }
        let operators = proto::repeated(&encoded, proto::BLOCK_OPERATORS)?;
        for (position, operator) in operators.iter().enumerate() {
            let operation = self.operation(proto::decode(operator, limits::FIELDS)?, (index, position))?;
            block.extend(self.unless_feed_or_fetch(operation)?);
        }
        self.scopes.pop();
        Ok(block)
    }

    /// Returns the variable, unless it was declared before.
    fn declare(&mut self, desc: VarDesc) -> Result<Option<VarId>> {
        let ty = desc.r#type.unwrap_or_default();
        let is_array = ty.kind == proto::TENSOR_ARRAY;
        let is_sparse = ty.kind == proto::SELECTED_ROWS;
        let is_parameter = desc.persistable && (ty.kind == proto::DENSE_TENSOR || is_sparse);
        // Parameters are global, however many blocks declare them.
        let scope = if is_parameter { 0 } else { self.scopes.len() - 1 };
        if self.scopes[scope].contains_key(&desc.name) {
            return Ok(None);
        }
        let tensor = if is_array { ty.tensor_array } else { ty.dense_tensor };
        let sequence_levels = tensor.as_ref().map_or(0, |dense| dense.lod_level.max(0) as usize);
        let declared =
            tensor.and_then(|dense| dense.tensor).or(ty.selected_rows).and_then(|desc| declared(desc).ok());
        let name = desc.name.clone();
        let id = self.code.add_variable(Variable {
            name,
            declared,
            is_array,
            is_parameter,
            sequence_levels,
            is_sparse,
            ..Variable::default()
        })?;
        self.scopes[scope].insert(desc.name, id);
        Ok(Some(id))
    }

    /// Pruning can drop the declaration of a result that nothing reads, so names need not be declared.
    fn resolve(&mut self, name: String) -> Result<VarId> {
        if let Some(&id) = self.scopes.iter().rev().find_map(|scope| scope.get(&name)) {
            return Ok(id);
        }
        let id = self.code.add_variable(Variable { name: name.clone(), ..Variable::default() })?;
        self.scopes[0].insert(name, id);
        Ok(id)
    }

    fn slot(&mut self, name: String, arguments: Vec<String>) -> Result<Slot> {
        let present = arguments.into_iter().filter(|argument| argument != NO_VARIABLE);
        Ok(Slot { name, variables: present.map(|argument| self.resolve(argument)).collect::<Result<_>>()? })
    }

    fn slots(&mut self, encoded: &[Bytes]) -> Result<Vec<Slot>> {
        let mut slots = Vec::with_capacity(encoded.len());
        for slot in encoded {
            let OpSlot { parameter, arguments } = proto::decode(slot, limits::OPERATORS)?;
            if !arguments.is_empty() {
                slots.push(self.slot(parameter, arguments)?);
            }
        }
        Ok(slots)
    }

    fn operation(&mut self, desc: OpDesc, place: (usize, usize)) -> Result<Operation> {
        limits::check(desc.r#type.len(), limits::KIND_BYTES, "bytes in an operator's name")?;
        let (inputs, outputs) = (self.slots(&desc.inputs)?, self.slots(&desc.outputs)?);
        let mut operation = Operation { kind: desc.r#type, place, inputs, outputs, ..Operation::default() };
        for attribute in &desc.attrs {
            limits::check(attribute.len(), ATTRIBUTE_BYTES, "bytes in an attribute")?;
            self.add_attribute(&mut operation, proto::decode(attribute, limits::NUMBERS)?)?;
        }
        match operation.kind.as_str() {
            "conditional_block" | "conditional_block_infer" => control_flow(operation, IF, "Cond"),
            "while" => control_flow(operation, WHILE, "Condition"),
            "write_to_array" => {
                operation.inputs.push(Slot { name: "Array".into(), variables: operation.writes().collect() });
                Ok(operation)
            }
            "slice" if operation.reads().any(|id| self.code[id].is_array) => {
                let gives_array = operation.writes().any(|id| self.code[id].is_array);
                Ok(Operation {
                    kind: if gives_array { "slice_array" } else { "slice_array_dense" }.into(),
                    ..operation
                })
            }
            _ => Ok(operation),
        }
    }

    fn add_attribute(&mut self, operation: &mut Operation, attr: OpAttr) -> Result<()> {
        if is_bookkeeping(&attr.name) {
            return Ok(());
        }
        let Ok(kind) = AttrType::try_from(attr.kind) else {
            bail!(
                Model,
                "attribute `{}` of `{}` has the unknown type {}",
                attr.name,
                operation.kind,
                attr.kind
            );
        };
        match kind {
            AttrType::Var => operation.inputs.push(self.slot(attr.name, vec![attr.var_name])?),
            AttrType::Vars => operation.inputs.push(self.slot(attr.name, attr.vars_name)?),
            AttrType::Block => operation.blocks.push(self.block(attr.block_idx as usize)?),
            AttrType::Blocks => {
                for index in attr.blocks_idx {
                    operation.blocks.push(self.block(index as usize)?);
                }
            }
            _ => operation.attributes.push(plain_attribute(kind, attr)),
        }
        Ok(())
    }

    fn unless_feed_or_fetch(&mut self, operation: Operation) -> Result<Option<Operation>> {
        let (list, variable) = match operation.kind.as_str() {
            "feed" => (&mut self.feeds, operation.writes().next()),
            "fetch" | "fetch_v2" => (&mut self.fetches, operation.reads().next()),
            _ => return Ok(Some(operation)),
        };
        let variable = variable.ok_or_else(|| error!(Model, "a `{}` names no variable", operation.kind))?;
        let column = match operation.attribute("col") {
            Some(&Attribute::Int(column)) => column,
            _ => list.len() as i64,
        };
        list.push((column, variable));
        Ok(None)
    }
}

/// Keeps only the condition. The other slots list what the block uses, and are not always complete.
fn control_flow(mut operation: Operation, kind: &str, condition: &str) -> Result<Operation> {
    ensure!(
        operation.attribute("is_scalar_condition") != Some(&Attribute::Bool(false)),
        Model,
        "a `conditional_block` that tests whether its inputs are empty is not supported"
    );
    operation.inputs.retain(|slot| slot.name == condition);
    ensure!(
        operation.reads().count() == 1 && operation.blocks.len() == 1,
        Model,
        "a `{}` needs one condition and one block",
        operation.kind
    );
    Ok(Operation { kind: kind.into(), outputs: Vec::new(), attributes: Vec::new(), ..operation })
}

fn plain_attribute(kind: AttrType, attr: OpAttr) -> (String, Attribute) {
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    let value = match kind {
        AttrType::Boolean => Attribute::Bool(attr.b),
        AttrType::Int => Attribute::Int(attr.i.into()),
        AttrType::Long => Attribute::Int(attr.l),
        AttrType::Float => Attribute::Float(attr.f.into()),
        AttrType::Float64 => Attribute::Float(attr.float64),
        AttrType::String => Attribute::Text(text(&attr.s)),
        AttrType::Booleans => Attribute::Ints(attr.bools.into_iter().map(i64::from).collect()),
        AttrType::Ints => Attribute::Ints(attr.ints.into_iter().map(i64::from).collect()),
        AttrType::Longs => Attribute::Ints(attr.longs),
        AttrType::Floats => Attribute::Floats(attr.floats.into_iter().map(f64::from).collect()),
        AttrType::Float64s => Attribute::Floats(attr.float64s),
        AttrType::Scalar => scalar(&attr.scalar.unwrap_or_default()),
        AttrType::Scalars => Attribute::list(attr.scalars.iter().map(scalar).collect()),
        _ => Attribute::Texts(attr.strings.iter().map(text).collect()),
    };
    (attr.name, value)
}

fn scalar(scalar: &proto::Scalar) -> Attribute {
    let number = scalar.r.map(Attribute::Float).or(scalar.i.map(Attribute::Int));
    let complex = scalar.c.as_ref().map(|number| Attribute::Floats(vec![number.r, number.i]));
    number.or(scalar.b.map(Attribute::Bool)).or(complex).unwrap_or_else(|| Attribute::Text("nothing".into()))
}
