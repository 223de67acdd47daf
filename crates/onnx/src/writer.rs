//! Spells a graph whose every node has a form.

use std::collections::BTreeSet;
use std::mem;

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Block, DType, Graph, Node, Op, Port, Result, Tensor, Type, Value, ensure, error, interrupt};

use crate::form::{Dialect, Form, Fusions, Operand, spell};
use crate::names::{Extents, Names};
use crate::proto::{Attribute, GraphProto, NodeProto, TensorProto, ValueInfo};
use crate::{Model, Target};

/// Constants up to this size stand in each graph that reads them, because shape inference does not see
/// the values of outer ones. Larger ones stand once, in the main graph.
const LOCAL_CONSTANT_BYTES: usize = 1024;

pub fn write(graph: &Graph, dialect: Dialect) -> Result<Model> {
    let mut writer = Writer {
        graph,
        dialect,
        fusions: Fusions::find(graph, dialect),
        names: Names::default(),
        extents: Extents::of_inputs(graph),
        value_names: vec![None; graph.value_count()],
        scope: Scope::default(),
        weights: Vec::new(),
        domains: BTreeSet::new(),
        node_count: 0,
    };
    let mut main = writer.main_graph()?;
    let ranges = writer.ranges();
    Ok(Model {
        initializers: [mem::take(&mut main.initializer), writer.weights].concat(),
        graph: main.encode_to_vec().into(),
        opset: dialect.opset,
        custom_domains: writer.domains,
        node_count: writer.node_count,
        ranges,
    })
}

struct Writer<'a> {
    graph: &'a Graph,
    dialect: Dialect,
    fusions: Fusions,
    names: Names,
    extents: Extents,
    value_names: Vec<Option<String>>,
    scope: Scope,
    weights: Vec<TensorProto>,
    /// Those of custom operators.
    domains: BTreeSet<String>,
    node_count: usize,
}

/// The ONNX graph that is being filled.
#[derive(Default)]
struct Scope {
    proto: GraphProto,
    constants: FxHashMap<Tensor, String>,
    /// The names that a node here gives, and that are not yet a result of this graph.
    computed: FxHashSet<String>,
}

