//! A prepared graph, and one caller's runs of it.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashSet};
use umiak_ir::interpreter::{Machine, Program, Segment};
use umiak_ir::threads::Threads;
use umiak_ir::{DType, Graph, Node, PerProcess, Result, Tensor, evaluate_op, kernels};
use umiak_runtime::{Context, Datum, Executable, Place, ProfiledStep, Settings, host_tensors};
use umiak_schedule::{Sizes, cut, runs_on_host, size_inputs};
use umiak_simd::Kernels;

use crate::constants::Constants;
use crate::crew::Crew;
use crate::execute::{Execution, Workspace};
use crate::memory::copied;
use crate::plan::{Plan, Traced, schedule};
use crate::step::blame;
use crate::weights::Weights;

/// A segment keeps plans for about this many nodes in all, so a small one keeps more sizes.
const PLANNED_NODES: usize = 8192;

/// How many schedules a segment keeps. One usually serves every size.
const MOST_SCHEDULES: usize = 16;

pub struct Session {
    graph: Graph,
    program: Program<Prepared>,
    simd: &'static Kernels,
    threads: usize,
    /// For the evaluator's kernels.
    evaluator_threads: Threads,
    /// The addresses of the constants that control flow can hand to the caller.
    passing_constants: FxHashSet<usize>,
    shared: PerProcess<Arc<Shared>>,
}

struct Prepared {
    /// Among the program's segments.
    position: usize,
    /// For each input, whether shapes follow from its elements.
    is_size: Vec<bool>,
}

/// What the callers in one process share. A forked child starts afresh, as it has no helpers and may inherit a lock.
struct Shared {
    crew: Crew,
    weights: Weights,
    plans: Vec<Mutex<Plans>>,
}

struct Plans {
    /// The newest is first.
    schedules: Vec<Arc<Traced>>,
    by_size: LruCache<Sizes, Arc<Plan>, FxBuildHasher>,
}

impl Session {
    pub fn new(graph: Graph, simd: &'static Kernels, settings: &Settings) -> Result<Self> {
        let mut count = 0;
        let program = cut(&graph).prepare(&mut |segment| {
            count += 1;
            Ok(Prepared { position: count - 1, is_size: size_inputs(&graph, segment) })
        })?;
        let controls: Vec<_> = graph.all_nodes().into_iter().filter(|node| !node.blocks.is_empty()).collect();
        let blocks = controls.iter().flat_map(|node| &node.blocks).chain([graph.main()]);
        let passing =
            controls.iter().flat_map(|node| &node.inputs).chain(blocks.flat_map(|block| &block.results));
        let passing_constants = passing.filter_map(|&value| graph.constant(value)).map(address).collect();
        let (threads, evaluator_threads) = (settings.thread_count(), Threads::new(settings.threads));
        Ok(Self {
            graph,
            program,
            simd,
            threads,
            evaluator_threads,
            passing_constants,
            shared: PerProcess::new(),
        })
    }

    fn share(&self) -> Shared {
        let plans = |(segment, _): (&Segment, _)| {
            let most = NonZeroUsize::new((PLANNED_NODES / segment.nodes.len()).clamp(8, 1024))
                .expect("it is at least 8");
            Mutex::new(Plans { schedules: Vec::new(), by_size: LruCache::with_hasher(most, FxBuildHasher) })
        };
        let plans = self.program.segments().into_iter().map(plans).collect();
        Shared { crew: Crew::new(self.threads), weights: Weights::default(), plans }
    }

    fn plan(&self, shared: &Shared, segment: &Segment, position: usize, key: Sizes) -> Result<Arc<Plan>> {
        let lock = || shared.plans[position].lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plan) = lock().by_size.get(&key) {
            return Ok(plan.clone());
        }
        let mut sizes = key.clone();
        let known = lock().schedules.iter().find(|traced| traced.formulas.evaluate(&mut sizes)).cloned();
        let traced = match known {
            Some(traced) => traced,
            None => {
                let (schedule, formulas) = schedule(&self.graph, segment, &mut sizes)?;
                let traced =
                    Arc::new(Traced { constants: Constants::new(&schedule, &sizes)?, schedule, formulas });
                let schedules = &mut lock().schedules;
                schedules.truncate(MOST_SCHEDULES - 1);
                schedules.insert_mut(0, traced).clone()
            }
        };
        let plan = Arc::new(Plan::new(traced, &sizes, self.simd, &shared.weights, self.threads)?);
        lock().by_size.put(key, plan.clone());
        Ok(plan)
    }
}

