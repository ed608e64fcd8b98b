//! Stepping a scene on the device, and measuring it.

use softwarp::{Buffer, Kernel, Launch};
use softwarp_formats::{Error as FileError, limits};

use super::Scene;
use super::lattice::Lattice;
use super::rules::{Boundary, Packed, direction};
use super::shape::{Point, linear_weights};
use crate::target::ptx;
use crate::{Error, Result, Target};

/// The alarm's value while all is well.
const QUIET: u64 = u64::MAX;

/// The fluid in every cell, row by row from the lower left, in lattice units.
#[derive(Clone, Debug)]
pub struct Fields {
    /// Width and height.
    pub size: [usize; 2],
    /// Whether a body covers the cell.
    pub solid: Vec<bool>,
    /// The planes of density, x velocity and y velocity.
    planes: Vec<f32>,
}

impl Fields {
    /// The pressure above that at the outlet.
    pub fn pressure(&self, cell: usize) -> f32 {
        // The equation of state: pressure is density times the speed of sound squared, 1/3.
        self.planes[cell] / 3.0
    }

    /// The fluid's velocity, or that of the body that covers the cell.
    pub fn velocity(&self, cell: usize) -> [f32; 2] {
        [1, 2].map(|plane| self.planes[plane * self.solid.len() + cell])
    }

    /// The curl of the velocity, by central differences.
    pub fn vorticity(&self, cell: usize) -> f32 {
        let [width, height] = self.size;
        let slope = |component: usize, at: usize, length: usize, stride: usize| {
            // At the border the difference is one-sided.
            let back = usize::from(at > 0);
            let ahead = usize::from(at + 1 < length);
            let before = self.velocity(cell - back * stride)[component];
            let after = self.velocity(cell + ahead * stride)[component];
            (after - before) / (back + ahead) as f32
        };
        slope(1, cell % width, width, 1) - slope(0, cell / width, height, width)
    }
}

/// A scene's state on a device. It starts at rest.
pub struct Solver<'a> {
    target: &'a Target,
    scene: &'a Scene,
    lattice: Lattice,
    boundary: Boundary,
    step: u32,
    /// The current state, and room for the next.
    states: [Buffer<f32>; 2],
    plain: Buffer<u8>,
    edges: Buffer<i32>,
    ruled: Buffer<u32>,
    rules: Buffer<[Packed; 9]>,
    /// The first step at which a cell diverged in its high half, and that cell in its low half.
    alarm: Buffer<u64>,
    /// What a sample reads from the state, and what it finds there.
    pick_sources: Buffer<i32>,
    pick_values: Buffer<f32>,
    threads: usize,
    step_kernel: Kernel,
    fields_kernel: Kernel,
    pick_kernel: Kernel,
}

impl<'a> Solver<'a> {
    /// Lays the scene's bodies on its lattice.
    pub fn new(target: &'a Target, scene: &'a Scene) -> Result<Self> {
        let device = &target.device;
        let module = target.load(ptx!("flow.ptx"))?;
        // Laying out a huge lattice takes a while, so first see whether both states would fit.
        drop(device.zeros::<[f32; 18]>(scene.size[0] * scene.size[1])?);
        let lattice = Lattice::new(scene)?;
        let boundary = Boundary::new(scene, &lattice)?;
        let threads = target.choose(1024, 256);
        let mut plain = limits::try_vec(0, lattice.cells().next_multiple_of(threads))?;
        for (cell, flag) in plain[..lattice.cells()].iter_mut().enumerate() {
            *flag = u8::from(lattice.is_plain(cell));
        }
        let mut solver = Self {
            step: 0,
            states: [device.zeros(lattice.state_len())?, device.zeros(lattice.state_len())?],
            plain: device.upload(&plain)?,
            edges: device.upload(&lattice.edges)?,
            ruled: device.upload(&boundary.ruled)?,
            rules: device.upload(&boundary.packed)?,
            alarm: device.upload(&[QUIET])?,
            pick_sources: device.zeros(1)?,
            pick_values: device.zeros(1)?,
            threads,
            step_kernel: module.kernel("flow_step")?,
            fields_kernel: module.kernel("flow_fields")?,
            pick_kernel: module.kernel("flow_pick")?,
            target,
            scene,
            lattice,
            boundary,
        };
        if let Some(sensor) =
            scene.sensors.iter().find(|sensor| solver.cells_around(sensor.at).is_empty())
        {
            return Err(FileError::invalid("this sensor lies inside a body")
                .at_line(sensor.line)
                .into());
        }
        solver.move_bodies()?;
        Ok(solver)
    }

