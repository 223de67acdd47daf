//! Drivers, GPUs and versions of NVRTC that are not at hand, played by small C libraries.
#![cfg(target_os = "linux")]

mod machine;

use std::sync::Arc;

use machine::{H100, Machine};
use umiak_gpu::*;

fn opened() -> (Device, Entered, Arc<Stream>, Arc<Pool>) {
    let device = Device::open(0).unwrap();
    let entered = device.enter().unwrap();
    (device, entered, Stream::new(device).unwrap(), Pool::shared(device).unwrap())
}

fn assert_contains(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{}", text.to_string());
}

#[test]
fn an_nvrtc_that_is_too_new_for_the_driver_is_passed_over() {
    Machine { driver: 12040, nvrtcs: &[(13, 0), (12, 9)], ..H100 }
        .run(|| assert_contains(self_test(0).unwrap(), "driver for CUDA 12.4, NVRTC 12.9"));
}

#[test]
fn an_older_driver_is_told_which_nvrtc_to_install() {
    Machine { driver: 12040, ..H100 }.run(|| {
        // This machine may have an NVRTC 12 of its own, which is as good.
        match self_test(0) {
            Ok(description) => assert_contains(description, "NVRTC 12."),
            Err(error) => assert_contains(error, "pip install nvidia-cuda-nvrtc-cu12"),
        }
    });
}

#[test]
fn the_first_folder_decides_and_its_own_builtins_are_loaded() {
    Machine { nvrtcs: &[(12, 9), (13, 0)], ..H100 }
        .run(|| assert_contains(self_test(0).unwrap(), "NVRTC 12.9"));
}

#[test]
fn a_gpu_that_nvrtc_does_not_know_gets_ptx() {
    Machine { capability: 120, nvrtcs: &[(12, 6)], ..H100 }.run(|| {
        let code = |capability| nvrtc::compile("", Properties { capability, ..Properties::H100 }).unwrap();
        assert_eq!([code(120), code(90), code(80)], [&b"12 compute_90\0"[..], b"12 sm_90a\0", b"12 sm_80\0"]);
        self_test(0).unwrap();
    });
}

#[test]
fn a_gpu_without_memory_pools_works() {
    Machine { has_pools: false, ..H100 }.run(|| {
        self_test(0).unwrap();
        let (_, _entered, stream, pool) = opened();
        drop([100, 20].map(|bytes| pool.allocate(bytes, &stream).unwrap()));
        assert_eq!((pool.bytes_in_use(), pool.peak_bytes()), (0, 120));
    });
}

#[test]
fn a_gpu_that_computes_wrongly_is_not_called_usable() {
    Machine { kernels_work: false, ..H100 }
        .run(|| assert_contains(self_test(0).unwrap_err(), "gives 40 for 42"));
}

fn build_and_update_a_graph() {
    let (device, _entered, stream, _) = opened();
    let function = Function::load(device, b"12\0", "kernel", false).unwrap();
    let (geometry, mut numbers) = (Geometry::new(1, 1), [0u32; 2]);
    let params = numbers.each_mut().map(|number| (std::ptr::from_mut(number) as u64).to_le_bytes());
    let call = |index: usize| Call { function: &function, geometry: &geometry, params: &params[index] };
    // SAFETY: the mock's kernels take the address of a number, and have run on return.
    unsafe {
        let mut graph = CudaGraph::new(device, [call(0); 3]).unwrap();
        graph.update(1, call(1)).unwrap();
        graph.launch(&stream).unwrap();
        assert!(!graph.can_update(0, &Geometry { clustered: true, ..geometry }));
    }
    assert_eq!(numbers, [2, 1]);
}

#[test]
fn graphs_are_ordered_with_pdl_edges() {
    H100.run(build_and_update_a_graph);
}

#[test]
fn graphs_are_ordered_on_a_driver_without_edge_data() {
    Machine { driver: 12020, ..H100 }.run(build_and_update_a_graph);
}

#[test]
fn memory_is_reused_at_once_unless_it_was_lent() {
    H100.run(|| {
        let (device, _entered, stream, pool) = opened();
        assert!(Arc::ptr_eq(&pool, &Pool::shared(device).unwrap()));
        let dropped = |borrowing_stream: Option<usize>| {
            let tensor = pool.allocate(64, &stream).unwrap().into_tensor(umiak_ir::DType::F32, &[16]);
            borrowing_stream.inspect(|&stream| tensor.owner().lend_to_stream(stream));
            tensor.address()
        };
        assert_eq!(dropped(None), dropped(None));
        assert_ne!(dropped(Some(1)), dropped(None));
        let quarantined = dropped(Some(0x7000));
        assert_ne!(quarantined, dropped(None));
        pool.trim().unwrap();
        assert_eq!(quarantined, dropped(None));
    });
}

#[test]
fn large_copies_arrive_whole_and_keep_their_threads() {
    H100.run(|| {
        let (_, _entered, stream, pool) = opened();
        let mut copier = Copier::new(stream.clone());
        copier.limit_threads(4);
        let threads =
            || Vec::from_iter(std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path()));
        let (before, mut after_each) = (threads(), Vec::new());
        for count in [(4 << 20) + 3, 4 << 20, 70_001, 0] {
            let (sent, mut received) =
                (Vec::from_iter((0..count).map(|index| (index % 251) as u8)), vec![0; count]);
            let memory = pool.allocate(count, &stream).unwrap();
            // SAFETY: all three have the same size.
            unsafe {
                copier.write(memory.address, &sent).unwrap();
                copier.read(memory.address, &mut received).unwrap();
            }
            assert!(sent == received, "{count} bytes");
            after_each.push(threads());
        }
        assert_eq!(after_each[1].len(), before.len() + 3);
        assert_eq!(after_each[1], after_each[3]);
    });
}

#[test]
fn a_forked_child_gets_an_error_and_its_drops_leave_the_driver_alone() {
    H100.run(|| {
        let (device, entered, stream, pool) = opened();
        let (memory, mut copier) = (pool.allocate(2 << 20, &stream).unwrap(), Copier::new(stream.clone()));
        copier.limit_threads(2);
        // SAFETY: the sizes are equal.
        unsafe { copier.write(memory.address, &vec![0; memory.bytes]).unwrap() };
        // SAFETY: the child only drops what it inherited, and exits without unwinding. The alarm ends a hang.
        let status = unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::alarm(20);
                let errors = [device.enter().err(), Device::open(0).err(), Pool::shared(device).err()];
                drop((copier, memory, pool, stream, entered));
                let is_clear =
                    |error: &Option<umiak_ir::Error>| error.iter().any(|e| e.to_string().contains("spawn"));
                libc::_exit(i32::from(!errors.iter().all(is_clear)));
            }
            libc::waitpid(child, &mut status, 0);
            status
        };
        assert_eq!(status, 0);
        self_test(0).unwrap();
    });
}
