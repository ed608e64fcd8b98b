//! `flow`.

use std::f64::consts::PI;
use std::fs;

use softwarp_formats::Error;
use softwarp_gallery::flow::{self, CHECKPOINT, Checkpoint, DIRECTIONS, Scene, Solver};

use crate::{assert_near, assert_refused, cpu, fixture};

const CHANNEL: &str = "[lattice]
width = 40
height = 17
[flow]
reynolds = 12
length = 6
speed = 0.06
ramp = 0
[run]
steps = 60
[[body]]
circle = { center = [12.3, 7.6], radius = 3.1 }
spin = 1
";

fn parse(text: &str) -> softwarp_formats::Result<Scene> {
    Scene::parse(text, &|_| Err(Error::invalid("no such mask")))
}

fn weight(k: usize) -> f64 {
    4.0 / 9.0 / 4f64.powi((DIRECTIONS[k][0].abs() + DIRECTIONS[k][1].abs()) as i32)
}

/// Relaxes each moment of the textbook basis on its own.
fn collide(f: [f64; 9], viscosity: f64) -> [f64; 9] {
    let basis = DIRECTIONS.map(|[x, y]| {
        let s = (x * x + y * y) as f64;
        let x = x as f64;
        let y = y as f64;
        [
            1.0,
            3.0 * s - 4.0,
            4.5 * s * s - 10.5 * s + 4.0,
            x,
            (3.0 * s - 5.0) * x,
            y,
            (3.0 * s - 5.0) * y,
            x * x - y * y,
            x * y,
        ]
    });
    let m: [f64; 9] = std::array::from_fn(|n| (0..9).map(|k| basis[k][n] * f[k]).sum());
    let rho = m[0];
    let u = m[3];
    let v = m[5];
    let stress = 1.0 / (3.0 * viscosity + 0.5);
    let at_rest = [
        rho,
        3.0 * (u * u + v * v) - 2.0 * rho,
        rho - 3.0 * (u * u + v * v),
        u,
        -u,
        v,
        -v,
        u * u - v * v,
        u * v,
    ];
    let rates = [0.0, 1.2, 1.2, 0.0, 1.2, 0.0, 1.2, stress, stress];
    let norm = |n: usize| basis.iter().map(|row| row[n] * row[n]).sum::<f64>();
    std::array::from_fn(|k| {
        f[k] + (0..9).map(|n| basis[k][n] * rates[n] * (at_rest[n] - m[n]) / norm(n)).sum::<f64>()
    })
}

/// One step of `CHANNEL`, a cell and a direction at a time.
fn reference_step(old: &[[f64; 9]]) -> Vec<[f64; 9]> {
    let width = 40;
    let height = 17;
    let radius = 3.1f64;
    let spin = 0.01;
    let from_centre = |x: isize, y: isize| (x as f64 + 0.5 - 12.3, y as f64 + 0.5 - 7.6);
    let solid = |x, y| from_centre(x, y).0.hypot(from_centre(x, y).1) <= radius;
    let at = |x: isize, y: isize| old[(y * width + x) as usize];
    let inflow = |y: f64| 0.06 * 6.0 * y / 17.0 * (1.0 - y / 17.0);
    let entering = |y: isize| {
        (0..3)
            .map(|n| inflow(y as f64 + f64::from(n) / 2.0) * [1.0, 4.0, 1.0][n as usize] / 6.0)
            .sum::<f64>()
    };
    let leaving = |y| (0..9).map(|k| at(width - 1, y)[k] * DIRECTIONS[k][0] as f64).sum::<f64>();
    let outlet_density =
        (0..height).map(|y| leaving(y) - entering(y)).sum::<f64>() * 3f64.sqrt() / 17.0;

    let arriving = |x: isize, y: isize, k: usize| {
        let [ex, ey] = DIRECTIONS[k];
        let back = DIRECTIONS.iter().position(|&e| e == [-ex, -ey]).unwrap();
        let sx = x - ex;
        let sy = y - ey;
        if sx < 0 {
            at(x, y)[back] + 6.0 * weight(k) * inflow(y as f64 + 0.5 - ey as f64 / 2.0)
        } else if !(0..height).contains(&sy) {
            at(x, y)[back]
        } else if sx == width {
            at(x, sy)[k] + weight(k) * (outlet_density - at(x, sy).iter().sum::<f64>())
        } else if solid(sx, sy) {
            let (px, py) = from_centre(x, y);
            let dx = -ex as f64;
            let dy = -ey as f64;
            let a = dx * dx + dy * dy;
            let b = px * dx + py * dy;
            let q = (-b - (b * b - a * (px * px + py * py - radius * radius)).sqrt()) / a;
            let push = 6.0 * weight(k) * spin * (dx * py - dy * px);
            if q < 0.5 {
                2.0 * q * at(x, y)[back] + (1.0 - 2.0 * q) * at(x + ex, y + ey)[back] + push
            } else {
                (at(x, y)[back] + push + (2.0 * q - 1.0) * at(x, y)[k]) / (2.0 * q)
            }
        } else {
            at(sx, sy)[k]
        }
    };
    let cell = |x, y| {
        if solid(x, y) {
            [0.0; 9]
        } else {
            collide(std::array::from_fn(|k| arriving(x, y, k)), 0.03)
        }
    };
    (0..width * height).map(|index| cell(index % width, index / width)).collect()
}

