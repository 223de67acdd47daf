//! The request and the reply of an inference.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use umiak_ir::{DType, MAX_RANK, Tensor};

use super::elements::{from_json, into_json};
use crate::failure::{Failure, Outcome};
use crate::job::parse_json;
use crate::routes::reply::{Json, to_json};
use crate::services::Port;

#[derive(Deserialize)]
struct Request<'a> {
    id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<Wanted>>,
}

#[derive(Deserialize)]
struct Input<'a> {
    name: String,
    shape: Vec<usize>,
    datatype: String,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Wanted {
    name: String,
    parameters: Option<Parameters>,
}

/// Those of the request, of an input and of an output.
#[derive(Default, Deserialize)]
struct Parameters {
    binary_data_output: Option<bool>,
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    classification: Option<usize>,
    shared_memory_region: Option<String>,
}

impl Parameters {
    fn checked(given: Option<Self>) -> Outcome<Self> {
        let parameters = given.unwrap_or_default();
        if parameters.classification.is_some_and(|count| count > 0)
            || parameters.shared_memory_region.is_some()
        {
            return Err(Failure::invalid(
                "Triton's extensions for classification and shared memory are not supported",
            ));
        }
        Ok(parameters)
    }
}

#[derive(Serialize)]
struct Reply<'a> {
    model_name: &'a str,
    model_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    outputs: Vec<Output<'a>>,
}

#[derive(Serialize)]
struct Output<'a> {
    name: &'a str,
    datatype: &'a str,
    shape: &'a [usize],
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize)]
enum Contents {
    #[serde(rename = "data")]
    Json(Json),
    #[serde(rename = "parameters")]
    Binary { binary_data_size: usize },
}

/// What a request wants back.
pub struct Inference {
    id: Option<String>,
    outputs: Vec<Chosen>,
}

struct Chosen {
    name: String,
    /// Among the model's outputs.
    position: usize,
    is_binary: bool,
}

impl Inference {
    /// Also gives the inputs. With a `json_length`, binary tensors follow the JSON, in the order of the inputs.
    pub fn parse(
        mut body: Bytes,
        json_length: Option<usize>,
        ports: Vec<Port>,
    ) -> Outcome<(Self, Vec<(String, Tensor)>)> {
        let json_length = json_length.unwrap_or(body.len());
        if json_length > body.len() {
            return Err(Failure::invalid("Inference-Header-Content-Length is past the end of the body"));
        }
        let json = body.split_to(json_length);
        let request: Request = parse_json(&json)?;
        let mut inputs = Vec::new();
        for input in request.inputs {
            let name = input.name.clone();
            let tensor =
                input.tensor(&mut body).map_err(|failure| failure.about(format!("input `{name}`")))?;
            inputs.push((name, tensor));
        }
        if !body.is_empty() {
            return Err(Failure::invalid(format!("{} bytes of the body belong to no input", body.len())));
        }

        let are_binary = Parameters::checked(request.parameters)?.binary_data_output.unwrap_or(false);
        let all = || ports.iter().map(|port| Wanted { name: port.name.clone(), parameters: None }).collect();
        let mut outputs = Vec::<Chosen>::new();
        for Wanted { name, parameters } in
            request.outputs.filter(|wanted| !wanted.is_empty()).unwrap_or_else(all)
        {
            // Each copy of an output would take memory again.
            let is_free = |position: &usize| outputs.iter().all(|chosen| chosen.position != *position);
            let position = (0..ports.len()).filter(is_free).find(|&position| ports[position].name == name);
            let position = position.ok_or_else(|| {
                Failure::invalid(format!("the model has no output `{name}`, or it is asked for twice"))
            })?;
            let is_binary = Parameters::checked(parameters)?.binary_data.unwrap_or(are_binary);
            outputs.push(Chosen { name, position, is_binary });
        }
        Ok((Self { id: request.id, outputs }, inputs))
    }

    /// The body, and the length of its JSON if binary tensors follow that.
    pub fn reply(&self, model_name: &str, results: &[Tensor]) -> Outcome<(Vec<u8>, Option<usize>)> {
        let (mut outputs, mut binary) = (Vec::new(), Vec::new());
        for Chosen { name, position, is_binary } in &self.outputs {
            let tensor = &results[*position];
            let contents = if *is_binary {
                binary.push(&tensor.bytes()[..]);
                Contents::Binary { binary_data_size: tensor.bytes().len() }
            } else {
                Contents::Json(
                    into_json(tensor).map_err(|failure| failure.about(format!("output `{name}`")))?,
                )
            };
            outputs.push(Output {
                name,
                datatype: tensor.dtype().kserve_name(),
                shape: tensor.shape(),
                contents,
            });
        }
        let json = to_json(&Reply { model_name, model_version: "1", id: self.id.as_deref(), outputs })?;
        let json_length = (!binary.is_empty()).then_some(json.get().len());
        binary.insert(0, json.get().as_bytes());
        Ok((binary.concat(), json_length))
    }
}

