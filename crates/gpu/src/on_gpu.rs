//! What only a real driver can show. `tests/mocked` covers the drivers and GPUs that are not at hand.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::driver::Handle;
use crate::*;

/// Each block waits for `ticks`, then adds `from[0] + amount` to its element of `to`.
const ADD: &str = r#"
struct Params { unsigned* to; const unsigned* from; long long amount, ticks; };
extern "C" __global__ void add(Params p) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    for (long long start = clock64(); clock64() - start < p.ticks;) {}
    p.to[blockIdx.x] += *(volatile const unsigned*)p.from + p.amount;
}"#;
/// About a tenth of a second.
const LONG: u64 = 200_000_000;

struct Bench {
    device: Device,
    stream: Arc<Stream>,
    pool: Arc<Pool>,
    add: Function,
    _entered: Entered,
}

impl Bench {
    fn new() -> Self {
        Self::on(Device::open(0).unwrap())
    }

    fn on(device: Device) -> Self {
        let _entered = device.enter().unwrap();
        let add =
            Function::load(device, &nvrtc::compile(ADD, device.properties).unwrap(), "add", false).unwrap();
        let (stream, pool) = (Stream::new(device).unwrap(), Arc::new(Pool::new(device).unwrap()));
        Self { device, stream, pool, add, _entered }
    }

    /// Four numbers, each with `byte` in all its bytes.
    fn filled(&self, byte: u8) -> Memory {
        let memory = self.pool.allocate(16, &self.stream).unwrap();
        // SAFETY: the range is the new memory.
        unsafe { self.stream.memset(memory.address, byte, memory.bytes).unwrap() };
        self.stream.synchronize().unwrap();
        memory
    }

    fn add_slowly(&self, stream: &Stream, to: &Memory, from: &Memory) {
        let params = params(to, from, 0, LONG);
        // SAFETY: these are the kernel's parameters, and each test keeps its pool until the work is done.
        unsafe {
            stream.launch(Call { function: &self.add, geometry: &Geometry::new(4, 1), params: &params })
        }
        .unwrap();
    }

    fn numbers(&self, memory: &Memory) -> Vec<u32> {
        let mut bytes = vec![0; memory.bytes];
        // SAFETY: the sizes are equal.
        unsafe { Copier::new(self.stream.clone()).read(memory.address, &mut bytes).unwrap() };
        bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    }
}

fn params(to: &Memory, from: &Memory, amount: u64, ticks: u64) -> Vec<u8> {
    [to.address, from.address, amount, ticks].map(u64::to_le_bytes).concat()
}

#[test]
#[ignore = "needs a GPU"]
fn the_self_test_passes() {
    assert!(self_test(0).unwrap().contains("NVRTC"));
}

#[test]
#[ignore = "needs a GPU"]
fn an_update_changes_a_nodes_grid_and_parameters() {
    let bench = Bench::new();
    let (sums, zero) = (bench.filled(0), bench.filled(0));
    let [one, ten, hundred] = [1, 10, 100].map(|amount| params(&sums, &zero, amount, 0));
    let (narrow, wide) = (Geometry::new(1, 1), Geometry::new(3, 1));
    let call = |geometry, params| Call { function: &bench.add, geometry, params };
    // SAFETY: these are the kernel's parameters, and the memory outlives the work.
    unsafe {
        let mut graph = CudaGraph::new(bench.device, [call(&narrow, &one), call(&narrow, &ten)]).unwrap();
        graph.launch(&bench.stream).unwrap();
        graph.update(1, call(&wide, &hundred)).unwrap();
        graph.launch(&bench.stream).unwrap();
    }
    assert_eq!(bench.numbers(&sums), [112, 100, 100, 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_stream_waits_for_an_event_of_another() {
    let bench = Bench::new();
    let (sums, ones) = (bench.filled(0), bench.filled(1));
    let (other, done) = (Stream::new(bench.device).unwrap(), Event::untimed(bench.device).unwrap());
    bench.add_slowly(&other, &sums, &ones);
    other.record(&done).unwrap();
    bench.stream.wait_for(&done).unwrap();
    assert_eq!(bench.numbers(&sums), [0x0101_0101; 4]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_borrower_still_reads_what_it_was_lent_with_and_without_pools() {
    let device = Device::open(0).unwrap();
    let mut without_pools = device;
    without_pools.has_memory_pools = false;
    for bench in [device, without_pools].map(Bench::on).into_iter().rev() {
        let default_stream =
            ManuallyDrop::new(Stream { device, handle: Handle::DEFAULT_STREAM, most_spinning: 0 });
        let other = Stream::new(device).unwrap();
        for (borrower, stream) in
            [(Borrower::DefaultStream, &*default_stream), (Borrower::OtherStream, &*other)]
        {
            let (sums, lent) = (bench.filled(0), bench.filled(1));
            lent.lend(borrower);
            bench.add_slowly(stream, &sums, &lent);
            drop(lent);
            let _successor = bench.filled(7);
            stream.synchronize().unwrap();
            assert_eq!(bench.numbers(&sums), [0x0101_0101; 4], "{borrower:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_driver_compiles_ptx_for_an_older_gpu() {
    let mut bench = Bench::new();
    let ptx = nvrtc::compile_to(ADD, nvrtc::Output::Ptx { capability: 75 }).unwrap();
    bench.add = Function::load(bench.device, &ptx, "add", false).unwrap();
    let (sums, ones) = (bench.filled(0), bench.filled(1));
    bench.add_slowly(&bench.stream, &sums, &ones);
    assert_eq!(bench.numbers(&sums), [0x0101_0101; 4]);
}

#[test]
#[ignore = "needs a GPU"]
fn large_copies_arrive_whole() {
    let bench = Bench::new();
    let mut copier = Copier::new(bench.stream.clone());
    for count in [70_001, (9 << 20) + 3, 2 << 20] {
        let (sent, mut received) =
            (Vec::from_iter((0..count).map(|index| (index % 251) as u8)), vec![0; count]);
        let memory = bench.pool.allocate(count, &bench.stream).unwrap();
        // SAFETY: all three have the same size.
        unsafe {
            copier.write(memory.address, &sent).unwrap();
            copier.read(memory.address, &mut received).unwrap();
        }
        assert!(sent == received, "{count} bytes");
    }
}
