//! Gives each parameter its value, as a slice of the mapped file.
//!
//! A stored tensor is `u32 0, u64 levels, LoD levels, u32 0, i32 n, TensorDesc[n], elements`. It has no
//! name: a combined file holds the tensors in the order of the parameters' sorted names. A sparse table has
//! `u64 count, i64 row numbers[count], i64 height` in place of the levels.

use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes, TryGetError};
use umiak_ir::{Context, DType, Error, Result, Tensor, ensure, error};

use super::locate::{Store, stays_inside};
use super::{legacy, proto, sniff};
use crate::code::{Code, Declared, VarId, Variable};
use crate::limits;

const FOREIGN: &str = "the file is damaged, or is not Paddle weights (.pdiparams)";
const OTHER_MODEL: &str = "these are probably another model's weights";

fn parameters_by_name(code: &Code) -> Vec<VarId> {
    let mut parameters: Vec<VarId> = code.variable_ids().filter(|&id| code[id].is_parameter).collect();
    parameters.sort_by(|&a, &b| code[a].name.cmp(&code[b].name));
    parameters
}

/// Reads the one file that holds all parameters.
pub(super) fn attach_combined(code: &mut Code, mut file: Bytes) -> Result<()> {
    let parameters = parameters_by_name(code);
    if parameters.is_empty() && file.is_empty() {
        return Ok(());
    }
    sniff::refuse_foreign(&file)?;
    for (index, &id) in parameters.iter().enumerate() {
        ensure!(
            !file.is_empty(),
            Model,
            "it ends after {index} of the graph's {} parameters, so `{}` is missing; it is cut short, or \
             holds another model's weights",
            parameters.len(),
            code[id].name
        );
        attach(&mut code[id], &mut file)?;
    }
    let count = parameters.len();
    ensure!(file.is_empty(), Model, "it holds more than the graph's {count} parameters; {OTHER_MODEL}");
    Ok(())
}

/// Reads one file for each parameter, as Paddle 1.x saves them by default. Returns the files that are
/// there, with their tensors.
pub(super) fn attach_separate(code: &mut Code, store: &Store, graph: &Path) -> Result<Vec<(PathBuf, Bytes)>> {
    let mut files = Vec::new();
    for id in parameters_by_name(code) {
        let name = Path::new(&code[id].name);
        ensure!(
            stays_inside(name),
            Model,
            "{}: the parameter name `{}` points outside the model's folder",
            graph.display(),
            name.display()
        );
        let path = graph.with_file_name(name);
        if store.has(&path) {
            let mut read = || {
                let file = store.read(&path)?;
                let mut rest = file.clone();
                sniff::refuse_foreign(&file)?;
                attach(&mut code[id], &mut rest)?;
                Ok::<_, Error>(file.slice(..file.len() - rest.len()))
            };
            let tensor = read().context(|| path.display())?;
            files.push((path, tensor));
        }
    }
    Ok(files)
}

fn attach(parameter: &mut Variable, file: &mut Bytes) -> Result<()> {
    let name = &parameter.name;
    let place = || format!("parameter `{name}`");
    let row_numbers = next_header(file, parameter.is_sparse).context(place)?;
    let (stored, elements) = next_tensor(file).context(place)?;
    if let Some(numbers) = &row_numbers {
        ensure!(
            stored.dims.first() >= Some(&(numbers.len() as i64)),
            Model,
            "{}: it numbers more rows than it has",
            place()
        );
    } else if let Some(declared) = &parameter.declared {
        ensure!(
            fits(declared, &stored),
            Model,
            "the graph has `{name}` as {}{:?}, but the file has {}{:?} in its place; {OTHER_MODEL}",
            declared.element,
            declared.dims,
            stored.element,
            stored.dims
        );
    }
    let shape: Vec<usize> = stored.dims.iter().map(|&dim| dim as usize).collect();
    let is_declared_float =
        parameter.declared.as_ref().is_some_and(|x| x.element.dtype().is_ok_and(DType::is_float));
    parameter.row_numbers = row_numbers;
    parameter.weights = match (stored.element.stored(), stored.element.part()) {
        (Ok(dtype), _) => Some(Tensor::from_bytes(dtype, &shape, elements)?),
        (_, Some(part)) => Some(Tensor::from_bytes(part, &[&shape[..], &[2]].concat(), elements)?),
        // The levels of a weight that is quantized to 16 bits.
        _ if stored.element.is_int16() && is_declared_float => {
            let levels = elements.as_chunks().0.iter().map(|&pair| i32::from(i16::from_le_bytes(pair)));
            Some(Tensor::new(&shape, levels.collect()))
        }
        // An unsupported element type matters only if something reads the parameter.
        _ => None,
    };
    Ok(())
}

/// Quantizers store weights in another type than the graph declares, and scales with further axes of
/// extent 1 or with no declared shape at all, so only the longer axes are compared.
fn fits(declared: &Declared, stored: &Declared) -> bool {
    let long = |dims: &[i64]| dims.iter().copied().filter(|&dim| dim != 1).collect::<Vec<_>>();
    let is_open = declared.dims.contains(&-1) || (declared.dims.is_empty() && stored.dims.len() == 1);
    is_open || long(&declared.dims) == long(&stored.dims)
}

/// Reads what comes before a tensor. For a sparse table, it gives the numbers of the rows.
fn next_header(file: &mut Bytes, is_sparse: bool) -> Result<Option<Tensor>> {
    let cut = |_: TryGetError| cut_short();
    ensure!(file.try_get_u32_le().map_err(cut)? == 0, Model, "{FOREIGN}");
    let count = file.try_get_u64_le().map_err(cut)?;
    if is_sparse {
        let numbers = take(file, count.saturating_mul(8))?;
        let _height = file.try_get_u64_le().map_err(cut)?;
        return Tensor::from_bytes(DType::I64, &[count as usize], numbers).map(Some);
    }
    ensure!(count <= limits::RANK as u64, Model, "{FOREIGN}");
    for _ in 0..count {
        let length = file.try_get_u64_le().map_err(cut)?;
        take(file, length)?;
    }
    Ok(None)
}

fn next_tensor(file: &mut Bytes) -> Result<(Declared, Bytes)> {
    let cut = |_: TryGetError| cut_short();
    ensure!(file.try_get_u32_le().map_err(cut)? == 0, Model, "{FOREIGN}");
    let length = file.try_get_u32_le().map_err(cut)?;
    ensure!(length as usize <= limits::FIELDS, Model, "{FOREIGN}");
    let desc = proto::decode(&take(file, length.into())?, limits::FIELDS);
    let stored = legacy::declared(desc.map_err(|_| error!(Model, "{FOREIGN}"))?)?;
    limits::check_shape(&stored.dims)?;
    ensure!(!stored.dims.contains(&-1), Model, "its stored shape {:?} has a negative extent", stored.dims);
    let elements = take(file, stored.dims.iter().product::<i64>() as u64 * stored.element.size as u64)?;
    Ok((stored, elements))
}

fn take(file: &mut Bytes, length: u64) -> Result<Bytes> {
    if length > file.len() as u64 { Err(cut_short()) } else { Ok(file.split_to(length as usize)) }
}

fn cut_short() -> Error {
    error!(Model, "the file ends inside it, so it is truncated; download or copy it again")
}
