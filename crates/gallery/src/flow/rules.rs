//! Boundary conditions, each as a linear rule for a population that no fluid neighbour supplies.
//!
//! Bodies use the interpolated bounce-back of Bouzidi, Firdaouss and Lallemand, which is of second
//! order on curves and reads only the last step's state. Walls and the inlet bounce back halfway.

use bytemuck::{Pod, Zeroable};
use softwarp_formats::{Result, limits};

use super::lattice::{DIRECTIONS, Lattice};
use super::shape::Point;
use super::{Inlet, Scene, Walls};

const OPPOSITE: [usize; 9] = [0, 3, 4, 1, 2, 7, 8, 5, 6];
/// Each direction, mirrored in a level wall.
const MIRRORED: [usize; 9] = [0, 1, 4, 3, 2, 8, 7, 6, 5];

/// The lattice weight of a direction: at rest, along an axis, or diagonal.
fn weight(k: usize) -> f64 {
    [4.0 / 9.0, 1.0 / 9.0, 1.0 / 36.0][k.div_ceil(4)]
}

pub(super) fn direction(k: usize) -> Point {
    DIRECTIONS[k].map(|step| step as f64)
}

/// The dot product of a direction and a velocity.
fn along(k: usize, velocity: Point) -> f64 {
    direction(k)[0] * velocity[0] + direction(k)[1] * velocity[1]
}

/// Two values of the last state with their weights, and the factors of the ramp and of the outlet's
/// density.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rule {
    pub terms: [(i32, f64); 2],
    pub driven: f64,
    open: f64,
}

impl Rule {
    fn copy(source: i32) -> Self {
        Self { terms: [(source, 1.0), (source, 0.0)], ..Self::default() }
    }
}

/// `Rules` in `flow.cu`: one direction's rules for 32 edge cells.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Packed {
    source: [[i32; 32]; 2],
    weight: [[f32; 32]; 2],
    driven: [f32; 32],
    open: [f32; 32],
}

/// Where a population bounces off a body, and so pushes it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub body: usize,
    /// The direction towards the body.
    pub towards: usize,
    /// Where it meets the surface.
    pub point: Point,
    /// What comes back. Its first term is what went in.
    pub rule: Rule,
}

/// The rules of all edge cells.
pub(super) struct Boundary {
    /// For each edge cell, a bit for each direction that has a rule.
    pub ruled: Vec<u32>,
    pub packed: Vec<[Packed; 9]>,
    pub links: Vec<Link>,
    /// How many of the links never change.
    fixed_links: usize,
    /// The volume that enters in a step.
    pub inflow: f64,
}

impl Boundary {
    /// Makes the rules of the edge cells that no moving body touches.
    pub(super) fn new(scene: &Scene, lattice: &Lattice) -> Result<Self> {
        let mut boundary = Self {
            ruled: limits::try_vec(0, lattice.edges.len())?,
            packed: limits::try_vec(Zeroable::zeroed(), lattice.edges.len().div_ceil(32))?,
            links: Vec::new(),
            fixed_links: 0,
            inflow: 0.0,
        };
        for edge in 0..lattice.first_swept {
            boundary.rule_cell(scene, lattice, edge)?;
        }
        boundary.fixed_links = boundary.links.len();
        Ok(boundary)
    }

    /// Makes the rules of the other edge cells, for where the bodies are now.
    pub(super) fn follow_bodies(&mut self, scene: &Scene, lattice: &Lattice) -> Result<()> {
        self.links.truncate(self.fixed_links);
        for edge in lattice.first_swept..lattice.edges.len() {
            self.rule_cell(scene, lattice, edge)?;
        }
        Ok(())
    }

    fn rule_cell(&mut self, scene: &Scene, lattice: &Lattice, edge: usize) -> Result<()> {
        let cell = lattice.edges[edge] as usize;
        limits::reserve(&mut self.links, 8)?;
        let rules = match lattice.body_at(cell) {
            Some(body) => covered(scene, lattice, cell, body).map(Some),
            None => std::array::from_fn(|k| self.arriving(scene, lattice, cell, k)),
        };
        self.ruled[edge] = 0;
        for (k, rule) in rules.into_iter().enumerate() {
            let Some(rule) = rule else { continue };
            let packed = &mut self.packed[edge / 32][k];
            let lane = edge % 32;
            self.ruled[edge] |= 1 << k;
            for (n, (source, weight)) in rule.terms.into_iter().enumerate() {
                packed.source[n][lane] = source;
                packed.weight[n][lane] = weight as f32;
            }
            packed.driven[lane] = rule.driven as f32;
            packed.open[lane] = rule.open as f32;
        }
        Ok(())
    }

