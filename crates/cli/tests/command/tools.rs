//! `inspect`, `compare`, `doctor` and `completions`.

use serde_json::json;

use crate::{Desk, Ran};

#[test]
fn inspect_lists_kernels_and_variables() {
    let listing = Desk::new().run("inspect reference.ptx").ok();
    let wanted = "\
reference.ptx: PTX 6.0, sm_50, 64-bit, 1 kernel

kernel fetch (line 9)
   1. u64     out
  bytes: 0 shared, 0 local, 0 constant; 6 PTX registers

variables
  texture reference  table
  global  f32        bias
";
    assert_eq!(listing, wanted);
}

#[test]
fn inspect_gives_json() {
    let listing = Desk::new().run("inspect --json kernels.ptx").json();
    let kernel = |name: &str| {
        let is_it =
            |kernel: &&serde_json::Value| kernel["name"] == name || kernel["demangled"] == name;
        listing["kernels"].as_array().unwrap().iter().find(is_it).unwrap()
    };
    assert_eq!(
        kernel("unpack")["parameters"],
        json!([{"name": "unpack_param_0", "type": "b8[24]", "offset": 0, "size": 24}])
    );
    assert_eq!(kernel("reverse")["memory"]["dynamic_shared"], true);
    assert_eq!(kernel("add")["memory"]["const_bytes"], 16);
    assert_eq!(kernel("void store<short>(short*, short)")["parameters"][1]["size"], 2);
    assert_eq!(
        listing["variables"][0],
        json!({"name": "offsets", "kind": "const", "type": "b8[16]", "size": 16})
    );
}

#[test]
fn inspect_fails_on_what_is_invalid_or_cannot_run() {
    let desk = Desk::new();
    desk.write("bad.ptx", desk.text("reference.ptx").replace("%c0, %c0, %c1", "%c0, %c9, %c1"));
    desk.run("inspect bad.ptx").fails(1, "bad.ptx:19:18: ").fails(1, "^^^");
    desk.write("empty.ptx", "").run("inspect empty.ptx").fails(1, "empty.ptx: ");
    desk.write("noise.ptx", [0xff, 0, 0x80, 7]).run("inspect noise.ptx").fails(1, "noise.ptx");
    desk.run("inspect .").fails(1, ".: ");

    let newer = ".version 8.0\n.target sm_90a\n.entry fine() { ret; }\n.entry later() \
                 { multimem.st.b32 [0], 0; }";
    let ran = desk
        .write("newer.ptx", newer)
        .run("inspect newer.ptx")
        .fails(1, "1 of 2 kernels cannot run");
    assert!(ran.stdout.contains("cannot run: newer.ptx:4:"), "{}", ran.stdout);
    desk.run("run newer.ptx fine --block 1").ok();
    desk.run("run newer.ptx later --block 1").fails(1, "multimem");
}

#[test]
fn compare_reports_each_buffer() {
    let desk = Desk::new();
    let report =
        desk.run("compare --against interp kernels.ptx scale --block 4 x=f32:random:2x2 3").ok();
    assert!(report.ends_with("\nx: f32[2x2], equal\n"), "{report}");
    assert_eq!(desk.run("compare --against interp version-1.toml --json").json()["agree"], true);
    assert!(!desk.path("ramp.png").exists());
}

#[test]
fn compare_fails_where_the_devices_differ() {
    // Two devices in one process never give out the same address.
    let desk = Desk::new();
    let line = "compare --against interp kernels.ptx _Z5storeIyEvPT_S0_ --block 1 x=u64:zeros:2 x";
    let report = desk.run(&format!("{line} --json")).fails(1, "1 of 1 buffers differ").json();
    let buffer = &report["buffers"][0];
    assert_eq!(
        [&buffer["values"], &buffer["differing"], &buffer["first"]["index"]],
        [&json!(2), &json!(1), &json!([0])]
    );
    assert!(desk.run(&format!("{line} --abs 1e30")).ok().contains("1 of 2 values differ"));
}

#[test]
fn with_no_gpu_asking_for_one_says_so() {
    let desk = Desk::new();
    for line in ["run version-1.toml --device gpu", "compare version-1.toml"] {
        let output = desk.command(line).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        Ran::from(output).fails(1, "no usable NVIDIA GPU");
    }
}

#[test]
fn softwarp_s_own_libcuda_is_never_taken_for_a_gpu() {
    let desk = Desk::new();
    let mut command = desk.command("exec --");
    command.env("CUDA_VISIBLE_DEVICES", "");
    let ran = Ran::from(
        command
            .args([env!("CARGO_BIN_EXE_softwarp"), "compare", "version-1.toml"])
            .output()
            .unwrap(),
    );
    let ran = ran.fails(1, "no usable NVIDIA GPU");
    // Where NVIDIA's driver is installed too, that is found next, and has no device to show.
    assert!(
        ran.stderr.contains("softwarp's own") || ran.stderr.contains("cuInit"),
        "{}",
        ran.stderr
    );
}

#[test]
fn doctor_gives_the_remedy_for_what_is_missing() {
    let desk = Desk::new();
    let doctor = |name: &str, value: &str| {
        Ran::from(desk.command("doctor").env(name, value).output().unwrap())
    };
    assert!(doctor("SOFTWARP_LLVM", "none").ok().contains("apt install libllvm15"));
    assert!(doctor("SOFTWARP_LLVM", "table.csv").ok().contains("failed to load"));
    assert!(doctor("CUDA_CACHE_DISABLE", "1").ok().contains("unset CUDA_CACHE_DISABLE"));
    assert!(doctor("SOFTWARP_THREADS", "3").ok().contains("3 threads"));
    assert!(doctor("PATH", "/nowhere").ok().contains("no  PyTorch    not checked: python3"));
    doctor("SOFTWARP_ENGINE", "fast").fails(1, "SOFTWARP_ENGINE is `fast`");
    assert_eq!(desk.run("doctor --json").json()["items"][0]["name"], "processor");
}

#[test]
fn completions_name_the_flags() {
    let desk = Desk::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(desk.run(&format!("completions {shell}")).ok().contains("cooperative"));
    }
    desk.run("completions csh").fails(2, "possible values");
}
