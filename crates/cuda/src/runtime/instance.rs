//! A plan that is bound to one input size, and its CUDA graph.

use std::sync::Arc;

use umiak_gpu::CudaGraph;
use umiak_ir::Result;
use umiak_schedule::Sizes;

use super::loaded_plan::{Frame, LoadedPlan, Placed};
use super::loaded_step::{Bound, Compiler};
use super::workspace::Workspace;
use crate::variants::{Workload, workload};

/// Building a graph costs about as much as it saves in this many runs, which a size that seldom recurs never repays.
const RUNS_BEFORE_GRAPH: usize = 2;
const BYTES_PER_STEP: usize = 1 << 10;
const BYTES_PER_GRAPH_NODE: usize = 8 << 10;

pub struct Instance {
    pub plan: Arc<LoadedPlan>,
    /// What entered the segment.
    pub entered: Sizes,
    /// The same, with the values of the plan's sizes.
    pub sizes: Sizes,
    /// Whether the steps are bound to those sizes yet.
    is_bound: bool,
    frame: Frame,
    /// One for each step, once it has run.
    steps: Vec<Bound>,
    /// What each step's variant was chosen for. Choosing takes longer than binding.
    workloads: Vec<Workload>,
    /// If any step is a stand-in, how many jobs the background had finished before that was settled.
    stand_ins_since: Option<usize>,
    runs: usize,
    graph: Option<CudaGraph>,
}

impl Instance {
    /// An `earlier` instance of the same plan hands on its graph. So a loop that slices by its counter, or appends to a
    /// cache, updates a few nodes in each iteration.
    pub fn new(plan: Arc<LoadedPlan>, entered: Sizes, sizes: Sizes, earlier: Option<Self>) -> Self {
        match earlier.filter(|earlier| Arc::ptr_eq(&earlier.plan, &plan)) {
            Some(earlier) => Self { entered, sizes, is_bound: false, ..earlier },
            None => {
                let (frame, steps, workloads, stand_ins_since, runs, graph) = Default::default();
                Self {
                    plan,
                    entered,
                    sizes,
                    is_bound: false,
                    frame,
                    steps,
                    workloads,
                    stand_ins_since,
                    runs,
                    graph,
                }
            }
        }
    }

    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// Roughly how much host memory it takes.
    pub fn bytes(&self) -> usize {
        (self.steps.len() + 1) * if self.graph.is_some() { BYTES_PER_GRAPH_NODE } else { BYTES_PER_STEP }
    }

    /// Whether its next launch is that of a CUDA graph.
    pub fn wants_graph(&self) -> bool {
        self.runs >= RUNS_BEFORE_GRAPH && self.plan.steps.len() > 1
    }

    /// Binds the steps that need it, and shows each step to `visit` as soon as it is bound. If this fails, the
    /// instance must be dropped.
    pub fn bind(
        &mut self,
        frame: Frame,
        workspace: &Workspace,
        compiler: &Compiler,
        mut visit: impl FnMut(&Bound) -> Result<()>,
    ) -> Result<()> {
        let finished_jobs = compiler.background.finished_jobs();
        let had_stand_ins = self.stand_ins_since.is_some();
        let chooses_anew = !self.is_bound || self.stand_ins_since.is_some_and(|since| since != finished_jobs);
        let (arena_moved, ports_moved) = (frame.arena != self.frame.arena, frame != self.frame);
        let placed = Placed { plan: &self.plan, frame: &frame, workspace, compiler };
        if chooses_anew {
            self.stand_ins_since = None;
        }
        let is_replay = self.wants_graph() && !chooses_anew && !ports_moved;
        let steps_to_visit = if is_replay { &[] } else { &self.plan.steps[..] };
        for (index, step) in steps_to_visit.iter().enumerate() {
            if chooses_anew || arena_moved || (ports_moved && step.uses_ports) {
                let earlier = self.workloads.get(index).copied();
                let workload =
                    earlier.filter(|_| !chooses_anew).unwrap_or_else(|| workload(&step.step, &self.sizes));
                let variant = if chooses_anew && (had_stand_ins || earlier != Some(workload)) {
                    let wanted = step.wanted(workload, compiler);
                    let available = step.available(wanted, &self.sizes, compiler);
                    if available != wanted {
                        self.stand_ins_since = Some(finished_jobs);
                    }
                    available
                } else {
                    self.steps[index].variant
                };
                let bound = placed.bind(index, variant, &mut self.sizes)?;
                replace(&mut self.steps, &mut self.graph, index, bound)?;
                self.workloads.resize(self.steps.len(), workload);
                self.workloads[index] = workload;
            }
            visit(&self.steps[index])?;
        }
        (self.frame, self.is_bound) = (frame, true);
        Ok(())
    }

    /// Queues all steps. If this fails, the instance must be dropped.
    ///
    /// # Safety
    /// `frame` must hold the memory that the plan needs at these sizes, and the workspace must retain the plan.
    pub unsafe fn launch(&mut self, frame: Frame, workspace: &Workspace, compiler: &Compiler) -> Result<()> {
        if !self.wants_graph() {
            // Each kernel is queued as soon as it is bound, so the GPU works while the host binds the rest.
            // SAFETY: the arguments were bound to the frame, which the caller vouches for.
            self.bind(frame, workspace, compiler, |step| unsafe { workspace.stream.launch(step.call()) })?;
            self.runs += 1;
            return Ok(());
        }
        self.bind(frame, workspace, compiler, |_| Ok(()))?;
        let graph = match &mut self.graph {
            Some(graph) => graph,
            none => {
                // SAFETY: each step's arguments were bound for its kernel.
                none.insert(unsafe { CudaGraph::new(workspace.device, self.steps.iter().map(Bound::call))? })
            }
        };
        // SAFETY: every node is bound to the frame, which the caller vouches for.
        unsafe { graph.launch(&workspace.stream) }
    }
}

/// Sets the step at `index`, in the graph too. A graph that cannot follow is dropped.
fn replace(steps: &mut Vec<Bound>, graph: &mut Option<CudaGraph>, index: usize, bound: Bound) -> Result<()> {
    let Some(earlier) = steps.get_mut(index) else {
        steps.push(bound);
        return Ok(());
    };
    graph.take_if(|graph| !graph.can_update(index, bound.call().geometry));
    if let Some(graph) = graph.as_mut().filter(|_| !bound.is_same(earlier)) {
        // SAFETY: the arguments were bound for this kernel.
        unsafe { graph.update(index, bound.call())? };
    }
    *earlier = bound;
    Ok(())
}