impl Writer<'_> {
    fn main_graph(&mut self) -> Result<GraphProto> {
        let graph = self.graph;
        let mut ports = FxHashMap::default();
        for port in graph.inputs().iter().chain(graph.outputs()) {
            let (name, value) = (&port.name, port.value);
            let owner = *ports.entry(name).or_insert_with(|| {
                self.names.claim(name);
                value
            });
            ensure!(
                owner == value && !name.is_empty(),
                Model,
                "`{name}` cannot name two values, or be empty"
            );
            if graph.constant(value).is_none() && !self.drops_axes(port) {
                self.value_names[value.index()].get_or_insert_with(|| name.clone());
            }
        }
        self.scope.proto.input =
            graph.inputs().iter().map(|port| self.describe(&port.name, port.value)).collect();
        graph.nodes(graph.main()).try_for_each(|node| self.node(node))?;
        for port in graph.outputs() {
            let source = self.name_of(port.value);
            if source != port.name && !self.scope.computed.contains(&port.name) {
                if self.drops_axes(port) {
                    self.drop_unit_axes(source, port)
                } else {
                    self.copy(source, &port.name)
                }
            }
            let output = self.describe(&port.name, port.value);
            self.scope.proto.output.push(output);
        }
        Ok(self.close("main".into(), Scope::default()))
    }

    /// The other targets need to know each output's rank.
    fn drops_axes(&self, port: &Port) -> bool {
        !port.optional_axes.is_empty() && self.dialect.target == Target::OnnxRuntime
    }

    /// Reshapes an output to its extents without the optional ones that are 1.
    fn drop_unit_axes(&mut self, source: String, port: &Port) {
        let droppable = |axis| if port.optional_axes.contains(&axis) { 1i64 } else { -1 };
        let droppable: Vec<_> = (0..self.graph.rank(port.value)).map(droppable).collect();
        let droppable = self.local_constant(&Tensor::vector(&droppable), "constant");
        let mut step = |operator: &str, operands: &[&String]| {
            let name = self.names.claim(&format!("{}/{operator}", port.name));
            let (input, output) = (operands.iter().copied().cloned().collect(), vec![name.clone()]);
            self.push(NodeProto { input, output, op_type: operator.into(), ..NodeProto::default() });
            name
        };
        let shape = step("Shape", &[&source]);
        let is_dropped = step("Equal", &[&shape, &droppable]);
        let is_kept = step("Not", &[&is_dropped]);
        let (input, output) = (vec![source, step("Compress", &[&shape, &is_kept])], vec![port.name.clone()]);
        self.push(NodeProto { input, output, op_type: "Reshape".into(), ..NodeProto::default() });
    }

    fn ranges(&self) -> Vec<(String, f32)> {
        let (graph, main) = (self.graph, self.graph.main());
        let values = main.params.iter().chain(graph.nodes(main).flat_map(|node| &node.outputs));
        values.filter_map(|&value| self.value_names[value.index()].clone().zip(graph.range(value))).collect()
    }

    /// The body of an `If` or a `Loop`. Each result has to come from a node of its own inside it.
    fn nested_graph(&mut self, node: &Node, block: &Block, role: &str) -> Result<GraphProto> {
        let outer = mem::take(&mut self.scope);
        let stem = format!("{}/{role}", node.origin.output);
        for (position, &param) in block.params.iter().enumerate() {
            let name = self.define(param, &stem);
            let input = self.describe(&name, param);
            self.scope.proto.input.push(input);
            if position == 0 {
                let name = self.names.claim(&format!("{stem}/condition"));
                self.scope.proto.input.push(self.extents.describe(&name, &Type::fixed(DType::Bool, &[])));
            }
        }
        self.graph.nodes(block).try_for_each(|inner| self.node(inner))?;
        for &result in &block.results {
            let mut name = self.name_of(result);
            if !self.scope.computed.contains(&name) {
                let copy = self.names.claim(&format!("{stem}/result"));
                self.copy(mem::replace(&mut name, copy.clone()), &copy);
            }
            self.scope.computed.remove(&name);
            let output = self.describe(&name, result);
            self.scope.proto.output.push(output);
        }
        let name = self.names.claim(&stem);
        Ok(self.close(name, outer))
    }

    /// Ends the current graph, and goes on with `outer`.
    fn close(&mut self, name: String, outer: Scope) -> GraphProto {
        let mut proto = mem::replace(&mut self.scope, outer).proto;
        let outputs: FxHashSet<_> = proto.output.iter().map(|output| &output.name).collect();
        proto.value_info.retain(|info| !outputs.contains(&info.name));
        GraphProto { name, ..proto }
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        interrupt::check()?;
        if !self.fusions.is_needed(node) {
            return Ok(());
        }
        let lacks = |lack| node.blame(error!(Unsupported, "it has no ONNX form ({lack:?})"));
        let own_form = || spell(self.graph, node, self.dialect).map_err(lacks);
        let mut form = self.fusions.take(node).map_or_else(own_form, Ok)?;
        let roles: &[&str] = if node.op == Op::If { &["then_branch", "else_branch"] } else { &["body"] };
        for (block, role) in node.blocks.iter().zip(roles) {
            form.attributes.push(Attribute::new(role, self.nested_graph(node, block, role)?));
        }
        let stem = &node.origin.output;
        let fallback = format!("{stem}/{}", form.operator);
        let results =
            node.outputs.iter().map(|&output| (self.define(output, &fallback), self.graph.ty(output)));
        let results: Vec<_> = results.collect();
        self.form(form, stem, results);
        Ok(())
    }

    /// Adds the node of a form, after those that its operands derive from.
    fn form(&mut self, form: Form, stem: &str, results: Vec<(String, &Type)>) {
        let input = form.operands.into_iter().map(|operand| self.operand(operand, stem)).collect();
        for (name, ty) in &results {
            self.scope.proto.value_info.push(self.extents.describe(name, ty));
        }
        if !form.domain.is_empty() {
            self.domains.insert(form.domain.clone());
        }
        let output = results.into_iter().map(|(name, _)| name).collect();
        let (op_type, attribute, domain) = (form.operator, form.attributes, form.domain);
        self.push(NodeProto { input, output, op_type, attribute, domain, name: String::new() });
    }

    fn copy(&mut self, source: String, name: &str) {
        let (input, output) = (vec![source], vec![name.to_owned()]);
        self.push(NodeProto { input, output, op_type: "Identity".into(), ..NodeProto::default() });
    }

    /// A node is named after its first result.
    fn push(&mut self, node: NodeProto) {
        self.scope.computed.extend(node.output.iter().cloned());
        self.scope.proto.node.push(NodeProto { name: node.output[0].clone(), ..node });
        self.node_count += 1;
    }

    fn operand(&mut self, operand: Operand, stem: &str) -> String {
        match operand {
            Operand::Value(value) => self.name_of(value),
            Operand::Constant(tensor) => self.local_constant(&tensor, "constant"),
            Operand::Absent => String::new(),
            Operand::Derived(form, ty) => {
                let name = self.names.claim(&format!("{stem}/{}", form.operator));
                self.form(*form, stem, vec![(name.clone(), &ty)]);
                name
            }
        }
    }

    /// Names a value as Paddle does, or else `fallback`.
    fn define(&mut self, value: Value, fallback: &str) -> String {
        let wanted = self.graph.name(value).filter(|name| !name.is_empty()).unwrap_or(fallback);
        self.value_names[value.index()].get_or_insert_with(|| self.names.claim(wanted)).clone()
    }

    /// The name of a value that has been defined, or of a constant, which is written when first read.
    fn name_of(&mut self, value: Value) -> String {
        let is_new = self.value_names[value.index()].is_none();
        match self.graph.constant(value) {
            Some(tensor) if tensor.bytes().len() <= LOCAL_CONSTANT_BYTES => {
                // A short list such as a shape is shared by many operators, so it takes no one's name.
                let own_name = self.graph.name(value).filter(|name| !name.is_empty() && tensor.len() > 8);
                self.local_constant(tensor, own_name.unwrap_or("constant"))
            }
            Some(tensor) if is_new => {
                let name = self.define(value, "weight");
                self.weights.push(TensorProto::new(name.clone(), tensor));
                name
            }
            _ => self.define(value, "value"),
        }
    }

    fn local_constant(&mut self, tensor: &Tensor, wanted: &str) -> String {
        if let Some(name) = self.scope.constants.get(tensor) {
            return name.clone();
        }
        let name = self.names.claim(wanted);
        self.scope.proto.initializer.push(TensorProto::new(name.clone(), tensor));
        self.scope.constants.insert(tensor.clone(), name.clone());
        name
    }

    fn describe(&mut self, name: &str, value: Value) -> ValueInfo {
        self.extents.describe(name, self.graph.ty(value))
    }
}
