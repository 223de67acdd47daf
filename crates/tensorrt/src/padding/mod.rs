//! Gives each axis whose length depends on data a fixed capacity.
//!
//! TensorRT takes such lengths only in a few places, and never in a loop. So a tensor is kept at the most that it can
//! hold, beside its lengths as ordinary numbers. Elements past a length are arbitrary, and each operator that would
//! read them first masks them. Only the outputs are cut to size.

mod arithmetic;
mod bounds;
mod branches;
mod indexing;
mod layout;
mod loops;
mod pass;
mod reshape;
mod sizes;
mod trips;
mod unused;

use umiak_ir::{ErrorKind, Graph, Node, Op, Rebuild, Result, Role, Value, Verbatim, bail};

pub use branches::rows_or_placeholder;
use pass::{Knowledge, Padded, Pass};

/// The same function. What has no padded form keeps its data-dependent shapes.
pub fn pad(graph: &Graph) -> Result<Graph> {
    let (mut r, mut known) = (Rebuild::new(graph), Knowledge::of(graph));
    let inputs = r.copy_inputs()?;
    graph.main().params.iter().zip(inputs).for_each(|(&old, new)| r.bind(old, new));
    let mut pass = Pass { r: &mut r, known: &mut known };
    for node in graph.nodes(graph.main()) {
        match pass.visit(node) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                log::info!("the engine has data-dependent shapes from here on: {error}");
                pass.copy_unpadded(node)?;
            }
            outcome => outcome?,
        }
    }
    for port in graph.outputs() {
        if let Some(producer) = graph.producer(port.value) {
            pass.r.set_origin(producer.origin.clone());
        }
        let output = pass.cut_to_size(port.value)?;
        pass.r.output(&port.name, output);
    }
    unused::drop_unused_carried(r.finish())
}

impl Pass<'_, '_> {
    /// Fails as unsupported if the node has no padded form.
    fn visit(&mut self, node: &Node) -> Result<()> {
        self.r.set_origin(node.origin.clone());
        self.known.sources.update(self.source(), node);
        node.outputs.iter().for_each(|&output| self.forget(output));
        if self.follow_sizes(node)? {
            return Ok(());
        }
        if !self.needs_padding(node) {
            return self.r.visit(node, &mut Verbatim);
        }
        let results = self.padded_form(node).map_err(|error| node.blame(error))?;
        self.r.set_origin(node.origin.clone());
        node.outputs.iter().zip(results).try_for_each(|(&output, result)| self.bind(output, result))
    }

    fn needs_padding(&self, node: &Node) -> bool {
        let source = self.source();
        let has_known_length = node.op == Op::Range && source.known_extent(node.output(), 0).is_some();
        let is_sized_by_data =
            !has_known_length && node.operands(Role::Size).any(|size| !self.is_fixed(size));
        let can_fail =
            node.operands(Role::Index).next().is_some() || arithmetic::divides_integers(source, node);
        match node.op {
            Op::Trim | Op::Loop => true,
            Op::If => self.must_flatten(node),
            Op::Random { .. } => is_sized_by_data || !self.known.iterations.is_empty(),
            _ => {
                is_sized_by_data
                    || node.inputs.iter().any(|&input| self.is_padded(input))
                    || (can_fail && self.known.guard.is_some())
            }
        }
    }

    fn padded_form(&mut self, node: &Node) -> Result<Vec<Padded>> {
        let result = match node.op {
            Op::If => return self.flatten_branch(node),
            Op::Loop => return self.repeat(node),
            Op::TopK { axis, largest } => return self.top_k(node, axis, largest),
            _ if node.op.is_pointwise() => self.pointwise(node),
            Op::Reduce { kind, ref axes, keep_axes } => self.reduce(node, kind, axes, keep_axes),
            Op::CumSum { axis, .. } => self.along_axis(node, axis, 0.0),
            Op::Softmax { axis } => self.along_axis(node, axis, f64::NEG_INFINITY),
            Op::LayerNorm { axis, .. } => self.apart_on(node, |other| other < axis),
            Op::ChannelAffine { axis } => self.apart_on(node, |other| other != axis),
            Op::Quantize { axis } | Op::Dequantize { axis } => {
                self.apart_on(node, |other| Some(other) != axis)
            }
            Op::GroupNorm { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } | Op::Resize { .. } => {
                self.apart_on(node, |axis| axis == 0)
            }
            Op::OneHot(_) => self.one_hot(node),
            Op::MatMul => self.matmul(node),
            Op::Attention { .. } => self.attention(node),
            Op::Conv { ref window, .. } => self.convolve(node, window),
            Op::GridSample(_) => self.grid_sample(node),

            Op::Reshape { zero_copies } => self.reshape(node, zero_copies),
            Op::Squeeze { ref axes } => self.squeeze(node, axes),
            Op::Unsqueeze { ref axes } => self.unsqueeze(node, axes),
            Op::Transpose { ref perm } => self.transpose(node, perm),
            Op::Expand => self.expand(node),
            Op::Tile => self.tile(node),
            Op::Concat { axis } => self.concat(node, axis),
            Op::Slice { ref axes } => self.slice(node, axes),
            Op::Pad(mode) => self.pad(node, mode),
            Op::Trim => self.trim(node),

            Op::Gather { axis } => self.gather(node, axis),
            Op::GatherElements { axis } => self.gather_elements(node, axis),
            Op::GatherNd => self.gather_nd(node),
            Op::ScatterElements { axis, .. } => self.scatter_elements(node, axis),
            Op::ScatterNd { .. } => self.scatter_nd(node),
            Op::Range => self.range(node),
            Op::Random { .. } => self.random(node),
            _ => bail!(Unsupported, "it cannot work on padded tensors"),
        };
        Ok(vec![result?])
    }

    /// Copies the node as it is, with all that it reads cut to size.
    fn copy_unpadded(&mut self, node: &Node) -> Result<()> {
        self.r.set_origin(node.origin.clone());
        let mut stored: Vec<(Value, Value)> = Vec::new();
        for value in self.source().reads(node) {
            if self.is_padded(value) && stored.iter().all(|&(done, _)| done != value) {
                stored.push((value, self.r.mapped(value)?));
                let cut = self.cut_to_size(value)?;
                self.r.bind(value, cut);
            }
        }
        node.outputs.iter().for_each(|&output| self.forget(output));
        self.r.visit(node, &mut Verbatim)?;
        stored.into_iter().for_each(|(value, data)| self.r.bind(value, data));
        Ok(())
    }

    /// The first axis comes last, so that lowering can give an output its padded rows and their count instead.
    fn cut_to_size(&mut self, value: Value) -> Result<Value> {
        let Padded { mut data, extents } = self.padded(value)?;
        for (axis, extent) in extents.iter().enumerate().rev() {
            let Some(length) = extent.length else { continue };
            data =
                if axis == 0 { self.r.trim(data, length)? } else { self.r.slice(data, axis, 0, length)? };
        }
        Ok(data)
    }
}