#[test]
fn matches_the_reference_in_every_population() {
    let target = cpu();
    let scene = parse(CHANNEL).unwrap();
    let mut solver = Solver::new(&target, &scene).unwrap();
    solver.advance(120).unwrap();
    let wanted = (0..120).fold(vec![[0.0; 9]; 40 * 17], |state, _| reference_step(&state));
    for k in 0..9 {
        for (&found, cell) in solver.populations(k).unwrap().iter().zip(&wanted) {
            assert_near(found.into(), cell[k], 2e-7);
        }
    }
}

fn samples_after(text: &str, steps: u32) -> Vec<[f64; 3]> {
    let target = cpu();
    let scene = parse(text).unwrap();
    let mut solver = Solver::new(&target, &scene).unwrap();
    solver.advance(steps).unwrap();
    solver.sample().unwrap()
}

#[test]
fn empty_channels_reach_their_exact_flow() {
    let scene = |walls: &str, inlet: &str| {
        format!(
            "lattice = {{ width = 48, height = 16, walls = '{walls}' }}
            flow = {{ reynolds = 5, length = 16, inlet = '{inlet}', ramp = 0.5 }}
            run.time = 1
            sensor = [{{ at = [16, 4.5] }}, {{ at = [32, 4.5] }}]"
        )
    };
    let samples = samples_after(&scene("no-slip", "parabolic"), 1500);
    assert_near(samples[1][0], 6.0 * 4.5 * 11.5 / 256.0, 5e-3);
    // Over one height, Poiseuille's pressure coefficient falls by 24 / Re.
    assert_near(samples[0][2] - samples[1][2], 4.8, 0.05);
    for walls in ["slip", "periodic"] {
        let [ux, uy, _] = samples_after(&scene(walls, "uniform"), 600)[1];
        assert_near(ux, 1.0, 1e-3);
        assert_near(uy, 0.0, 1e-4);
    }
}

#[test]
fn a_turning_body_feels_the_torque_of_couette_flow() {
    let ring = |radius: f64, corners: u32| {
        let corner = |n: u32| (2.0 * PI * f64::from(n) / f64::from(corners)).sin_cos();
        (0..=corners)
            .map(corner)
            .map(|(sin, cos)| format!("[{}, {}], ", 16.0 + radius * cos, 16.0 + radius * sin))
            .collect::<String>()
    };
    // 4 pi nu omega a^2 b^2 / (b^2 - a^2), over half the square of speed times length.
    let exact = 4.0 * PI * 0.1 * 0.005 * (49.0 * 196.0 / (196.0 - 49.0)) / (0.5 * 0.25);
    for rotor in [
        "circle = { center = [16, 16], radius = 7 }".to_owned(),
        format!("polygon = [{}]", ring(7.01, 48)),
    ] {
        let text = format!(
            "lattice = {{ width = 32, height = 32 }}
            flow = {{ reynolds = 5, length = 10, inlet = 'closed', ramp = 0.5 }}
            run.time = 1
            body = [{{ {rotor}, spin = 1 }}, {{ polygon = [{} [99, 16], [99, -9], [-9, -9], [-9, \
             99], [99, 99], [99, 16]], pivot = [16, 16] }}]",
            ring(14.0, 200)
        );
        let samples = samples_after(&text, 600);
        assert_near(samples[0][2], -exact, 0.03 * exact);
        assert_near(samples[1][2], exact, 0.03 * exact);
    }
}