fn address(tensor: &Tensor) -> usize {
    tensor.bytes().as_ptr().addr()
}

impl Executable for Session {
    fn context(self: Arc<Self>) -> Result<Box<dyn Context>> {
        let shared = self.shared.get_or_init(|| Arc::new(self.share())).clone();
        Ok(Box::new(Caller { session: self, shared, workspace: Workspace::default() }))
    }
}

struct Caller {
    session: Arc<Session>,
    shared: Arc<Shared>,
    workspace: Workspace,
}

impl Caller {
    fn call(&mut self, inputs: Vec<Tensor>, profile: Option<&mut Vec<ProfiledStep>>) -> Result<Vec<Tensor>> {
        let (session, shared, workspace) = (&*self.session, &*self.shared, &mut self.workspace);
        let execution = Execution {
            simd: session.simd,
            threads: session.threads,
            crew: shared.crew.visit(),
            workspace,
            profile,
        };
        let mut run = Run { session, shared, execution };
        session.evaluator_threads.serve(|| session.program.run(&session.graph, &mut run, inputs))
    }
}

impl Context for Caller {
    fn run(&mut self, inputs: &[Datum], _: Place) -> Result<Vec<Datum>> {
        let results = self.call(host_tensors(inputs)?, None)?;
        let is_kept = |result: &Tensor| self.session.passing_constants.contains(&address(result));
        results
            .into_iter()
            .map(|result| Ok(Datum::Host(if is_kept(&result) { copied(&result)? } else { result })))
            .collect()
    }

    fn profile(&mut self, inputs: &[Tensor]) -> Result<Vec<ProfiledStep>> {
        let mut steps = Vec::new();
        self.call(inputs.to_vec(), Some(&mut steps))?;
        Ok(steps)
    }
}

struct Run<'a> {
    session: &'a Session,
    shared: &'a Shared,
    execution: Execution<'a>,
}

impl Run<'_> {
    /// For a segment that is one operator whose results have no planned shape.
    fn evaluate(&mut self, segment: &Segment, node: &Node, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let given =
            |value| &inputs[segment.inputs.iter().position(|&input| input == value).expect("it is an input")];
        let operands = node
            .inputs
            .iter()
            .map(|&value| self.session.graph.constant(value).unwrap_or_else(|| given(value)));
        let (origins, started) = (vec![node.origin.clone()], Instant::now());
        let results =
            evaluate_op(&node.op, &Vec::from_iter(operands)).map_err(|error| blame(&origins, error))?;
        if let Some(profile) = &mut self.execution.profile {
            profile.push(ProfiledStep { origins, time: started.elapsed(), ..ProfiledStep::default() });
        }
        let wanted = node.outputs.iter().zip(results).filter(|(output, _)| segment.outputs.contains(output));
        Ok(wanted.map(|(_, result)| result).collect())
    }
}

impl Machine for Run<'_> {
    type Prepared = Prepared;
    type Datum = Tensor;

    fn run(&mut self, segment: &Segment, prepared: &Prepared, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let first = self.session.graph.node(segment.nodes[0]);
        if runs_on_host(&first.op) {
            return self.evaluate(segment, first, &inputs);
        }
        let mut sizes = Sizes::default();
        for (input, &is_size) in inputs.iter().zip(&prepared.is_size) {
            if is_size { sizes.push_tensor(input) } else { sizes.push_shape(input.shape()) }
        }
        let plan = self.session.plan(self.shared, segment, prepared.position, sizes)?;
        self.execution.run(&plan, inputs)
    }

    fn number(&mut self, _: &Node, datum: &Tensor) -> Result<i64> {
        Ok(datum.to_i64s()[0])
    }

    fn shape<'a>(&self, datum: &'a Tensor) -> &'a [usize] {
        datum.shape()
    }

    fn stack(&mut self, items: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Ok(kernels::concat(&Vec::from_iter(items), 0, dtype, shape))
    }
}