    /// How many steps have been made.
    pub fn step(&self) -> u32 {
        self.step
    }

    /// Makes `steps` steps, and fails if the flow diverged in one of them.
    pub fn advance(&mut self, steps: u32) -> Result<()> {
        // The first blocks take the edge cells, and the others all cells that need no rules.
        let edge_blocks = self.lattice.edges.len().div_ceil(self.threads);
        let shape = Launch::new(
            (edge_blocks + self.plain.len() / self.threads) as u32,
            (32, self.threads as u32 / 32),
        );
        // The BGK relaxation rate that gives this viscosity.
        let stress_rate = (1.0 / (3.0 * self.scene.viscosity + 0.5)) as f32;
        for _ in 0..steps {
            self.step += 1;
            self.step_kernel.launch(
                shape,
                &[
                    &self.states[0],
                    &self.states[1],
                    &self.plain,
                    &(self.lattice.size[0] as i32),
                    &(self.lattice.plane as i32),
                    &self.edges,
                    &self.ruled,
                    &self.rules,
                    &(self.lattice.edges.len() as i32),
                    &(edge_blocks as i32),
                    &(self.lattice.outlets as i32),
                    &(self.boundary.inflow as f32),
                    &(self.scene.spin_up(self.step).share as f32),
                    &stress_rate,
                    &self.step,
                    &self.alarm,
                ],
            )?;
            self.states.swap(0, 1);
            self.move_bodies()?;
        }
        let alarm = self.alarm.to_vec()?[0];
        if alarm == QUIET {
            return Ok(());
        }
        let width = self.lattice.size[0];
        let step = (alarm >> 32) as u32;
        let cell = alarm as u32 as usize;
        Err(Error::Diverged { step, x: cell % width, y: cell / width })
    }

    /// Makes the rules for the next step. The host works on them while the device still runs this
    /// one.
    fn move_bodies(&mut self) -> Result<()> {
        if self.lattice.has_moving_bodies() {
            self.lattice.move_bodies(self.scene, self.scene.spin_up(self.step).steps);
            self.boundary.follow_bodies(self.scene, &self.lattice)?;
            let first = self.lattice.first_swept;
            self.ruled.write_at(first, &self.boundary.ruled[first..])?;
            self.rules.write_at(first / 32, &self.boundary.packed[first / 32..])?;
        }
        Ok(())
    }

    /// The live ones of the four cells around a point, with their weights.
    fn cells_around(&self, point: Point) -> Vec<(usize, f64)> {
        let [across, up] = [0, 1].map(|axis| linear_weights(point[axis], self.lattice.size[axis]));
        let cells = up
            .into_iter()
            .flat_map(|(y, v)| across.map(|(x, u)| (y * self.lattice.size[0] + x, u * v)));
        cells.filter(|&(cell, weight)| weight > 0.0 && self.lattice.is_live(cell)).collect()
    }

    /// Reads the values at these indices of the current state.
    fn pick(&mut self, sources: &[i32]) -> Result<Vec<f32>> {
        let mut values = vec![0.0; sources.len()];
        if sources.len() > self.pick_sources.len() {
            self.pick_sources = self.target.device.zeros(2 * sources.len())?;
            self.pick_values = self.target.device.zeros(2 * sources.len())?;
        }
        if !sources.is_empty() {
            self.pick_sources.write_at(0, sources)?;
            let shape = Launch::covering(sources.len() as u32, self.threads as u32);
            self.pick_kernel.launch(
                shape,
                &[&self.states[0], &self.pick_sources, &(sources.len() as i32), &self.pick_values],
            )?;
            self.pick_values.read_at(0, &mut values)?;
        }
        Ok(values)
    }