impl Input<'_> {
    /// Takes its bytes from the start of `binary`, if it has any there.
    fn tensor(self, binary: &mut Bytes) -> Outcome<Tensor> {
        let dtype =
            DType::ALL.into_iter().find(|dtype| dtype.kserve_name() == self.datatype).ok_or_else(|| {
                Failure::invalid(format!(
                    "its datatype must be one of {}",
                    DType::ALL.map(DType::kserve_name).join(", ")
                ))
            })?;
        // An empty tensor has no bytes that would bound its other extents.
        let count = self.shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1)));
        if self.shape.len() > MAX_RANK || count.is_none_or(|count| count > u32::MAX as usize) {
            return Err(Failure::invalid("its shape is too large"));
        }
        let bytes = match (Parameters::checked(self.parameters)?.binary_data_size, self.data) {
            (Some(size), None) if size <= binary.len() => binary.split_to(size),
            (Some(_), None) => {
                return Err(Failure::invalid("its binary_data_size is past the end of the body"));
            }
            (None, Some(data)) => from_json(data, dtype)?.bytes().clone(),
            _ => return Err(Failure::invalid("it needs either data or a binary_data_size")),
        };
        let wanted: usize = self.shape.iter().product();
        if Some(bytes.len()) != wanted.checked_mul(dtype.size()) {
            let given = bytes.len() as f64 / dtype.size() as f64;
            return Err(Failure::invalid(format!("it has {given} elements, but its shape has {wanted}")));
        }
        if dtype == DType::Bool {
            return Ok(Tensor::from_bools(&self.shape, bytes.iter().map(|&byte| byte != 0)));
        }
        Ok(Tensor::from_bytes(dtype, &self.shape, bytes)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(body: &[u8], json_length: Option<usize>) -> Outcome<(Inference, Vec<(String, Tensor)>)> {
        let ports = ["y", "z"].map(|name| Port { name: name.into(), dtype: DType::F32, shape: vec![None] });
        Inference::parse(Bytes::copy_from_slice(body), json_length, ports.into())
    }

    fn input(datatype: &str, data: &str) -> Outcome<Tensor> {
        let body = format!(
            r#"{{"inputs": [{{"name": "x", "shape": [2, 1], "datatype": "{datatype}", "data": {data}}}]}}"#
        );
        Ok(parse(body.as_bytes(), None)?.1.remove(0).1)
    }

    #[test]
    fn elements_are_exact_or_refused() {
        assert_eq!(input("INT64", "[[9007199254740993], [-2.0]]").unwrap().to_i64s(), [9007199254740993, -2]);
        assert_eq!(input("FP32", "[3.4028235e38, 1]").unwrap().to_f32s(), [f32::MAX, 1.0]);
        assert_eq!(input("BOOL", "[true, 0]").unwrap().to_i64s(), [1, 0]);
        for (datatype, data, cause) in [
            ("UINT8", "[256, 0]", "256"),
            ("INT32", "[0.5, 0]", "0.5"),
            ("FP16", "[1e6, 0]", "FP16"),
            ("FP32", "[1, null]", "null"),
            ("FP32", "[1, 2, 3]", "3 elements, but its shape has 2"),
            ("BYTES", r#"["a", "b"]"#, "must be one of"),
        ] {
            let message = input(datatype, data).unwrap_err().message;
            assert!(message.starts_with("input `x`") && message.contains(cause), "{message}");
        }
    }

    const MIXED: &str = r#"{"id": "a", "inputs": [
        {"name": "w", "shape": [1, 2], "datatype": "UINT8", "parameters": {"binary_data_size": 2}},
        {"name": "x", "shape": [2], "datatype": "FP32", "data": [[0.5], [2]]}],
        "outputs": [{"name": "z", "parameters": {"binary_data": true}}, {"name": "y"}]}"#;

    #[test]
    fn binary_and_json_tensors_mix_both_ways() {
        let (inference, inputs) = parse(&[MIXED.as_bytes(), &[7, 9]].concat(), Some(MIXED.len())).unwrap();
        let (body, json_length) =
            inference.reply("net", &[inputs[1].1.clone(), inputs[0].1.clone()]).unwrap();
        let (json, binary) = body.split_at(json_length.unwrap());
        assert_eq!(binary, [7, 9]);
        let expected = serde_json::json!({"model_name": "net", "model_version": "1", "id": "a", "outputs": [
            {"name": "z", "datatype": "UINT8", "shape": [1, 2], "parameters": {"binary_data_size": 2}},
            {"name": "y", "datatype": "FP32", "shape": [2], "data": [0.5, 2.0]}]});
        assert_eq!(serde_json::from_slice::<serde_json::Value>(json).unwrap(), expected);
    }

    #[test]
    fn a_damaged_request_is_refused_or_gives_whole_tensors() {
        let pieces =
            ["0", "-1", "[", "]", ",", "4294967296", "18446744073709551615", "1e999", "\"", "null", "{"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut json = MIXED.to_owned();
            for _ in 0..rng.usize(1..3) {
                let start = rng.usize(..json.len() - 2);
                json.replace_range(start..start + rng.usize(..3), pieces[rng.usize(..pieces.len())]);
            }
            let json_length = json.len() + rng.usize(..8) / 7;
            match parse(&[json.as_bytes(), &[7, 9]].concat(), Some(json_length)) {
                Ok((_, inputs)) => {
                    assert!(inputs.iter().all(|(_, x)| x.len() * x.dtype().size() == x.bytes().len()))
                }
                Err(failure) => assert!(failure.status.is_client_error(), "{json}: {}", failure.message),
            }
        }
    }
}
