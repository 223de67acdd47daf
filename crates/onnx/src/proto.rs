//! The messages of the ONNX file format, cut down to the fields that Umiak writes.

use bytes::Bytes;
use prost::Message;
use umiak_ir::{DType, Tensor};

/// Field numbers that `file` encodes by hand, so that weights need not be copied into a message.
pub(crate) mod field {
    pub const MODEL_GRAPH: u32 = 7;
    pub const GRAPH_INITIALIZER: u32 = 5;
    pub const TENSOR_RAW_DATA: u32 = 9;
}

/// A model without its graph.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct ModelHeader {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(string, tag = "3")]
    pub producer_version: String,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OperatorSetId>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct OperatorSetId {
    #[prost(string, required, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeProto>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "13")]
    pub value_info: Vec<ValueInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub int: Option<i64>,
    #[prost(string, optional, tag = "4")]
    pub string: Option<String>,
    #[prost(message, optional, boxed, tag = "6")]
    pub graph: Option<Box<GraphProto>>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub ints: Vec<i64>,
    #[prost(string, repeated, tag = "9")]
    pub strings: Vec<String>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
}

impl Attribute {
    pub fn new(name: &str, value: impl AttributeValue) -> Self {
        Self { name: name.into(), ..value.into_attribute() }
    }
}

/// Anything that can be the value of an attribute.
pub(crate) trait AttributeValue {
    fn into_attribute(self) -> Attribute;
}

/// Each row gives the Rust type, the number of its `AttributeType`, and the field that holds it.
macro_rules! attribute_values {
    ($($type:ty, $kind:literal, $field:ident = $convert:expr;)*) => {$(
        impl AttributeValue for $type {
            fn into_attribute(self) -> Attribute {
                Attribute { kind: $kind, $field: ($convert)(self), ..Attribute::default() }
            }
        }
    )*};
}

attribute_values! {
    f32, 1, float = Some;
    i64, 2, int = Some;
    usize, 2, int = |x| Some(x as i64);
    bool, 2, int = |x| Some(i64::from(x));
    DType, 2, int = |x| Some(data_type(x).into());
    &str, 3, string = |x| Some(String::from(x));
    GraphProto, 5, graph = |x| Some(Box::new(x));
    &[f32], 6, floats = <[f32]>::to_vec;
    &[i64], 7, ints = <[i64]>::to_vec;
    &[usize], 7, ints = |x: &[usize]| x.iter().map(|&x| x as i64).collect();
    &[String], 8, strings = <[String]>::to_vec;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TensorProto {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", optional, tag = "9")]
    pub raw_data: Option<Bytes>,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<StringEntry>,
    /// Stands for the enum `DataLocation`, whose 1 is `EXTERNAL`.
    #[prost(bool, tag = "14")]
    pub is_external: bool,
}

impl TensorProto {
    /// Shares the tensor's bytes.
    pub fn new(name: String, tensor: &Tensor) -> Self {
        Self {
            dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
            data_type: data_type(tensor.dtype()),
            name,
            raw_data: Some(tensor.bytes().clone()),
            ..Self::default()
        }
    }
}

/// The number of a type in `TensorProto.DataType`.
pub(crate) fn data_type(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::F64 => 11,
        DType::BF16 => 16,
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StringEntry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub value_type: TypeProto,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TypeProto {
    #[prost(message, required, tag = "1")]
    pub tensor: TensorType,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TensorType {
    #[prost(int32, tag = "1")]
    pub elem_type: i32,
    #[prost(message, required, tag = "2")]
    pub shape: TensorShape,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TensorShape {
    #[prost(message, repeated, tag = "1")]
    pub dim: Vec<Dimension>,
}

/// An extent, a name, or neither for an unknown extent.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub value: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub param: Option<String>,
}
