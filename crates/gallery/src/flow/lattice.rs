//! Which cells are solid, which are edge cells, and where a state keeps what. `flow.cu` describes
//! the scheme.

use softwarp_formats::{Error, Result, limits, quote};

use super::shape::{Point, Shape};
use super::{Inlet, Scene, Walls};

/// The directions of D2Q9: rest, the four axes, and the four diagonals.
pub const DIRECTIONS: [[isize; 2]; 9] =
    [[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]];

/// Cells count row by row from the lower left.
pub(super) struct Lattice {
    pub size: [usize; 2],
    /// The distance between two directions' populations in a state.
    pub plane: usize,
    /// For each cell, 0 for fluid, or else 1 more than the index of the body that covers it.
    owner: Vec<u16>,
    /// The outlet's cells, then the other fixed edge cells, then all that a moving body may touch.
    pub edges: Vec<i32>,
    pub outlets: usize,
    pub first_swept: usize,
    /// For each cell, its index among the edge cells, or -1.
    edge_of: Vec<i32>,
    /// Where each moving body is now.
    moved: Vec<Option<Shape>>,
}

impl Lattice {
    pub(super) fn new(scene: &Scene) -> Result<Self> {
        let [width, height] = scene.size;
        let cells = width * height;
        let mut lattice = Self {
            size: scene.size,
            // An odd number of 128-byte lines keeps the planes from competing for the same sets of
            // a cache.
            plane: (cells.div_ceil(32) | 1) * 32,
            owner: limits::try_vec(0, cells)?,
            edges: Vec::new(),
            outlets: 0,
            first_swept: 0,
            edge_of: limits::try_vec(-1, cells)?,
            moved: vec![None; scene.bodies.len()],
        };
        let mut swept = limits::try_vec(false, cells)?;
        for (number, body) in (1..).zip(&scene.bodies) {
            let refuse = |fault: &str| {
                Err(Error::invalid(format!("the body {} {fault}", quote(&body.name)))
                    .at_line(body.line))
            };
            let mut covered = 0;
            body.shape.each_cell(scene.size, |cell| {
                covered += 1;
                if !body.moves() {
                    lattice.owner[cell] = number;
                }
            });
            if covered == 0 {
                return refuse(
                    "covers no cell's centre; lengths are in cells, and a mask's dark parts are \
                     solid",
                );
            }
            if body.moves() {
                // The disc that it sweeps, with the cells that have a link into that.
                let radius = body.shape.reach(body.pivot) + 1.5;
                if (0..2).any(|axis| {
                    body.pivot[axis] - radius < 1.0
                        || body.pivot[axis] + radius > scene.size[axis] as f64 - 1.0
                }) {
                    return refuse(
                        "would come within 2.5 cells of the lattice's border as it turns",
                    );
                }
                Shape::Circle { center: body.pivot, radius }
                    .each_cell(scene.size, |cell| swept[cell] = true);
            }
        }
        lattice.check_passage(scene)?;

        if scene.inlet != Inlet::Closed {
            lattice.list_edges(|_, cell| cell % width == width - 1)?;
        }
        lattice.outlets = lattice.edges.len();
        let is_bounded =
            |lattice: &Self, cell| (1..9).any(|k| lattice.fluid_towards(cell, k).is_none());
        lattice.list_edges(|lattice, cell| !swept[cell] && is_bounded(lattice, cell))?;
        lattice.first_swept = lattice.edges.len();
        lattice.list_edges(|_, cell| swept[cell])?;
        Ok(lattice)
    }

    /// Adds the `wanted` fluid cells to the edge cells, unless they are there already.
    fn list_edges(&mut self, wanted: impl Fn(&Self, usize) -> bool) -> Result<()> {
        for cell in 0..self.cells() {
            if self.owner[cell] == 0 && self.edge_of[cell] < 0 && wanted(self, cell) {
                self.edge_of[cell] = self.edges.len() as i32;
                limits::reserve(&mut self.edges, 1)?;
                self.edges.push(cell as i32);
            }
        }
        Ok(())
    }

