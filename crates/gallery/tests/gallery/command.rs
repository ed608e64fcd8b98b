//! The command, on the examples.

use std::fs;
use std::process::Command;

use softwarp_formats::Picture;
use softwarp_gallery::flow::Scene;
use tempfile::{TempDir, tempdir};

use crate::{assert_near, example, fixture};

/// Runs the command in `folder`, where `@name` is an example. Gives the exit status and all that it
/// printed.
fn run(folder: &TempDir, line: &str) -> (i32, String) {
    let words = line.split(' ').map(|word| word.strip_prefix('@').map_or(word.into(), example));
    let output = Command::new(env!("CARGO_BIN_EXE_softwarp-gallery"))
        .arg("--quiet")
        .args(words)
        .current_dir(folder)
        .output()
        .unwrap();
    let status = output.status.code().unwrap();
    (status, String::from_utf8(if status == 0 { output.stdout } else { output.stderr }).unwrap())
}

fn json(folder: &TempDir, line: &str) -> serde_json::Value {
    let (status, text) = run(folder, &format!("{line} --json"));
    assert_eq!(status, 0, "{text}");
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(report["version"], 1);
    report
}

#[test]
fn the_examples_run() {
    let folder = tempdir().unwrap();
    let lines = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap().lines().count();

    let factorial = json(&folder, "reduce @factors.csv");
    assert_near(factorial["mantissa"].as_f64().unwrap(), 7.886_578_673_647_905, 1e-12);
    assert_eq!(factorial["exponent"], 374);
    assert_eq!(run(&folder, "reduce @factors.csv --op sum --column n"), (0, "20100.0\n".into()));

    assert_eq!(
        json(&folder, "forces @brine.in --dump dump")["virial"].as_array().unwrap().len(),
        6
    );
    assert_eq!(lines("dump"), 9 + 343);
    assert_eq!(json(&folder, "neighbors @rods.in --pairs pairs")["pairs"], lines("pairs"));

    assert_eq!(run(&folder, "resize @rings.png small.jpg --size 95x").0, 0);
    assert_eq!(
        Picture::read(&folder.path().join("small.jpg")).unwrap().size().unwrap(),
        (95, 95, 1)
    );

    for name in ["cylinder-re20.toml", "cylinder-re100.toml", "mixer.toml"] {
        Scene::read(&example(name)).unwrap();
    }
    for name in ["scene-v1.toml", "ledge.png"] {
        fs::copy(fixture(name), folder.path().join(name)).unwrap();
    }
    assert_eq!(json(&folder, "flow scene-v1.toml --out flow")["bodies"][1]["name"], "paddle");
    assert_eq!(json(&folder, "flow scene-v1.toml --out flow --resume")["steps"], 90);
    assert_eq!((lines("flow/forces.csv"), lines("flow/sensors.csv")), (1 + 3 * 9, 1 + 9));
}

#[test]
fn raw_values_in_either_byte_order() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("a.bin"), [1.5f64, -4.0].map(f64::to_le_bytes).concat()).unwrap();
    fs::write(folder.path().join("b.f32"), [1.5f32, -4.0].map(f32::to_be_bytes).concat()).unwrap();
    assert_eq!(run(&folder, "reduce a.bin"), (0, "-6.0\n".into()));
    assert_eq!(run(&folder, "reduce b.f32 --big-endian"), (0, "-6.0\n".into()));
}

#[test]
fn a_failure_names_the_file_and_leaves_no_output() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("short.y4m"), b"YUV4MPEG2 W2 H2 Cmono\nFRAME\n1234FRAME\n1")
        .unwrap();
    fs::write(folder.path().join("table.dat"), b"1.5\n2.5\n").unwrap();
    for (line, status, expected) in [
        ("resize short.y4m out.y4m --size 4x4", 1, "short.y4m: the video is cut short"),
        ("resize table.dat out.png --size 4x4", 1, "table.dat: this is not a PNG or JPEG"),
        ("resize @rings.png out.png --size 99999x99999", 1, "over the limit"),
        ("resize @rings.png out.png --size 0x4", 2, "write a size as"),
        ("reduce table.dat", 1, "--format csv"),
        ("forces @rods.in --dump out", 1, "rods.in:9: not supported"),
        ("neighbors @rods.in --pairs none/out", 1, "the folder none does not exist"),
        ("flow @mixer.toml --out out --resume", 1, "checkpoint.bin"),
    ] {
        let (found, message) = run(&folder, line);
        assert!(found == status && message.contains(expected), "{line}: {found} {message}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}
