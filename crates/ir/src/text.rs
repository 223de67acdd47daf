//! The text form of a graph, for debugging and for snapshots in tests.

use std::fmt;

use crate::{Block, Graph, Op, Value};

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_block(f, &self.main, 0)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Graph {
    fn write_block(&self, f: &mut fmt::Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
        let indent = "    ".repeat(depth);
        writeln!(f, "{indent}block({})", self.definitions(&block.params))?;
        for node in self.nodes(block) {
            let op = match node.op {
                Op::Unary(_) | Op::Binary(_) => node.op.name(),
                _ => format!("{:?}", node.op),
            };
            writeln!(
                f,
                "{indent}  {} = {op} ({})",
                self.definitions(&node.outputs),
                self.operands(&node.inputs)
            )?;
            node.blocks.iter().try_for_each(|inner| self.write_block(f, inner, depth + 1))?;
        }
        writeln!(f, "{indent}  yield {}", self.operands(&block.results))
    }

    fn definitions(&self, values: &[Value]) -> String {
        let spell = |&value: &Value| {
            let name = self.name(value).map(|name| format!(" {name:?}")).unwrap_or_default();
            format!("%{}{name}: {:?}", value.index(), self.ty(value))
        };
        values.iter().map(spell).collect::<Vec<_>>().join(", ")
    }

    fn operands(&self, values: &[Value]) -> String {
        let spell = |&value: &Value| match self.constant(value) {
            Some(tensor) => format!("{tensor:?}"),
            None => format!("%{}", value.index()),
        };
        values.iter().map(spell).collect::<Vec<_>>().join(", ")
    }
}
