//! The messages of Paddle's `framework.proto`, as far as inference needs them.

use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use umiak_ir::{Error, Result, ensure, error};

use crate::limits;

/// `ProgramDesc.blocks`.
pub(super) const PROGRAM_BLOCKS: u32 = 1;
/// `ProgramDesc.version`.
pub(super) const PROGRAM_VERSION: u32 = 4;
/// `ProgramDesc.op_version_map`.
pub(super) const PROGRAM_OPERATOR_VERSIONS: u32 = 5;
/// `OpVersionMap.pair`.
pub(super) const VERSION_PAIRS: u32 = 1;
/// `BlockDesc.vars`.
pub(super) const BLOCK_VARIABLES: u32 = 3;
/// `BlockDesc.ops`.
pub(super) const BLOCK_OPERATORS: u32 = 4;

/// `VarType.Type` of a dense tensor.
pub(super) const DENSE_TENSOR: i32 = 7;
/// `VarType.Type` of a table that stores only some rows.
pub(super) const SELECTED_ROWS: i32 = 8;
/// `VarType.Type` of a tensor array.
pub(super) const TENSOR_ARRAY: i32 = 13;

/// Paddle 2.6.2 is 2006002. Paddle 1.x and development builds save 0.
#[derive(Message)]
pub(super) struct Version {
    #[prost(int64, tag = "1")]
    pub version: i64,
}

/// How often an operator's definition had changed when the file was saved.
#[derive(Message)]
pub(super) struct OpVersionPair {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub version: Option<Version>,
}

#[derive(Message)]
pub(super) struct VarDesc {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub r#type: Option<VarType>,
    #[prost(bool, tag = "3")]
    pub persistable: bool,
}

#[derive(Message)]
pub(super) struct VarType {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(message, optional, tag = "2")]
    pub selected_rows: Option<TensorDesc>,
    #[prost(message, optional, tag = "3")]
    pub dense_tensor: Option<DenseTensorDesc>,
    #[prost(message, optional, tag = "4")]
    pub tensor_array: Option<DenseTensorDesc>,
}

#[derive(Message)]
pub(super) struct DenseTensorDesc {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorDesc>,
    #[prost(int32, tag = "2")]
    pub lod_level: i32,
}

#[derive(Message)]
pub(super) struct TensorDesc {
    #[prost(int32, tag = "1")]
    pub data_type: i32,
    #[prost(int64, repeated, packed = "false", tag = "2")]
    pub dims: Vec<i64>,
}

/// Its parts stay encoded, so that each is counted before it is decoded.
#[derive(Message)]
pub(super) struct OpDesc {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub inputs: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub outputs: Vec<Bytes>,
    #[prost(string, tag = "3")]
    pub r#type: String,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub attrs: Vec<Bytes>,
}

#[derive(Message)]
pub(super) struct OpSlot {
    #[prost(string, tag = "1")]
    pub parameter: String,
    #[prost(string, repeated, tag = "2")]
    pub arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
#[repr(i32)]
pub(super) enum AttrType {
    Int = 0,
    Float = 1,
    String = 2,
    Ints = 3,
    Floats = 4,
    Strings = 5,
    Boolean = 6,
    Booleans = 7,
    Block = 8,
    Long = 9,
    Blocks = 10,
    Longs = 11,
    Float64s = 12,
    Var = 13,
    Vars = 14,
    Float64 = 15,
    Scalar = 16,
    Scalars = 17,
}

/// Its texts are bytes, because call stacks saved on Windows are not UTF-8.
#[derive(Message)]
pub(super) struct OpAttr {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub kind: i32,
    #[prost(int32, tag = "3")]
    pub i: i32,
    #[prost(float, tag = "4")]
    pub f: f32,
    #[prost(bytes = "bytes", tag = "5")]
    pub s: Bytes,
    #[prost(int32, repeated, packed = "false", tag = "6")]
    pub ints: Vec<i32>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub floats: Vec<f32>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub strings: Vec<Bytes>,
    #[prost(bool, tag = "10")]
    pub b: bool,
    #[prost(bool, repeated, packed = "false", tag = "11")]
    pub bools: Vec<bool>,
    #[prost(int32, tag = "12")]
    pub block_idx: i32,
    #[prost(int64, tag = "13")]
    pub l: i64,
    #[prost(int32, repeated, packed = "false", tag = "14")]
    pub blocks_idx: Vec<i32>,
    #[prost(int64, repeated, packed = "false", tag = "15")]
    pub longs: Vec<i64>,
    #[prost(double, repeated, packed = "false", tag = "16")]
    pub float64s: Vec<f64>,
    #[prost(string, tag = "17")]
    pub var_name: String,
    #[prost(string, repeated, tag = "18")]
    pub vars_name: Vec<String>,
    #[prost(double, tag = "19")]
    pub float64: f64,
    #[prost(message, optional, tag = "20")]
    pub scalar: Option<Scalar>,
    #[prost(message, repeated, tag = "21")]
    pub scalars: Vec<Scalar>,
}

/// Exactly one of its fields is set, unless it is complex.
#[derive(Message)]
pub(super) struct Scalar {
    #[prost(bool, optional, tag = "2")]
    pub b: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    pub i: Option<i64>,
    #[prost(double, optional, tag = "4")]
    pub r: Option<f64>,
    #[prost(message, optional, tag = "5")]
    pub c: Option<Complex>,
}

#[derive(Message)]
pub(super) struct Complex {
    #[prost(double, tag = "1")]
    pub r: f64,
    #[prost(double, tag = "2")]
    pub i: f64,
}

fn damaged(error: prost::DecodeError) -> Error {
    error!(Model, "it is damaged, cut short or not a Paddle model ({error})")
}

/// Calls `visit` with the number of each field of a message, and its content if it is length-delimited.
fn visit_fields<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(u32, Option<&'a [u8]>) -> Result<()>,
) -> Result<()> {
    while message.has_remaining() {
        let (tag, wire_type) = decode_key(&mut message).map_err(damaged)?;
        let content = if wire_type == WireType::LengthDelimited {
            let length = decode_varint(&mut message).map_err(damaged)?;
            ensure!(length <= message.len() as u64, Model, "it is damaged, cut short or not a Paddle model");
            message.split_off(..length as usize)
        } else {
            skip_field(wire_type, tag, &mut message, DecodeContext::default()).map_err(damaged)?;
            None
        };
        visit(tag, content)?;
    }
    Ok(())
}

/// Refuses messages that together have more than `limit` items in one repeated field. Two bytes of a
/// file can stand for a large struct, so the items are counted before any is decoded.
pub(super) fn check_count(messages: &[Bytes], field: u32, limit: usize, things: &str) -> Result<()> {
    let mut count = 0;
    messages.iter().try_for_each(|message| {
        visit_fields(message, |tag, _| {
            count += usize::from(tag == field);
            limits::check(count, limit, things)
        })
    })
}

/// The still encoded items of one repeated field, which [`check_count`] has counted.
pub(super) fn repeated(message: &Bytes, field: u32) -> Result<Vec<Bytes>> {
    let mut items = Vec::new();
    visit_fields(message, |tag, content| {
        items.extend(content.filter(|_| tag == field).map(|content| message.slice_ref(content)));
        Ok(())
    })?;
    Ok(items)
}

/// Decodes a message that has at most `limit` fields, counting each item of a repeated one.
pub(super) fn decode<M: Message + Default>(message: &Bytes, limit: usize) -> Result<M> {
    let mut count = 0;
    visit_fields(message, |_, _| {
        count += 1;
        limits::check(count, limit, "items in one list")
    })?;
    M::decode(message.clone()).map_err(damaged)
}
