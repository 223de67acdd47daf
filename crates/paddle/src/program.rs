//! A Paddle model, as read from its files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use bytes::Bytes;
use umiak_ir::{Result, ensure};

use crate::code::{COPY, Code, Declared, VarId};
use crate::read::Store;

/// The two formats of a graph file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The protobuf of Paddle 1.x and 2.x: `.pdmodel` or `__model__`.
    Legacy,
    /// The JSON of Paddle 3.
    Pir,
}

/// `legacy` or `pir`.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Legacy { "legacy" } else { "pir" })
    }
}

/// An input or output as the graph file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub name: String,
    /// Such as `float32`. Empty if the file does not say.
    pub dtype: String,
    /// `None` is a free axis.
    pub shape: Vec<Option<usize>>,
}

/// A graph and its mapped weights. Missing weights are an error only when [`import`](crate::import) needs them.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) format: Format,
    pub(crate) code: Code,
    /// What messages call the graph file.
    pub(crate) label: String,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) graph_file: Bytes,
    /// The combined weights file, or the tensors of separate files in its order.
    pub(crate) stored: Vec<Bytes>,
    /// Where the graph file is kept, and its path there.
    pub(crate) home: Option<(Store, PathBuf)>,
    /// Why a parameter may have no value.
    pub(crate) weights_hint: Option<String>,
}

impl Program {
    pub fn format(&self) -> Format {
        self.format
    }

    /// The files that were read: the graph and then the weights, or the one archive.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The graph file and the combined weights that [`Self::from_bytes`] would read as this model.
    pub fn contents(&self) -> Result<(Bytes, Option<Bytes>)> {
        let hint = self.weights_hint.as_deref().unwrap_or_default();
        ensure!(
            self.stored.is_empty() || self.has_weights(),
            Model,
            "{}: weights are missing: {hint}",
            self.label
        );
        let weights = match &self.stored[..] {
            [] => None,
            [combined] => Some(combined.clone()),
            separate => Some(separate.concat().into()),
        };
        Ok((self.graph_file.clone(), weights))
    }

    /// The path and contents of a readable file next to the graph, such as `inference.yml`, also in an archive.
    pub fn beside(&self, name: &str) -> Option<(PathBuf, Bytes)> {
        let (store, graph) = self.home.as_ref()?;
        let path = graph.with_file_name(name);
        store.read(&path).ok().map(|contents| (path, contents))
    }

    /// Whether a value was found for every parameter.
    pub fn has_weights(&self) -> bool {
        let is_complete = || self.code.variables.iter().all(|x| !x.is_parameter || x.weights.is_some());
        self.weights_hint.is_none() || is_complete()
    }

    /// In feed order.
    pub fn inputs(&self) -> Vec<Declaration> {
        self.code.inputs.iter().map(|&id| self.declaration(&self.code[id].name, id)).collect()
    }

    /// In fetch order. The shapes are those of export time; the imported graph has the true ones.
    pub fn outputs(&self) -> Vec<Declaration> {
        self.code.outputs.iter().map(|(name, id)| self.declaration(name, *id)).collect()
    }

    /// In fetch order.
    pub fn output_names(&self) -> Vec<String> {
        self.code.outputs.iter().map(|(name, _)| name.clone()).collect()
    }

    /// How often each operator occurs, leaving out those that only name or regroup values.
    pub fn operator_counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        self.code.walk(&mut |operation| *counts.entry(operation.kind.as_str()).or_default() += 1);
        counts.remove(COPY);
        counts.into_iter().map(|(kind, count)| (kind.to_owned(), count)).collect()
    }

    fn declaration(&self, name: &str, id: VarId) -> Declaration {
        let declared = self.code[id].declared.as_ref();
        Declaration {
            name: name.into(),
            dtype: declared.map(|declared| declared.element.to_string()).unwrap_or_default(),
            shape: declared.map(Declared::shape).unwrap_or_default(),
        }
    }
}
