//! `softwarp exec` and `softwarp env`.

use std::ffi::{CStr, c_void};
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

/// The command, with a cache whose path needs quoting.
fn softwarp(home: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_softwarp"));
    command
        .args(arguments)
        .env("SOFTWARP_CACHE", home.path().join("it's a cache"))
        .env_remove("CUDA_VISIBLE_DEVICES");
    command
}

fn run(arguments: &[&str]) -> Output {
    softwarp(&TempDir::new().unwrap(), arguments).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

#[test]
fn the_status_is_the_commands() {
    for exec in [&["exec", "--"][..], &["exec", "--check", "--"]] {
        let shell = |script| run(&[exec, &["sh", "-c", script]].concat()).status;
        assert_eq!((shell("exit 0").code(), shell("exit 7").code()), (Some(0), Some(7)));
        assert_eq!(shell("kill -TERM $$").signal(), Some(libc::SIGTERM));
        let absent = run(&[exec, &["no-such-program"]].concat());
        assert_eq!(absent.status.code(), Some(127));
        assert!(text(&absent.stderr).contains("cannot run `no-such-program`"));
    }
    let quiet = run(&["exec", "echo", "--threads"]);
    assert_eq!((text(&quiet.stdout), text(&quiet.stderr)), ("--threads\n", ""));
}

#[test]
fn a_signal_reaches_the_command() {
    let home = TempDir::new().unwrap();
    let script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done";
    for exec in [&["exec"][..], &["exec", "--check"]] {
        let mut command = softwarp(&home, &[exec, &["sh", "-c", script]].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        // SAFETY: the id is our own child's, which has not been waited for.
        unsafe { libc::kill(child.id() as _, libc::SIGTERM) };
        assert_eq!(child.wait().unwrap().code(), Some(9));
    }
}

#[test]
fn bad_settings_are_bad_usage() {
    assert_eq!(run(&["exec", "--capability", "10.0", "true"]).status.code(), Some(2));
    assert_eq!(run(&["exec", "--devices", "0", "true"]).status.code(), Some(2));
    assert_eq!(run(&["exec", "--multiprocessors", "0", "true"]).status.code(), Some(2));
    assert_eq!(run(&["exec", "--autotune", "best", "true"]).status.code(), Some(2));
    let output = softwarp(&TempDir::new().unwrap(), &["exec", "true"])
        .env("SOFTWARP_THREADS", "many")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output.stderr).contains("SOFTWARP_THREADS is `many`"));
}

#[test]
fn exact_reaches_the_command() {
    let output = run(&["exec", "--exact", "--", "printenv", "SOFTWARP_EXACT"]);
    assert_eq!(text(&output.stdout), "1\n");
}

#[test]
fn env_can_be_given_to_a_shell_and_mends_its_folder() {
    let home = TempDir::new().unwrap();
    let output =
        |arguments: &[&str]| text(&softwarp(&home, arguments).output().unwrap().stdout).to_owned();
    let folder = output(&["env", "--folder"]);
    let link = Path::new(folder.trim_end()).join("libcuda.so.1");
    std::fs::remove_file(&link).unwrap();
    let script = output(&["env", "--devices", "3"])
        + "echo $SOFTWARP_DEVICES; echo \"${LD_LIBRARY_PATH%%:*}\"";
    assert_eq!(
        text(&Command::new("sh").args(["-c", &script]).output().unwrap().stdout),
        format!("3\n{folder}")
    );
    assert!(link.is_file());
}

#[test]
fn a_program_finds_one_library_under_every_name_and_its_fault_is_explained() {
    let this = std::env::current_exe().unwrap();
    let child = [this.to_str().unwrap(), "--ignored", "--exact", "program_under_exec"];
    let output = run(&[&["exec", "--devices", "2", "--capability", "7.5"], &child[..]].concat());
    assert!(output.status.success(), "{}", text(&output.stdout));
    let fault = "softwarp: kernel `fail`, PTX line 4, block (0, 0, 0), thread (0, 0, 0): the \
                 kernel ran `trap`\n";
    assert_eq!(text(&output.stderr), fault);
}

#[test]
fn the_library_starts_a_compiler_and_ends_with_its_stats() {
    if text(&run(&["doctor"]).stdout).contains("no  LLVM") {
        return eprintln!("skipped: there is no LLVM");
    }
    let this = std::env::current_exe().unwrap();
    let flags = ["exec", "--devices", "2", "--capability", "7.5", "--engine", "jit", "--stats"];
    let child = [this.to_str().unwrap(), "--ignored", "--exact", "program_under_exec"];
    let output = run(&[&flags[..], &child].concat());
    assert!(output.status.success(), "{}", text(&output.stderr));
    let row = text(&output.stderr).lines().last().unwrap();
    assert!(row.contains("  jit  ") && row.contains(" ms  ") && row.ends_with(" 0  fail"), "{row}");
}

