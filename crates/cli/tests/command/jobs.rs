//! `softwarp run JOB.toml`.

use std::path::Path;

use crate::Desk;

const SMALL: &str = "version = 1
module = 'kernels.ptx'
[buffers]
x = { type = 'f32', values = [1, 2] }
[[steps]]
kernel = 'scale'
grid = 1
block = 2
args = ['x', 3]
[[outputs]]
buffer = 'x'
";

#[test]
fn version_1_keeps_its_meaning() {
    let desk = Desk::new();
    let ran = desk.run("run version-1.toml --out results/first");
    assert!(ran.stderr.contains("all 11 expectations hold"), "{}", ran.stderr);
    assert_eq!(
        ran.ok(),
        "# dice: u8[6]\n1\n5\n4\n1\n2\n4\n# noise: f32[2]\n0.51266897\n0.15845674\n"
    );
    assert_eq!(desk.text("results/first/step-0001.csv"), "21\n41\n7\n9\n");
    let reds: Vec<_> =
        desk.array("results/first/ramp.png").bytes().iter().step_by(3).copied().collect();
    assert_eq!(reds, [26, 38, 204, 255, 255, 255]);
}

#[test]
fn inputs_are_found_beside_the_job_and_outputs_go_to_the_current_folder() {
    let desk = Desk::new();
    let elsewhere = tempfile::tempdir().unwrap();
    let output =
        desk.command("run").arg(desk.path("version-1.toml")).current_dir(&elsewhere).output();
    crate::Ran::from(output.unwrap()).ok();
    assert!(elsewhere.path().join("ramp.png").exists() && !desk.path("ramp.png").exists());
}

