//! Checks of a graph's structure, and of the tensors given to it.

use umiak_tensor::{Result, Tensor, ensure, error};

use crate::{Block, Graph, Type, Value};

impl Graph {
    /// Checks that each value is defined where it is read. The builder has checked the types.
    pub fn verify(&self) -> Result<()> {
        self.verify_block(&self.main, &mut vec![false; self.value_count()])
    }

    fn verify_block(&self, block: &Block, visible: &mut [bool]) -> Result<()> {
        let check = |values: &[Value], visible: &[bool]| {
            let hidden =
                values.iter().find(|&&value| !visible[value.index()] && self.constant(value).is_none());
            hidden.map_or(Ok(()), |value| Err(error!(Model, "%{} is read outside its block", value.index())))
        };
        block.params.iter().for_each(|param| visible[param.index()] = true);
        for node in self.nodes(block) {
            check(&node.inputs, visible).map_err(|error| node.blame(error))?;
            node.blocks.iter().try_for_each(|inner| self.verify_block(inner, visible))?;
            node.outputs.iter().for_each(|output| visible[output.index()] = true);
        }
        check(&block.results, visible)?;
        let defined = self.nodes(block).flat_map(|node| &node.outputs).chain(&block.params);
        defined.for_each(|value| visible[value.index()] = false);
        Ok(())
    }

    /// Checks the number, types, ranks and fixed extents of the tensors for one run.
    pub fn check_inputs(&self, tensors: &[Tensor]) -> Result<()> {
        self.check_input_shapes(tensors.iter().map(Tensor::shape))?;
        for (port, tensor) in self.inputs().iter().zip(tensors) {
            let (found, wanted) = (tensor.dtype(), self.dtype(port.value));
            ensure!(found == wanted, Input, "input {} is {found}, but the model takes {wanted}", port.name);
        }
        Ok(())
    }

    pub fn check_input_shapes<'a>(&self, shapes: impl ExactSizeIterator<Item = &'a [usize]>) -> Result<()> {
        let (given, wanted) = (shapes.len(), self.inputs().len());
        ensure!(given == wanted, Input, "the model takes {wanted} inputs, but {given} were given");
        for (port, shape) in self.inputs().iter().zip(shapes) {
            let ty: &Type = self.ty(port.value);
            ensure!(
                ty.admits(shape),
                Input,
                "input {} has shape {shape:?}, but the model takes {ty}",
                port.name
            );
        }
        Ok(())
    }
}
