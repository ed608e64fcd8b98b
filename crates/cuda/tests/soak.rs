//! Eight threads load, launch, copy and free in one context. It has a process of its own, to
//! measure its memory.

#[allow(dead_code, reason = "it loads its own modules")]
#[path = "abi/client.rs"]
mod client;

use client::{Fixture, PTX, download, launch, made, ok, upload};

const THREADS: u32 = 8;

fn resident_kilobytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse().ok())
        .unwrap()
}

fn work(context: u64, thread: u32, rounds: u32) {
    ok!(cuCtxSetCurrent(context));
    for round in 0..rounds {
        let module = made!(cuModuleLoadData(PTX.as_ptr()));
        let stream = made!(cuStreamCreate(round % 2));
        let scale = made!(cuModuleGetFunction(module, c"scale".as_ptr()));
        let data = upload(&[1, 2, thread, round]);
        assert_eq!(launch(scale, data, round + thread, stream), 0);
        ok!(cuStreamSynchronize(stream));
        assert_eq!(download(data), [1, 2, thread, round].map(|word| word * (round + thread)));
        ok!(cuMemFree_v2(data));
        ok!(cuStreamDestroy_v2(stream));
        ok!(cuModuleUnload(module));
    }
}

#[test]
fn results_are_right_and_memory_stays_flat() {
    let fixture = Fixture::new();
    let run = |rounds| {
        std::thread::scope(|scope| {
            for thread in 0..THREADS {
                _ = scope.spawn(move || work(fixture.context, thread, rounds));
            }
        });
        resident_kilobytes()
    };
    let warm = run(500);
    let after = run(10_000);
    println!("{warm} kB when warm, {after} kB after");
    // A leak of one small allocation in each round would be more.
    assert!(after < warm + 2048, "{warm} kB grew to {after} kB");
}