#[test]
fn a_stored_checkpoint_goes_on_as_an_unbroken_run_does() {
    let scene = Scene::read(&fixture("scene-v1.toml")).unwrap();
    let whole = tempfile::tempdir().unwrap();
    let resumed = tempfile::tempdir().unwrap();
    let stored = fs::read(fixture("checkpoint-v1.bin")).unwrap();
    flow::run(&cpu(), &scene, whole.path(), None, &mut ()).unwrap();
    flow::run(
        &cpu(),
        &scene,
        resumed.path(),
        Some(Checkpoint::parse(&stored, &scene).unwrap()),
        &mut (),
    )
    .unwrap();
    for name in
        ["forces.csv", "sensors.csv", "flow_00000050.vtk", "vorticity_00000090.png", CHECKPOINT]
    {
        assert!(
            fs::read(whole.path().join(name)).unwrap()
                == fs::read(resumed.path().join(name)).unwrap(),
            "{name}"
        );
    }

    let changed = |at: usize| [&stored[..at], &[stored[at] ^ 2], &stored[at + 1..]].concat();
    assert_refused(Checkpoint::parse(&changed(8), &scene), "checkpoints of version 3");
    assert_refused(Checkpoint::parse(&changed(999), &scene), "damaged");
    assert_refused(Checkpoint::parse(&stored[..999], &scene), "damaged");
    assert_refused(Checkpoint::parse(&stored, &Scene { viscosity: 0.1, ..scene }), "another scene");
}

#[test]
fn divergence_names_its_step_and_cell() {
    let target = cpu();
    let scene = parse(CHANNEL).unwrap();
    let mut solver = Solver::new(&target, &scene).unwrap();
    let mut populations = vec![0.0; 9 * 40 * 17];
    populations[(17 + 5) * 40 + 29] = f32::NAN;
    solver.restore(7, &populations).unwrap();
    assert_refused(solver.advance(20), "at step 8, in the cell at x = 30, y = 5");
}

#[test]
fn bad_scenes_are_refused_at_their_line() {
    let target = cpu();
    for (old, new, expected) in [
        ("speed = 0.06", "speed = 0.3", "line 7: this scene would be unstable"),
        ("speed = 0.06", "speed = 0.3", "set `speed` to 0.1 or less"),
        (
            "reynolds = 12",
            "reynolds = 1e4",
            "line 5: this scene would be unstable: one cell's Reynolds number is 3864",
        ),
        ("reynolds = 12", "reynolds = 0.1", "the viscosity is 3.600"),
        ("reynolds = 12", "reynolds = nan", "line 5: `reynolds` must be above 0"),
        ("reynolds = 12", "renolds = 12", "line 5: unknown field `renolds`"),
        (
            "[lattice]",
            "version = 2\nnew = 1\n[lattice]",
            "line 1: not supported: scenes of version 2",
        ),
        ("width = 40", "width = 4000000000", "line 2: the number of cells"),
        ("steps = 60", "time = 1e30", "line 10: `time` is"),
        ("7.6]", "7,6]", "line 11: a point is two numbers"),
        ("radius = 3.1", "radius = 0.01", "line 11: the body `body1` covers no cell"),
        ("radius = 3.1", "radius = 11", "no way from the inlet"),
        ("spin = 1", "spin = 1\npivot = [12, 4]", "line 11: the body `body1` would come within"),
        ("spin = 1", "[[sensor]]\nat = [12, 8]", "line 13: this sensor lies inside a body"),
    ] {
        let scene = parse(&CHANNEL.replace(old, new)).map_err(softwarp_gallery::Error::from);
        assert_refused(scene.and_then(|scene| Solver::new(&target, &scene).map(drop)), expected);
    }
}
