//! Streams a model to a file. Weights go straight from where they lie, usually a mapped file.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::Hasher;
use std::io::Write;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rustc_hash::FxHasher;
use umiak_ir::{AtomicFile, Context, Result, ensure, error, interrupt, write_atomically};

use crate::proto::{ModelHeader, OperatorSetId, StringEntry, TensorProto, field};
use crate::stale_data;

/// What protobuf readers accept.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;
/// Smaller tensors stay in the model, where shape inference can read them.
const MIN_EXTERNAL_BYTES: usize = 1025;
/// Lets a runtime map external tensors.
const EXTERNAL_ALIGNMENT: usize = 4096;
/// How much is written between checks for an interruption.
const CHUNK_BYTES: usize = 16 << 20;

/// An ONNX model that has not been written yet.
pub struct Model {
    /// The encoded main graph, without its initializers.
    pub(crate) graph: Bytes,
    pub(crate) initializers: Vec<TensorProto>,
    pub(crate) opset: u32,
    pub(crate) custom_domains: BTreeSet<String>,
    pub(crate) node_count: usize,
    pub(crate) ranges: Vec<(String, f32)>,
}

/// A file's contents, as pieces that share the memory of the weights.
type Pieces = Vec<Bytes>;

impl Model {
    pub fn opset(&self) -> u32 {
        self.opset
    }

    /// Those in nested graphs count too.
    pub fn node_count(&self) -> usize {
        self.node_count
    }

    /// The name and calibrated range of each value of the main graph that has one.
    pub fn ranges(&self) -> &[(String, f32)] {
        &self.ranges
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let pieces = self.encode(&self.initializers);
        ensure!(fits(&pieces), Unsupported, "the model is over 2 GB, so it has to be saved to a file");
        Ok(pieces.concat())
    }

    /// Gives `path`, then that of the external data, which is written if asked for or needed.
    pub fn save(&self, path: &Path, external_data: bool) -> Result<Vec<PathBuf>> {
        let pieces = self.encode(&self.initializers);
        if external_data || !fits(&pieces) {
            return self.save_with_external_data(path);
        }
        write_atomically(path, |file| write_pieces(file, &pieces))?;
        Ok(vec![path.into()])
    }

    /// Two files cannot be replaced in one step. So the data's name comes from its contents, and the old
    /// model keeps its old data until the new model has replaced it.
    fn save_with_external_data(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let name = path.file_name().and_then(|name| name.to_str());
        let name =
            name.ok_or_else(|| error!(Input, "external data needs a Unicode file name, not {path:?}"))?;
        let data_name = format!("{name}.{:016x}.data", self.fingerprint());
        let (references, data) = self.split_off_data(&data_name);
        let model = self.encode(&references);
        ensure!(fits(&model), Unsupported, "the graph is over 2 GB even without its weights");

        let data_path = path.with_file_name(&data_name);
        let staged = [stage(&data_path, path, &data)?, stage(path, path, &model)?];
        // Otherwise one process could remove the data of a model that another has just put in place.
        let lock_path = path.with_file_name(format!(".{name}.lock"));
        let lock = File::create(&lock_path).and_then(|lock| lock.lock().map(|()| lock));
        let _lock = lock.context(|| format!("cannot lock {}", lock_path.display()))?;
        let old_data = stale_data::data_of(path, name);
        staged.into_iter().try_for_each(AtomicFile::commit)?;
        old_data.iter().for_each(|data| stale_data::remove_unless_used(data));
        Ok(vec![path.into(), data_path])
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.initializers.iter().filter_map(external_payload).for_each(|payload| hasher.write(payload));
        hasher.finish()
    }

    /// The initializers with references in place of their payloads, and the contents of the data file.
    fn split_off_data(&self, location: &str) -> (Vec<TensorProto>, Pieces) {
        let (mut references, mut data, mut end) = (self.initializers.clone(), Pieces::new(), 0usize);
        for tensor in &mut references {
            let Some(payload) = external_payload(tensor).cloned() else { continue };
            let (offset, length) = (end.next_multiple_of(EXTERNAL_ALIGNMENT), payload.len());
            data.extend([Bytes::from_static(&[0; EXTERNAL_ALIGNMENT]).slice(..offset - end), payload]);
            end = offset + length;
            let entries = [
                ("location", location.into()),
                ("offset", offset.to_string()),
                ("length", length.to_string()),
            ];
            tensor.external_data = entries.map(|(key, value)| StringEntry { key: key.into(), value }).into();
            (tensor.raw_data, tensor.is_external) = (None, true);
        }
        (references, data)
    }

    fn header(&self) -> ModelHeader {
        let standard = OperatorSetId { domain: String::new(), version: self.opset.into() };
        let custom =
            self.custom_domains.iter().map(|domain| OperatorSetId { domain: domain.clone(), version: 1 });
        ModelHeader {
            ir_version: ir_version(self.opset),
            producer_name: "umiak".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            opset_import: [standard].into_iter().chain(custom).collect(),
        }
    }

    /// Protobuf fields may come in any order, so each payload follows the rest of its message.
    fn encode(&self, initializers: &[TensorProto]) -> Pieces {
        let mut graph = vec![self.graph.clone()];
        for tensor in initializers {
            let mut fields = vec![TensorProto { raw_data: None, ..tensor.clone() }.encode_to_vec().into()];
            fields.extend(
                tensor.raw_data.iter().flat_map(|data| nested(field::TENSOR_RAW_DATA, vec![data.clone()])),
            );
            graph.extend(nested(field::GRAPH_INITIALIZER, fields));
        }
        [vec![self.header().encode_to_vec().into()], nested(field::MODEL_GRAPH, graph)].concat()
    }
}

/// The oldest version of the file format that goes with an opset, so that old runtimes load the file.
fn ir_version(opset: u32) -> i64 {
    match opset {
        ..=10 => 5,
        11 => 6,
        12..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23.. => 11,
    }
}

/// A length-delimited field.
fn nested(number: u32, mut contents: Pieces) -> Pieces {
    let mut prefix = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut prefix);
    encode_varint(length(&contents) as u64, &mut prefix);
    contents.insert(0, prefix.into());
    contents
}

fn length(pieces: &[Bytes]) -> usize {
    pieces.iter().map(Bytes::len).sum()
}

fn fits(message: &[Bytes]) -> bool {
    length(message) < MAX_MESSAGE_BYTES
}

fn external_payload(tensor: &TensorProto) -> Option<&Bytes> {
    tensor.raw_data.as_ref().filter(|payload| payload.len() >= MIN_EXTERNAL_BYTES)
}

fn write_pieces(file: &mut impl Write, pieces: &[Bytes]) -> Result<()> {
    for chunk in pieces.iter().flat_map(|piece| piece.chunks(CHUNK_BYTES)) {
        interrupt::check()?;
        file.write_all(chunk)?;
    }
    Ok(())
}

/// The file gets the mode of the `model` that is replaced, as the weights are no less private than that.
fn stage(path: &Path, model: &Path, pieces: &[Bytes]) -> Result<AtomicFile> {
    let mut file = AtomicFile::create_like(path, model)?;
    write_pieces(&mut file, pieces).context(|| format!("cannot write {}", path.display()))?;
    file.sync().map(|()| file)
}