    /// The rule for what arrives at a fluid cell in direction `k`, unless its neighbour simply
    /// sends it.
    fn arriving(
        &mut self,
        scene: &Scene,
        lattice: &Lattice,
        cell: usize,
        k: usize,
    ) -> Option<Rule> {
        let towards = OPPOSITE[k];
        if lattice.fluid_towards(cell, towards).is_some() {
            return None;
        }
        let [width, height] = lattice.size.map(|side| side as isize);
        let x = cell as isize % width + DIRECTIONS[towards][0];
        let y = cell as isize / width + DIRECTIONS[towards][1];
        let centre = lattice.centre(cell);
        let bounce = Rule::copy(lattice.population(cell, towards));
        if !(0..width).contains(&x) && scene.inlet == Inlet::Closed {
            return Some(bounce);
        }
        if x < 0 {
            // The inlet is a moving wall: bounce-back, plus the momentum of its velocity.
            let level = (centre[1] + direction(towards)[1] / 2.0) / height as f64;
            let profile =
                if scene.inlet == Inlet::Parabolic { 6.0 * level * (1.0 - level) } else { 1.0 };
            let driven = 6.0 * weight(k) * scene.speed * profile;
            self.inflow += driven;
            return Some(Rule { driven, ..bounce });
        }
        // The row that sends the population, and in which direction it left there.
        let (row, sent) = match scene.walls {
            _ if (0..height).contains(&y) => (y, k),
            Walls::NoSlip => return Some(bounce),
            Walls::Slip => (y.clamp(0, height - 1), MIRRORED[k]),
            Walls::Periodic => (y.rem_euclid(height), k),
        };
        let source = (row * width + x.min(width - 1)) as usize;
        let Some(body) = lattice.body_at(source) else {
            let copy = Rule::copy(lattice.population(source, sent));
            // Past the outlet lies a copy of the last column, with another density.
            let open = Rule {
                terms: [copy.terms[0], (lattice.density(source), -weight(k))],
                driven: 0.0,
                open: weight(k),
            };
            return Some(if x == width { open } else { copy });
        };

        let step = direction(towards);
        // `q` is the fraction of the link that lies in the fluid.
        let mut q = if x < width && row == y {
            lattice.shape(scene, body).entry(centre, step)
        } else {
            0.5
        };
        let behind = lattice.fluid_towards(cell, k);
        // The formula for a near wall needs a second fluid cell.
        if behind.is_none() {
            q = q.max(0.5);
        }
        let point = [centre[0] + q * step[0], centre[1] + q * step[1]];
        let push = 6.0 * weight(k) * along(k, scene.bodies[body].velocity(point));
        // A near wall interpolates before the bounce, and a far one after it.
        let (share, other, driven) = match behind {
            Some(behind) if q < 0.5 => (2.0 * q, lattice.population(behind, towards), push),
            _ => (0.5 / q, lattice.population(cell, k), push * 0.5 / q),
        };
        let rule =
            Rule { terms: [(bounce.terms[0].0, share), (other, 1.0 - share)], driven, open: 0.0 };
        self.links.push(Link { body, towards, point, rule });
        Some(rule)
    }
}

/// A cell under a moving body has the body's velocity and the density beside it, ready for when it
/// is uncovered.
fn covered(scene: &Scene, lattice: &Lattice, cell: usize, body: usize) -> [Rule; 9] {
    let density =
        lattice.density((1..9).find_map(|k| lattice.fluid_towards(cell, k)).unwrap_or(cell));
    let velocity = scene.bodies[body].velocity(lattice.centre(cell));
    let squared = velocity[0] * velocity[0] + velocity[1] * velocity[1];
    std::array::from_fn(|k| {
        let along = along(k, velocity);
        // The equilibrium distribution, to second order in the velocity.
        let driven = weight(k) * (3.0 * along + 4.5 * along * along - 1.5 * squared);
        Rule { terms: [(density, weight(k)), (density, 0.0)], driven, open: 0.0 }
    })
}
