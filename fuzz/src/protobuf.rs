//! Any protobuf message as a JSON list of `{"KEY": value}`, so that one mutator serves both formats.

use prost::encoding::{decode_varint, encode_varint};
use serde_json::{Value, json};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED32: u64 = 5;
/// Paddle's messages nest less deeply than this.
const MAX_DEPTH: usize = 8;

pub fn decode(mut message: &[u8], depth: usize) -> Option<Value> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let key = decode_varint(&mut message).ok()?;
        let value = match key & 7 {
            VARINT => json!(decode_varint(&mut message).ok()? as i64),
            FIXED64 => json!(f64::from_le_bytes(message.split_off(..8)?.try_into().ok()?)),
            FIXED32 => json!(f32::from_le_bytes(message.split_off(..4)?.try_into().ok()?)),
            DELIMITED if depth < MAX_DEPTH => {
                let length = decode_varint(&mut message).ok()?;
                let content = message.split_off(..length as usize)?;
                let nested = content.iter().any(u8::is_ascii_control).then(|| decode(content, depth + 1));
                nested.flatten().unwrap_or_else(|| json!(String::from_utf8_lossy(content)))
            }
            _ => return None,
        };
        fields.push(json!({ key.to_string(): value }));
    }
    Some(fields.into())
}

pub fn encode(fields: &Value) -> Vec<u8> {
    let mut message = Vec::new();
    for (key, value) in fields.as_array().into_iter().flatten().filter_map(Value::as_object).flatten() {
        let (key, real) = (key.parse().unwrap_or_default(), value.as_f64().unwrap_or(f64::NAN));
        encode_varint(key, &mut message);
        match key & 7 {
            VARINT => encode_varint(value.as_i64().unwrap_or_default() as u64, &mut message),
            FIXED64 => message.extend(real.to_le_bytes()),
            FIXED32 => message.extend((real as f32).to_le_bytes()),
            _ => {
                let content = value.as_str().map_or_else(|| encode(value), |text| text.as_bytes().to_vec());
                encode_varint(content.len() as u64, &mut message);
                message.extend(content);
            }
        }
    }
    message
}