    /// The coefficients of drag, lift and torque for each body, and then velocity and pressure for
    /// each sensor.
    ///
    /// Forces are the momentum that the links exchange, in the frame of the surface (Wen and
    /// others, 2014).
    pub fn sample(&mut self) -> Result<Vec<[f64; 3]>> {
        let scene = self.scene;
        let stencils: Vec<_> =
            scene.sensors.iter().map(|sensor| self.cells_around(sensor.at)).collect();
        // Fetch only what is needed: two terms for each link, then nine populations for each cell.
        let mut sources: Vec<i32> = self
            .boundary
            .links
            .iter()
            .flat_map(|link| link.rule.terms.map(|term| term.0))
            .collect();
        for &(cell, _) in stencils.iter().flatten() {
            sources.extend((0..9).map(|k| self.lattice.population(cell, k)));
        }
        let values = self.pick(&sources)?;
        let (at_links, at_sensors) = values.split_at(2 * self.boundary.links.len());

        let ramp = scene.spin_up(self.step + 1).share;
        // The dynamic pressure, which turns forces and pressures into coefficients.
        let dynamic = 0.5 * scene.speed * scene.speed;
        let mut samples = vec![[0.0; 3]; scene.bodies.len()];
        for (link, values) in self.boundary.links.iter().zip(at_links.chunks_exact(2)) {
            let body = &scene.bodies[link.body];
            let rule = link.rule;
            let sent = f64::from(values[0]);
            let returned = rule.terms[0].1 * sent
                + rule.terms[1].1 * f64::from(values[1])
                + rule.driven * ramp;
            let towards = direction(link.towards);
            let surface = body.velocity(link.point);
            let [drag, lift] = [0, 1].map(|axis| {
                (towards[axis] * (sent + returned) - ramp * surface[axis] * (sent - returned))
                    / (dynamic * scene.length)
            });
            let [x, y] = [0, 1].map(|axis| (link.point[axis] - body.pivot[axis]) / scene.length);
            let torque = x * lift - y * drag;
            for (sum, part) in samples[link.body].iter_mut().zip([drag, lift, torque]) {
                *sum += part;
            }
        }

        // A sensor interpolates bilinearly between the live cells around it.
        let mut cells = at_sensors.as_chunks().0.iter();
        for stencil in stencils {
            let total: f64 = stencil.iter().map(|&(_, weight)| weight).sum();
            let mut sample = [0.0; 3];
            for (&(_, weight), populations) in stencil.iter().zip(&mut cells) {
                let [density, ux, uy] =
                    moments(populations).map(|moment| f64::from(moment) * weight / total);
                let parts = [ux / scene.speed, uy / scene.speed, density / 3.0 / dynamic];
                for (sum, part) in sample.iter_mut().zip(parts) {
                    *sum += part;
                }
            }
            samples.push(sample);
        }
        Ok(samples)
    }

    /// The fluid as it is now.
    pub fn fields(&self) -> Result<Fields> {
        let cells = self.lattice.cells();
        let buffer = self.target.device.zeros::<f32>(3 * cells)?;
        let shape = Launch::covering(cells as u32, self.threads as u32);
        self.fields_kernel.launch(
            shape,
            &[&self.states[0], &(self.lattice.plane as i32), &(cells as i32), &buffer],
        )?;
        let mut planes = buffer.to_vec()?;
        let mut solid = limits::try_vec(false, cells)?;
        let ramp = self.scene.spin_up(self.step).share;
        for cell in 0..cells {
            let Some(body) = self.lattice.body_at(cell) else { continue };
            solid[cell] = true;
            let velocity = self.scene.bodies[body].velocity(self.lattice.centre(cell));
            planes[cells + cell] = (velocity[0] * ramp) as f32;
            planes[2 * cells + cell] = (velocity[1] * ramp) as f32;
        }
        Ok(Fields { size: self.lattice.size, solid, planes })
    }

    /// Each cell's population in direction `k`, after collision and less its rest weight.
    pub fn populations(&self, k: usize) -> Result<Vec<f32>> {
        let mut plane = limits::try_vec(0.0, self.lattice.cells())?;
        self.states[0].read_at(k * self.lattice.plane, &mut plane)?;
        Ok(plane)
    }

    /// Goes on from `step`, with all nine planes of [`populations`](Self::populations).
    pub fn restore(&mut self, step: u32, populations: &[f32]) -> Result<()> {
        let cells = self.lattice.cells();
        let plane = self.lattice.plane;
        for (k, populations) in populations.chunks_exact(cells).enumerate() {
            self.states[0].write_at(k * plane, populations)?;
        }
        // After its planes, a state has each edge cell's density, and then its x velocity.
        for moment in 0..2 {
            let of_cell = |&cell: &i32| {
                moments(&std::array::from_fn(|k| populations[k * cells + cell as usize]))[moment]
            };
            let values: Vec<f32> = self.lattice.edges.iter().map(of_cell).collect();
            self.states[0].write_at(9 * plane + moment * values.len(), &values)?;
        }
        self.step = step;
        self.move_bodies()
    }
}

/// Density and velocity, summed in the kernel's order so that a resumed run goes on with the same
/// bits.
fn moments(f: &[f32; 9]) -> [f32; 3] {
    let rising = f[5] - f[7];
    let falling = f[8] - f[6];
    let axes = (f[1] + f[3]) + (f[2] + f[4]);
    let diagonals = (f[5] + f[7]) + (f[6] + f[8]);
    [
        f[0] + axes + diagonals,
        (f[1] - f[3]) + (rising + falling),
        (f[2] - f[4]) + (rising - falling),
    ]
}
