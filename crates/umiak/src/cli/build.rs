//! `umiak build`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use umiak_ir::Result;

use super::arguments::CompileArguments;
use super::shapes::{bounds, fixed_shape, named, numbers};
use super::terminal;
use crate::engine::Builder;
use crate::outputs::refuse_to_overwrite;
use crate::{EngineBuilder, EngineOptions, InputRange};

const EXAMPLES: &str = "\
Examples:
  umiak build ch_PP-OCRv4_rec_infer -o rec.engine --shape x=1x3x48x16:1x3x48x320:8x3x48x2000
  umiak build PP-OCRv5_mobile_det_infer -o det.engine --precision fp16    # ranges from inference.yml
  umiak build ppyoloe -o yolo.engine --builder python                     # with the installed TensorRT 8.6 or 10
  umiak build ppyoloe --print-layers";

/// Build one TensorRT engine for the whole model
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The file to write
    #[arg(short, long, value_name = "OUT.engine", required_unless_present = "print_layers")]
    output: Option<PathBuf>,
    /// Print the layer plan, which needs neither TensorRT nor ranges
    #[arg(long)]
    print_layers: bool,
    #[command(flatten)]
    engine: EngineArguments,
    #[command(flatten)]
    compile: CompileArguments,
}

// What TensorRT needs to know beyond the model.
#[derive(clap::Args)]
pub struct EngineArguments {
    /// The range of a dynamic input; naming an input again adds a profile (repeatable)
    #[arg(long, value_name = "NAME=MIN:OPT:MAX", value_parser = shape_range, help_heading = "Engine")]
    shape: Vec<InputRange>,
    /// The range of the values of an integer input that decides shapes, as in size=8,8:64,64:256,256
    /// (repeatable)
    #[arg(long, value_name = "NAME=MIN:OPT:MAX", value_parser = value_range, help_heading = "Engine")]
    values: Vec<InputRange>,
    /// An inference.yml or shape_range_info.pbtxt with the other ranges [default: the one beside the model]
    #[arg(long, value_name = "FILE", help_heading = "Engine")]
    ranges: Option<PathBuf>,
    /// The most scratch memory that a layer may use, as in 512M or 2G
    #[arg(long, value_name = "SIZE", value_parser = byte_count, help_heading = "Engine")]
    workspace: Option<u64>,
    /// The GPUs to build for, as in 8.6,8.9 [default: TensorRT's own]
    #[arg(long, value_name = "N.N,...", value_parser = capability, value_delimiter = ',', help_heading = "Engine")]
    compute_capability: Vec<u32>,
    /// The TensorRT to build with [default: the first found]
    #[arg(long, value_enum, help_heading = "Engine")]
    builder: Option<EngineBuilder>,
}