#[test]
#[ignore = "another test runs it under `softwarp exec`"]
fn program_under_exec() {
    type Function =
        unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
    let call = |library: &CStr, name: &CStr, arguments: &[u64]| {
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        // SAFETY: each function takes integers and pointers, and ignores the arguments beyond its
        // last.
        unsafe {
            let function =
                libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), name.as_ptr());
            assert!(!function.is_null(), "{name:?}");
            std::mem::transmute::<*mut c_void, Function>(function)(a, b, c, d, e, f, g, h, i, j, k)
        }
    };
    let ask = |library, name, arguments: &[u64]| {
        let mut answer = 0_u64;
        assert_eq!(
            call(library, name, &[&[&raw mut answer as u64], arguments].concat()),
            0,
            "{name:?}"
        );
        answer
    };
    let driver = c"libcuda.so.1";
    let runtime = c"libcudart.so.13";
    assert_eq!(ask(runtime, c"cudaGetDeviceCount", &[]), 2);
    assert_eq!(ask(driver, c"cuDeviceGetAttribute", &[76, 1]), 5);

    let first = ask(runtime, c"cudaMalloc", &[8]);
    assert_eq!(
        call(runtime, c"cudaMemset", &[first, 3, 8]) + call(runtime, c"cudaSetDevice", &[1]),
        0
    );
    assert_eq!(ask(c"libcuda.so", c"cuCtxGetDevice", &[]), 1);
    let second = ask(runtime, c"cudaMalloc", &[8]);
    assert_eq!(call(runtime, c"cudaMemcpyPeer", &[second, 1, first, 0, 8]), 0);
    assert_eq!(ask(driver, c"cuMemcpyDtoH_v2", &[second, 8]), 0x0303_0303_0303_0303);

    let module = ask(
        driver,
        c"cuModuleLoadData",
        &[c".version 7.0\n.target sm_75\n.entry fail() {\ntrap;\n}".as_ptr() as u64],
    );
    let function = ask(driver, c"cuModuleGetFunction", &[module, c"fail".as_ptr() as u64]);
    assert_eq!(call(driver, c"cuLaunchKernel", &[function, 1, 1, 1, 1, 1, 1]), 0);
    assert_eq!(call(runtime, c"cudaDeviceSynchronize", &[]), 719);
}

#[test]
fn the_python_package_comes_last_on_the_path_and_is_mended() {
    let home = TempDir::new().unwrap();
    let python_path = || {
        let mut command = softwarp(&home, &["exec", "printenv", "PYTHONPATH"]);
        text(&command.env("PYTHONPATH", "mine").output().unwrap().stdout).trim_end().to_owned()
    };
    let path = python_path();
    let root = Path::new(path.strip_prefix("mine:").unwrap());
    let module = root.join("softwarp/startup.py");
    let stray = root.join("softwarp/of_another_release.py");
    std::fs::write(&module, "damaged").unwrap();
    std::fs::write(&stray, "").unwrap();

    assert_eq!(python_path(), path);
    assert!(std::fs::read_to_string(module).unwrap().contains("def on_torch_import"));
    assert!(!stray.exists());
    assert!(root.join("softwarp.dist-info/entry_points.txt").is_file());
}

#[test]
fn the_ptxas_wrapper_answers_as_the_real_one_with_a_line_more_for_the_version() {
    let home = TempDir::new().unwrap();
    let folder = softwarp(&home, &["env", "--folder"]).output().unwrap().stdout;
    let wrapper = Path::new(text(&folder).trim_end()).join("ptxas");
    let ptxas = |real: &Path, arguments: &[&str]| {
        Command::new(&wrapper).env("SOFTWARP_PTXAS", real).args(arguments).output().unwrap()
    };
    assert_eq!(ptxas("sh".as_ref(), &["-c", "exit 255"]).status.code(), Some(255));
    let version = ptxas("sh".as_ref(), &["-c", "echo release 13.0", "--version"]).stdout;
    assert!(text(&version).starts_with("release 13.0\nWrapped by softwarp"));
    assert!(text(&ptxas(&wrapper, &[]).stderr).contains("set SOFTWARP_PTXAS"));
}

/// Builds `p.c`, which asks the runtime for its version, with these flags under `exec`.
fn link(home: &TempDir, flags: &[&str]) -> Command {
    let source = "int cudaRuntimeGetVersion(int *);\n\
                  int main(void) { int version; cudaRuntimeGetVersion(&version); \
                  return version / 1000; }";
    std::fs::write(home.path().join("p.c"), source).unwrap();
    let mut cc = softwarp(home, &[&["exec", "cc", "p.c"], flags].concat());
    let output = cc.current_dir(home.path()).env_remove("CUDACXX").output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    softwarp(home, &["exec", home.path().join("a.out").to_str().unwrap()])
}

#[test]
fn a_link_gets_the_shared_runtime_of_its_toolkits_release() {
    let home = TempDir::new().unwrap();
    for release in [12, 13] {
        let toolkit = home.path().join(format!("cuda {release}"));
        std::fs::create_dir(&toolkit).unwrap();
        for name in ["libcudadevrt.a", "libcudart_static.a", &format!("libcudart.so.{release}")] {
            std::fs::write(toolkit.join(name), "not to be linked").unwrap();
        }
        let search = format!("-L{}", toolkit.display());
        let archive = toolkit.join("libcudart_static.a");
        std::fs::write(home.path().join("flags"), format!("'{}'", archive.display())).unwrap();
        let ways: [&[&str]; 4] = [
            &[&search, "-lcuda", "-lcudart"],
            &[&search, "-Wl,-Bstatic", "-lcudart_static", "-Wl,-Bdynamic"],
            &[archive.to_str().unwrap()],
            &["-Wl,@flags"],
        ];
        for flags in ways {
            assert_eq!(link(&home, flags).status().unwrap().code(), Some(release), "{flags:?}");
            // It must need only what NVIDIA's libraries have too.
            let program = std::fs::read(home.path().join("a.out")).unwrap();
            let mentions = |name: &str| program.windows(name.len()).any(|it| it == name.as_bytes());
            assert!(mentions(&format!("\0libcudart.so.{release}\0")), "{flags:?}");
            assert!(!mentions("SOFTWARP\0") && !mentions("softwarp-libcuda"), "{flags:?}");
        }
    }
}
