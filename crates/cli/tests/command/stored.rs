//! Scripts read the JSON that the command writes, so a version of it only ever gains keys.

use serde_json::Value;

use crate::Desk;

/// The first place in `old` that `new` lacks, or where it has another kind of value.
fn lost(old: &Value, new: Option<&Value>, place: &str) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Some(Value::Object(new))) => {
            old.iter().find_map(|(key, value)| lost(value, new.get(key), &format!("{place}.{key}")))
        }
        (Value::Array(old), Some(Value::Array(new))) => old
            .iter()
            .enumerate()
            .find_map(|(index, value)| lost(value, new.get(index), &format!("{place}[{index}]"))),
        (_, Some(new)) if place.ends_with(".version") || place.ends_with(".kind") => {
            (old != new).then(|| place.to_owned())
        }
        (_, Some(new)) if std::mem::discriminant(old) == std::mem::discriminant(new) => None,
        _ => Some(place.to_owned()),
    }
}

#[test]
fn json_keeps_all_that_version_1_has() {
    let desk = Desk::new();
    desk.run("run kernels.ptx scale --block 2 x=f32:1, 2 --check --profile --report report.json")
        .fails(1, "2 findings");
    let outputs = [
        ("report", serde_json::from_str(&desk.text("report.json")).unwrap()),
        ("inspect", desk.run("inspect kernels.ptx --json").json()),
        (
            "compare",
            desk.run(
                "compare --against interp kernels.ptx _Z5storeIyEvPT_S0_ --block 1 x=u64:zeros:2 x \
                 --json",
            )
            .json(),
        ),
        ("doctor", desk.run("doctor --json").json()),
    ];
    for (name, new) in outputs {
        let old = std::fs::read_to_string(format!("tests/fixtures/version-1/{name}.json")).unwrap();
        assert_eq!(lost(&serde_json::from_str(&old).unwrap(), Some(&new), name), None);
    }
}
