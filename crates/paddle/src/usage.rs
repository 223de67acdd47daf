//! Which variables the wanted outputs depend on, and who reads them.

use crate::code::{Code, Operation, VarId};

/// The order of operations is not considered: a needed variable needs everything that assigns to it.
pub(crate) struct Usage<'a> {
    is_needed: Vec<bool>,
    is_output: Vec<bool>,
    readers: Vec<Vec<&'a Operation>>,
}

/// An operation, and the position in the same list of the branch or loop that holds it.
struct Site<'a> {
    operation: &'a Operation,
    parent: Option<usize>,
}

fn flatten<'a>(block: &'a [Operation], parent: Option<usize>, sites: &mut Vec<Site<'a>>) {
    for operation in block {
        let position = sites.len();
        sites.push(Site { operation, parent });
        operation.blocks.iter().for_each(|inner| flatten(inner, Some(position), sites));
    }
}

impl<'a> Usage<'a> {
    pub fn new(code: &'a Code, outputs: &[VarId]) -> Self {
        let count = code.variables.len();
        let mut sites = Vec::new();
        flatten(&code.main, None, &mut sites);
        let mut writers = vec![Vec::new(); count];
        for (position, site) in sites.iter().enumerate() {
            site.operation.writes().for_each(|id| writers[id.index()].push(position));
        }

        let mut usage = Self {
            is_needed: vec![false; count],
            is_output: vec![false; count],
            readers: vec![Vec::new(); count],
        };
        outputs.iter().for_each(|id| usage.is_output[id.index()] = true);
        let mut is_live = vec![false; sites.len()];
        let mut pending = outputs.to_vec();
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut usage.is_needed[id.index()], true) {
                continue;
            }
            for &writer in &writers[id.index()] {
                let mut next = Some(writer);
                while let Some(position) = next.filter(|&position| !is_live[position]) {
                    is_live[position] = true;
                    pending.extend(sites[position].operation.reads());
                    next = sites[position].parent;
                }
            }
        }
        for (site, _) in sites.iter().zip(is_live).filter(|&(_, is_live)| is_live) {
            site.operation.reads().for_each(|id| usage.readers[id.index()].push(site.operation));
        }
        usage
    }

    pub fn is_needed(&self, id: VarId) -> bool {
        self.is_needed[id.index()]
    }

    pub fn is_output(&self, id: VarId) -> bool {
        self.is_output[id.index()]
    }

    /// Whether an operation, or one nested in it, assigns to a needed variable.
    pub fn is_live(&self, operation: &Operation) -> bool {
        operation.writes().any(|id| self.is_needed(id))
            || operation.blocks.iter().flatten().any(|inner| self.is_live(inner))
    }

    /// The live operations that read a variable, in order, once for each operand.
    pub fn readers(&self, id: VarId) -> &[&'a Operation] {
        &self.readers[id.index()]
    }
}