    /// Fails if fluid enters where it has no way out, as its pressure would rise without end.
    fn check_passage(&self, scene: &Scene) -> Result<()> {
        let [width, height] = self.size;
        let column = |x: usize| {
            (0..height).map(move |y| y * width + x).filter(|&cell| self.owner[cell] == 0)
        };
        if scene.inlet == Inlet::Closed {
            return if self.owner.contains(&0) {
                Ok(())
            } else {
                Err(Error::invalid("the bodies leave no fluid"))
            };
        }
        // A breadth-first flood fill from the outlet.
        let mut drains = limits::try_vec(false, self.cells())?;
        let mut queue: std::collections::VecDeque<usize> = column(width - 1).collect();
        for &cell in queue.iter() {
            drains[cell] = true;
        }
        while let Some(cell) = queue.pop_front() {
            let wraps =
                scene.walls == Walls::Periodic && (cell < width || cell + width >= self.cells());
            let wrapped = wraps
                .then(|| (height - 1 - cell / width) * width + cell % width)
                .filter(|&other| self.owner[other] == 0);
            let around = (1..9).filter_map(|k| self.fluid_towards(cell, k)).chain(wrapped);
            for other in around {
                if !drains[other] {
                    drains[other] = true;
                    queue.push_back(other);
                }
            }
        }
        match column(0).find(|&cell| !drains[cell]) {
            Some(cell) => Err(Error::invalid(format!(
                "the bodies leave no way from the inlet at y = {} to the outlet",
                cell / width
            ))),
            None if column(0).next().is_none() => Err(Error::invalid(
                "the bodies cover the whole inlet; a mask's dark parts are solid",
            )),
            None => Ok(()),
        }
    }

    /// Puts the moving bodies where they are after spinning for `steps` at their full rate.
    pub(super) fn move_bodies(&mut self, scene: &Scene, steps: f64) {
        for &cell in self.edges[self.first_swept..].iter() {
            self.owner[cell as usize] = 0;
        }
        for (index, body) in scene.bodies.iter().enumerate().filter(|(_, body)| body.moves()) {
            let shape = body.shape.turned(body.pivot, body.spin * steps);
            shape.each_cell(self.size, |cell| {
                if self.owner[cell] == 0 {
                    self.owner[cell] = index as u16 + 1;
                }
            });
            self.moved[index] = Some(shape);
        }
    }

    pub(super) fn has_moving_bodies(&self) -> bool {
        self.first_swept < self.edges.len()
    }

    /// A body's outline now.
    pub(super) fn shape<'a>(&'a self, scene: &'a Scene, body: usize) -> &'a Shape {
        self.moved[body].as_ref().unwrap_or(&scene.bodies[body].shape)
    }

    pub(super) fn cells(&self) -> usize {
        self.owner.len()
    }

    /// The body that covers `cell`.
    pub(super) fn body_at(&self, cell: usize) -> Option<usize> {
        usize::from(self.owner[cell]).checked_sub(1)
    }

    /// Whether the kernel updates `cell` at all.
    pub(super) fn is_live(&self, cell: usize) -> bool {
        self.owner[cell] == 0 || self.edge_of[cell] >= 0
    }

    /// Whether `cell` only ever pulls from fluid neighbours.
    pub(super) fn is_plain(&self, cell: usize) -> bool {
        self.owner[cell] == 0 && self.edge_of[cell] < 0
    }

    /// The next cell in direction `k`, if there is one and it is fluid.
    pub(super) fn fluid_towards(&self, cell: usize, k: usize) -> Option<usize> {
        let [width, height] = self.size;
        let x = (cell % width).checked_add_signed(DIRECTIONS[k][0]).filter(|&x| x < width)?;
        let y = (cell / width).checked_add_signed(DIRECTIONS[k][1]).filter(|&y| y < height)?;
        Some(y * width + x).filter(|&other| self.owner[other] == 0)
    }

    pub(super) fn centre(&self, cell: usize) -> Point {
        [(cell % self.size[0]) as f64 + 0.5, (cell / self.size[0]) as f64 + 0.5]
    }

    /// The index in a state of a cell's population.
    pub(super) fn population(&self, cell: usize, k: usize) -> i32 {
        (k * self.plane + cell) as i32
    }

    /// The index in a state of an edge cell's density.
    pub(super) fn density(&self, cell: usize) -> i32 {
        (9 * self.plane) as i32 + self.edge_of[cell]
    }

    /// The length of a state.
    pub(super) fn state_len(&self) -> usize {
        9 * self.plane + 2 * self.edges.len()
    }
}