#[test]
fn a_job_reads_alike_however_it_was_saved() {
    let desk = Desk::new();
    let windows = format!("\u{feff}{}", SMALL.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [SMALL.as_bytes(), windows.as_bytes(), &utf16, SMALL.trim_end().as_bytes()] {
        assert_eq!(desk.write("job.TOML", bytes).run("run job.TOML").ok(), "3.0\n6.0\n");
    }
}

#[test]
fn each_slip_is_reported_at_its_line() {
    let desk = Desk::new();
    for (from, to, words) in [
        ("version = 1", "", "job.toml: a job starts with `version = 1`"),
        (
            "version = 1",
            "version = 2\nnew = 1",
            "job.toml:1: this softwarp reads jobs of version 1, not 2",
        ),
        ("module = 'kernels.ptx'", "", "job.toml:5: no PTX file is named"),
        ("kernels.ptx", "absent.ptx", "job.toml:5: absent.ptx: No such file"),
        ("[buffers]", "[buffers", "job.toml:3: "),
        ("type = 'f32', ", "", "job.toml:4: the values need a type"),
        ("'f32'", "'real'", "job.toml:4: `real` is not a type"),
        ("values = [1, 2]", "fill = 1", "job.toml:4: the values need a shape"),
        ("values = [1, 2]", "shape = -2", "job.toml:4: `shape` cannot have a size of -2"),
        ("[1, 2]", "[1, 2], fill = 0", "job.toml:4: give only one of"),
        ("[1, 2]", "[[1, 2], [3]]", "job.toml:4: the rows of `values` have different lengths"),
        ("[1, 2]", "[1, true]", "job.toml:4: expected a number"),
        (
            "values = [1, 2]",
            "shape = 2, random = { min = 2, max = 1 }",
            "job.toml:4: random values cannot run",
        ),
        ("grid = 1", "grids = 1", "job.toml:7: unknown field `grids`"),
        ("grid = 1", "", "job.toml:5: a launch needs `grid`"),
        ("grid = 1", "grid = 1\nrepeat = -1", "job.toml:8: "),
        ("grid = 1", "grid = 1\nswap = ['x']", "job.toml:5: `swap` takes the names of two buffers"),
        (
            "grid = 1",
            "grid = 1\n[[steps.steps]]\nrepeat = 2\n[[steps]]",
            "job.toml:5: a launch needs `block`",
        ),
        ("3]", "3]\n[[steps.steps]]\nrepeat = 2", "job.toml:10: a step needs `kernel`"),
        ("kernel = 'scale'", "", "job.toml:5: this step describes a launch, but names no `kernel`"),
        ("block = 2", "block = 2000", "job.toml:5: the block's x size is 2000"),
        ("['x', 3]", "['y', 3]", "job.toml:5: there is no buffer or texture `y`; there are: x"),
        ("['x', 3]", "['x']", "job.toml:5: `scale(u64, f32)` takes 2 arguments, not 1"),
        ("['x', 3]", "[8, 3]", "job.toml:5: "),
        (
            "buffer = 'x'",
            "buffer = 'x'\ncolormap = 'grey'",
            "job.toml:10: `colormap` and `range` go with",
        ),
        ("[[outputs]]", "[[expect]]", "job.toml:10: an expectation needs"),
        (
            "[[outputs]]",
            "[[expect]]\nsum = 8",
            "job.toml:10: the sum of `x` is 9.0, but 8 is expected",
        ),
        ("[[outputs]]", "[[expect]]\nat = 2\nfill = 0", "job.toml:10: 0 values at 2 do not fit"),
        ("[[outputs]]", "[[expect]]\nfill = 0\nabs = nan", "job.toml:10: a tolerance is"),
        (
            "[[outputs]]",
            "[textures.t]\nchannels = 4",
            "job.toml:10: a buffer of shape [2] does not hold",
        ),
        ("[[outputs]]", "[textures.x]", "job.toml:10: the name `x` is used twice"),
    ] {
        assert!(SMALL.contains(from));
        desk.write("job.toml", SMALL.replace(from, to))
            .run("run job.toml")
            .fails(1, &format!("error: {words}"));
    }
}

#[test]
fn a_slip_in_a_late_step_is_found_before_an_endless_early_one() {
    let desk = Desk::new();
    let endless = SMALL.replace(
        "[[steps]]",
        "y = { type = 'i32', shape = 1 }\n[[steps]]\nkernel = 'spin'\ngrid = 1\nblock = 1\nargs = \
         ['y']\n[[steps]]",
    );
    desk.write("job.toml", endless.replace("3]", "3]\nswap = ['x', 'y']"));
    desk.run("run job.toml --timeout 60").fails(1, "`x` is f32[2], but `y` is i32[1]");
    desk.write("job.toml", endless + "file = 'absent/x.npy'")
        .run("run job.toml --timeout 60")
        .fails(1, "does not exist");
}

#[test]
fn deep_nesting_is_refused_without_a_crash() {
    let deep = SMALL.replace("['x', 3]", &("[".repeat(100_000) + &"]".repeat(100_000)));
    Desk::new().write("job.toml", deep).run("run job.toml").fails(1, "job.toml:9: ");
}

#[test]
fn no_damaged_job_makes_the_parser_panic() {
    let whole = std::fs::read_to_string("tests/fixtures/version-1.toml").unwrap();
    let lines: Vec<_> = whole.lines().collect();
    let mut refused = 0;
    for index in 0..lines.len() {
        let cut = &lines[index][..lines[index].len() / 2];
        for middle in
            ["", cut, &lines[index].replace(char::is_numeric, "-9"), &lines[index].replace('"', "")]
        {
            let text = [&lines[..index], &[middle], &lines[index + 1..]].concat().join("\n");
            refused += usize::from(softwarp_cli::Job::parse(&text, Path::new("job.toml")).is_err());
        }
    }
    assert!(refused > lines.len());
}

#[test]
fn the_first_example_draws_its_picture_without_llvm_and_says_how_to_get_it() {
    let desk = Desk::new();
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    // A ninth of the size in each direction, to be quick in a debug build.
    let job = std::fs::read_to_string(examples.join("spheres.toml"))
        .unwrap()
        .replace("960", "106")
        .replace("540", "60");
    desk.write("job.toml", job)
        .write("spheres.ptx", std::fs::read(examples.join("spheres.ptx")).unwrap());
    let ran = crate::Ran::from(
        desk.command("run job.toml")
            .env_remove("SOFTWARP_ENGINE")
            .env("SOFTWARP_LLVM", "none")
            .output()
            .unwrap(),
    );
    assert_eq!(ran.stderr.matches("libllvm").count(), 1, "{}", ran.stderr);
    ran.ok();
    let picture = desk.array("spheres.png");
    let pixel = |x: usize, y: usize| &picture.bytes()[3 * (y * 106 + x)..][..3];
    assert!(matches!(pixel(2, 2), [200..=235, 200..=235, 200..=235]), "the floor is pale grey");
    assert!(matches!(pixel(58, 45), [200..=255, 30..=110, _]), "the nearest sphere is red");
}