impl EngineArguments {
    pub fn options(&self) -> EngineOptions {
        EngineOptions {
            shapes: self.shape.clone(),
            values: self.values.clone(),
            ranges_file: self.ranges.clone(),
            workspace: self.workspace,
            compute_capabilities: self.compute_capability.clone(),
            builder: self.builder,
            python: None,
        }
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let started = Instant::now();
    let (model, options) = arguments.compile.open()?;
    let engine_options = arguments.engine.options();
    if let Some(output) = &arguments.output {
        let sources = [model.engine_sources(&engine_options), arguments.compile.files(&model)].concat();
        refuse_to_overwrite(output, &sources)?;
    }
    let network = std::thread::scope(|scope| {
        if arguments.output.is_some()
            && engine_options.builder.is_none_or(|builder| builder == EngineBuilder::BuiltIn)
        {
            // The library takes a while to load, so it does that while the model is compiled.
            scope.spawn(umiak_tensorrt::availability);
        }
        model.network(&options, Default::default())
    })?;
    if arguments.print_layers {
        terminal::print(network.plan()?.to_string().trim_end())?;
    }
    let Some(output) = arguments.output else { return Ok(()) };
    let profiles = model.profiles(network.graph(), &engine_options)?;
    let builder = Builder::find(&engine_options, false)?;

    let bar = terminal::progress_bar("{spinner} {elapsed} {wide_msg}").with_message("Building");
    bar.enable_steady_tick(Duration::from_millis(200));
    let built = model.build_network(&builder, &network, profiles, &engine_options, &|phase, step, steps| {
        bar.set_message(format!("{} ({step}/{steps})", terminal::escape(phase)));
    });
    bar.finish_and_clear();
    let engine = built?;
    engine.save(&output)?;
    terminal::summary(format!(
        "wrote {}: {}, {}, in {:.2} s ({:.2} s in its builder)",
        output.display(),
        builder,
        terminal::byte_size(engine.bytes().len() as u64),
        started.elapsed().as_secs_f64(),
        engine.builder_time().as_secs_f64()
    ));
    Ok(())
}

/// One bound stands for all three.
fn range(text: &str, bound: impl Fn(&str) -> Result<Vec<i64>, String>) -> Result<InputRange, String> {
    const FORM: &str = "NAME=MIN:OPT:MAX, as in x=1x3x32x32:1x3x640x640:8x3x960x960";
    let (name, range) = named(text, FORM)?;
    match &bounds(&range).into_iter().map(bound).collect::<Result<Vec<_>, _>>()?[..] {
        [only] => Ok(InputRange::new(name, only, only, only)),
        [min, opt, max] => Ok(InputRange::new(name, min, opt, max)),
        _ => Err(format!("expected {FORM}")),
    }
}

fn shape_range(text: &str) -> Result<InputRange, String> {
    range(text, |bound| Ok(fixed_shape(bound)?.into_iter().map(|extent| extent as i64).collect()))
}

fn value_range(text: &str) -> Result<InputRange, String> {
    range(text, numbers)
}

/// The unit is required, because trtexec counts in megabytes and Paddle in bytes.
fn byte_count(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_uppercase().as_str() {
        "B" => Some(0),
        "K" | "KB" | "KIB" => Some(10),
        "M" | "MB" | "MIB" => Some(20),
        "G" | "GB" | "GIB" => Some(30),
        _ => None,
    };
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(shift)
        .map(|(number, shift)| (number * f64::from(1 << shift)) as u64);
    bytes
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| "expected a positive size with its unit, as in 512M or 2G".into())
}

/// Takes `8.9`, `89` and `sm_89`.
fn capability(text: &str) -> Result<u32, String> {
    let digits = text.trim().trim_start_matches("sm").trim_start_matches('_').replace('.', "");
    digits
        .parse()
        .ok()
        .filter(|number| (50..1000).contains(number))
        .ok_or_else(|| "expected a compute capability, as in 8.9".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_read_as_people_type_them() {
        let expected = InputRange::new("x:0", &[1, 3], &[2, 3], &[8, 3]);
        for text in ["x:0=1x3:2x3:8x3", "x:0=1,3:2,3:8,3", "x:0=[1, 3] : [2, 3] : [8, 3]"] {
            assert_eq!(shape_range(text).as_ref(), Ok(&expected));
            assert_eq!(value_range(text).as_ref(), Ok(&expected));
        }
        assert_eq!(value_range("n=-1"), Ok(InputRange::new("n", &[-1], &[-1], &[-1])));
        assert!(shape_range("x=1x3:8x3").unwrap_err().contains("MIN:OPT:MAX"));
        assert!(shape_range("x=1x3:?x3:8x3").unwrap_err().contains("free axis"));
    }

    #[test]
    fn sizes_and_capabilities() {
        assert_eq!(["512M", "0.5 GiB", "524288kb"].map(|text| byte_count(text).unwrap()), [1 << 29; 3]);
        assert!(["512", "-1G", "G"].iter().all(|text| byte_count(text).is_err()));
        assert_eq!(["8.9", "89", "sm_89", "12.0"].map(|text| capability(text).unwrap()), [89, 89, 89, 120]);
        assert!(capability("8").is_err());
    }
}
