//! cuFFT: plans, and running them. No plan needs a work area.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering};

use softwarp_maths::fourier::{Kind, Transform};
use softwarp_maths::gemm::Precision;

use crate::export::version_part;
use crate::prelude::*;

pub(crate) const LIBRARY: Library = Library {
    names: FFT_STATUSES,
    bad_handle: CUFFT_INVALID_PLAN,
    not_started: CUFFT_SETUP_FAILED,
    bad_value: CUFFT_INVALID_VALUE,
    unsupported: CUFFT_NOT_SUPPORTED,
    not_executed: CUFFT_EXEC_FAILED,
    internal: CUFFT_INTERNAL_ERROR,
};

const VERSION: [i32; 3] = [12, 0, 0];

/// A handle of cuFFT is an `int`.
static PLANS: Mutex<BTreeMap<i32, Slot>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Default)]
struct Slot {
    stream: Handle,
    plan: Option<Arc<Plan>>,
}

fn with_slot<T>(handle: i32, action: impl FnOnce(&mut Slot) -> T) -> Result<T> {
    lock(&PLANS).get_mut(&handle).map(action).ok_or_else(|| bad_plan("there is no such plan"))
}

fn bad_plan(cause: &str) -> Error {
    Error::invalid(cause).with_status(CUFFT_INVALID_PLAN)
}

fn bad_size(cause: String) -> Error {
    Error::invalid(cause).with_status(CUFFT_INVALID_SIZE)
}

/// The types of the input and the output of a `cufftType`.
fn types_of(kind: u32) -> Result<[Element; 2]> {
    Ok(match kind {
        CUFFT_R2C => [F32, C32],
        CUFFT_C2R => [C32, F32],
        CUFFT_C2C => [C32, C32],
        CUFFT_D2Z => [F64, C64],
        CUFFT_Z2D => [C64, F64],
        CUFFT_Z2Z => [C64, C64],
        _ => {
            return Err(
                Error::invalid(format!("{kind} is no cufftType")).with_status(CUFFT_INVALID_TYPE)
            );
        }
    })
}

/// One side of an advanced data layout, in elements.
struct Embedding {
    /// The lengths of the axes as they are stored.
    lengths: Vec<i64>,
    stride: i64,
    /// From one array of the batch to the next.
    distance: i64,
}

/// The array of stored lengths, the stride and the distance, as a call passes them.
type Embedded<T> = (In<T>, T, T);

struct Plan {
    /// Of the input and the output.
    types: [Element; 2],
    /// Outermost first.
    lengths: Vec<usize>,
    batch: usize,
    embeddings: Option<[Embedding; 2]>,
    forward: Transform,
    inverse: Transform,
}

impl Plan {
    fn new(types: [Element; 2], lengths: &[i64], batch: i64) -> Result<Self> {
        if batch < 1 || lengths.iter().any(|&length| length < 1) {
            return Err(bad_size(format!("the sizes are {lengths:?}, in a batch of {batch}")));
        }
        // No memory is that large, and below it no size in bytes overflows.
        const MAX_ELEMENTS: i64 = 1 << 48;
        if lengths.iter().fold(batch, |count, &length| count.saturating_mul(length)) > MAX_ELEMENTS
        {
            return Err(bad_size(format!("{batch} arrays of {lengths:?} are too large")));
        }
        let lengths: Vec<_> = lengths.iter().map(|&length| length as usize).collect();
        let is_complex = types[0] == types[1];
        let transform = |kind| Transform::new(kind, Precision::of(types[0]), &lengths);
        Ok(Self {
            forward: transform(if is_complex { Kind::Forward } else { Kind::RealForward }),
            inverse: transform(if is_complex { Kind::Inverse } else { Kind::RealInverse }),
            types,
            lengths,
            batch: batch as usize,
            embeddings: None,
        })
    }

    fn basic(kind: u32, lengths: &[i32], batch: i32) -> Result<Self> {
        let lengths: Vec<_> = lengths.iter().map(|&length| length.into()).collect();
        Self::new(types_of(kind)?, &lengths, batch.into())
    }

    fn many<T: bytemuck::Pod + Into<i64>>(
        types: [Element; 2],
        rank: i32,
        lengths: In<T>,
        sides: [Embedded<T>; 2],
        batch: T,
    ) -> Result<Self> {
        if !(1..=3).contains(&rank) {
            return Err(bad_size(format!("the rank is {rank}, but must be 1, 2 or 3")));
        }
        let read = |array: In<T>| -> Result<Vec<i64>> {
            Ok(array.to_vec(rank as usize)?.into_iter().map(Into::into).collect())
        };
        let mut plan = Self::new(types, &read(lengths)?, batch.into())?;
        // Without the stored lengths, the strides and distances are ignored too.
        if sides.iter().any(|(lengths, ..)| lengths.is_null()) {
            return Ok(plan);
        }
        let embedding = |side: usize| {
            let (lengths, stride, distance) = sides[side];
            let embedding = Embedding {
                lengths: read(lengths)?,
                stride: stride.into(),
                distance: distance.into(),
            };
            let mut inner_axes = embedding.lengths.iter().zip(plan.extents(side)).skip(1);
            let fits = inner_axes.all(|(&stored, used)| stored >= used as i64);
            if !fits || embedding.stride < 1 || embedding.distance < 0 {
                let cause = "a stride, a distance or a stored length is too small for the data";
                return Err(bad_size(cause.to_owned()));
            }
            Ok(embedding)
        };
        plan.embeddings = Some([embedding(0)?, embedding(1)?]);
        Ok(plan)
    }

    /// The lengths of the input's axes (side 0), or of the output's.
    fn extents(&self, side: usize) -> Vec<usize> {
        let mut extents = self.lengths.clone();
        if !self.types[1 - side].is_complex {
            let innermost = extents.len() - 1;
            extents[innermost] = extents[innermost] / 2 + 1;
        }
        extents
    }

    /// The default layout. In place, the rows of real data are as long as those of its spectrum.
    fn packed(&self, side: usize, is_in_place: bool) -> Embedding {
        let mut lengths: Vec<_> =
            self.extents(side).into_iter().map(|length| length as i64).collect();
        if is_in_place && !self.types[side].is_complex {
            let innermost = lengths.len() - 1;
            lengths[innermost] = 2 * (lengths[innermost] / 2 + 1);
        }
        Embedding { distance: lengths.iter().product(), lengths, stride: 1 }
    }

    /// One side's data, as a batch of matrices whose columns lie along the innermost axis.
    fn operand(&self, side: usize, addresses: [u64; 2]) -> Result<Operand> {
        let name = ["idata", "odata"][side];
        let element = self.types[side];
        let alignment = Element::complex(element.format).bytes() as u64;
        require!(
            addresses[side].is_multiple_of(alignment),
            "{name} is not aligned to {alignment} bytes"
        );
        let packed = self.packed(side, addresses[0] == addresses[1]);
        let embedding = self.embeddings.as_ref().map_or(&packed, |embeddings| &embeddings[side]);

        // The count and the step of three axes, innermost first.
        let mut axes = [(1, 0); 3];
        let mut step = embedding.stride;
        let given = self.extents(side).into_iter().zip(&embedding.lengths).rev();
        for (axis, (count, &stored)) in axes.iter_mut().zip(given) {
            *axis = (count, step);
            step = step.saturating_mul(stored);
        }
        let outer = [axes[2], (self.batch, embedding.distance)];
        let layout = Layout::strided(element, [axes[0].0, axes[1].0], [axes[0].1, axes[1].1]);
        Ok(Operand::new(name, Place::Strided { address: addresses[side], axes: outer }, layout))
    }

    fn install(self, handle: i32, work_size: Out<usize>) -> Status {
        let is_new = with_slot(handle, |slot| {
            let is_new = slot.plan.is_none();
            slot.plan.get_or_insert_with(|| Arc::new(self));
            is_new
        })?;
        if !is_new {
            return Err(bad_plan("the handle has a plan already"));
        }
        work_size.set_if_present(0);
        Ok(())
    }

    fn create(self, handle: Out<i32>) -> Status {
        cufftCreate(handle)?;
        self.install(handle.get()?, Out::NULL)
    }

    fn estimate(self, work_size: Out<usize>) -> Status {
        Ok(work_size.set(0)?)
    }

    fn measure(self, handle: i32, work_size: Out<usize>) -> Status {
        with_slot(handle, |_| self.estimate(work_size))?
    }
}

/// Runs a plan, which must be of the `cufftType` that the function is for, if it is for one.
fn execute(
    function: &'static str,
    handle: i32,
    kind: Option<u32>,
    addresses: [u64; 2],
    direction: i32,
) -> Status {
    let Slot { stream, plan } = with_slot(handle, |slot| slot.clone())?;
    let plan = plan.ok_or_else(|| bad_plan("no plan has been made for the handle"))?;
    if let Some(kind) = kind {
        require!(types_of(kind)? == plan.types, "the plan is for another type of transform");
    }
    let is_forward = match plan.types.map(|element| element.is_complex) {
        [true, true] => {
            require!(direction.unsigned_abs() == CUFFT_INVERSE, "the direction is {direction}");
            direction == CUFFT_FORWARD
        }
        [is_input_complex, _] => !is_input_complex,
    };
    let mut task = Task::new(function, stream)?;
    let input = plan.operand(0, addresses)?;
    let columns = input.layout.columns;
    let input = task.read(input);
    let output = task.add(plan.operand(1, addresses)?, Access::Write);
    task.submit(move |job| {
        let line = |id, index: usize| job[id].at(index / columns).column(index % columns);
        let transform = if is_forward { &plan.forward } else { &plan.inverse };
        transform.run(job.processor, plan.batch, &|index| line(input, index), &|index| {
            line(output, index)
        });
    })
}

/// The types of an `Xt` plan.
fn extended_types(input: u32, output: u32, execution: u32) -> Result<[Element; 2]> {
    let [input, output, execution] = [data_type(input)?, data_type(output)?, data_type(execution)?];
    let agree = input.format == execution.format && output.format == execution.format;
    if !(is_float(execution) && agree && (input.is_complex || output.is_complex)) {
        return Err(Error::invalid("the types make no transform").with_status(CUFFT_INVALID_TYPE));
    }
    Ok([input, output])
}

export!(
    fn cufftCreate(handle: Out<i32>) -> Status {
        static NEXT: AtomicI32 = AtomicI32::new(1);
        cuda::libraries::start()?;
        let fresh = NEXT.fetch_add(1, Ordering::Relaxed);
        handle.set(fresh)?;
        lock(&PLANS).insert(fresh, Slot::default());
        Ok(())
    }

    fn cufftDestroy(handle: i32) -> Status {
        lock(&PLANS).remove(&handle).map(drop).ok_or_else(|| bad_plan("there is no such plan"))
    }

    fn cufftSetStream(handle: i32, stream: Handle) -> Status {
        with_slot(handle, |slot| slot.stream = stream)
    }

    fn cufftGetSize(handle: i32, work_size: Out<usize>) -> Status {
        Ok(with_slot(handle, |_| work_size.set(0))??)
    }

    #[also(cufftSetAutoAllocation, cufftXtSetWorkAreaPolicy)]
    fn cufftSetWorkArea(handle: i32) -> Status {
        with_slot(handle, |_| ())
    }

    fn cufftGetVersion(version: Out<i32>) -> Status {
        Ok(version.set(VERSION[0] * 1000 + VERSION[1] * 100 + VERSION[2])?)
    }

    fn cufftGetProperty(kind: u32, value: Out<i32>) -> Status {
        version_part(VERSION, kind, value)
    }

    fn cufftPlan1d(handle: Out<i32>, nx: i32, kind: u32, batch: i32) -> Status {
        Plan::basic(kind, &[nx], batch)?.create(handle)
    }

    fn cufftMakePlan1d(
        handle: i32,
        nx: i32,
        kind: u32,
        batch: i32,
        work_size: Out<usize>,
    ) -> Status {
        Plan::basic(kind, &[nx], batch)?.install(handle, work_size)
    }

    fn cufftEstimate1d(nx: i32, kind: u32, batch: i32, work_size: Out<usize>) -> Status {
        Plan::basic(kind, &[nx], batch)?.estimate(work_size)
    }

    fn cufftGetSize1d(
        handle: i32,
        nx: i32,
        kind: u32,
        batch: i32,
        work_size: Out<usize>,
    ) -> Status {
        Plan::basic(kind, &[nx], batch)?.measure(handle, work_size)
    }

    fn cufftPlan2d(handle: Out<i32>, nx: i32, ny: i32, kind: u32) -> Status {
        Plan::basic(kind, &[nx, ny], 1)?.create(handle)
    }

    fn cufftMakePlan2d(handle: i32, nx: i32, ny: i32, kind: u32, work_size: Out<usize>) -> Status {
        Plan::basic(kind, &[nx, ny], 1)?.install(handle, work_size)
    }

    fn cufftEstimate2d(nx: i32, ny: i32, kind: u32, work_size: Out<usize>) -> Status {
        Plan::basic(kind, &[nx, ny], 1)?.estimate(work_size)
    }

    fn cufftGetSize2d(handle: i32, nx: i32, ny: i32, kind: u32, work_size: Out<usize>) -> Status {
        Plan::basic(kind, &[nx, ny], 1)?.measure(handle, work_size)
    }

    fn cufftPlan3d(handle: Out<i32>, nx: i32, ny: i32, nz: i32, kind: u32) -> Status {
        Plan::basic(kind, &[nx, ny, nz], 1)?.create(handle)
    }

    fn cufftMakePlan3d(
        handle: i32,
        nx: i32,
        ny: i32,
        nz: i32,
        kind: u32,
        work_size: Out<usize>,
    ) -> Status {
        Plan::basic(kind, &[nx, ny, nz], 1)?.install(handle, work_size)
    }

    fn cufftEstimate3d(nx: i32, ny: i32, nz: i32, kind: u32, work_size: Out<usize>) -> Status {
        Plan::basic(kind, &[nx, ny, nz], 1)?.estimate(work_size)
    }

    fn cufftGetSize3d(
        handle: i32,
        nx: i32,
        ny: i32,
        nz: i32,
        kind: u32,
        work_size: Out<usize>,
    ) -> Status {
        Plan::basic(kind, &[nx, ny, nz], 1)?.measure(handle, work_size)
    }

    fn cufftPlanMany(
        handle: Out<i32>,
        rank: i32,
        n: In<i32>,
        inembed: In<i32>,
        istride: i32,
        idist: i32,
        onembed: In<i32>,
        ostride: i32,
        odist: i32,
        kind: u32,
        batch: i32,
    ) -> Status {
        let sides = [(inembed, istride, idist), (onembed, ostride, odist)];
        Plan::many(types_of(kind)?, rank, n, sides, batch)?.create(handle)
    }

    fn cufftMakePlanMany(
        handle: i32,
        rank: i32,
        n: In<i32>,
        inembed: In<i32>,
        istride: i32,
        idist: i32,
        onembed: In<i32>,
        ostride: i32,
        odist: i32,
        kind: u32,
        batch: i32,
        work_size: Out<usize>,
    ) -> Status {
        let sides = [(inembed, istride, idist), (onembed, ostride, odist)];
        Plan::many(types_of(kind)?, rank, n, sides, batch)?.install(handle, work_size)
    }

    fn cufftEstimateMany(
        rank: i32,
        n: In<i32>,
        inembed: In<i32>,
        istride: i32,
        idist: i32,
        onembed: In<i32>,
        ostride: i32,
        odist: i32,
        kind: u32,
        batch: i32,
        work_size: Out<usize>,
    ) -> Status {
        let sides = [(inembed, istride, idist), (onembed, ostride, odist)];
        Plan::many(types_of(kind)?, rank, n, sides, batch)?.estimate(work_size)
    }

    fn cufftGetSizeMany(
        handle: i32,
        rank: i32,
        n: In<i32>,
        inembed: In<i32>,
        istride: i32,
        idist: i32,
        onembed: In<i32>,
        ostride: i32,
        odist: i32,
        kind: u32,
        batch: i32,
        work_size: Out<usize>,
    ) -> Status {
        let sides = [(inembed, istride, idist), (onembed, ostride, odist)];
        Plan::many(types_of(kind)?, rank, n, sides, batch)?.measure(handle, work_size)
    }

    fn cufftMakePlanMany64(
        handle: i32,
        rank: i32,
        n: In<i64>,
        inembed: In<i64>,
        istride: i64,
        idist: i64,
        onembed: In<i64>,
        ostride: i64,
        odist: i64,
        kind: u32,
        batch: i64,
        work_size: Out<usize>,
    ) -> Status {
        let sides = [(inembed, istride, idist), (onembed, ostride, odist)];
        Plan::many(types_of(kind)?, rank, n, sides, batch)?.install(handle, work_size)
    }

    fn cufftGetSizeMany64(
        handle: i32,
        rank: i32,
        n: In<i64>,
        inembed: In<i64>,
        istride: i64,
        idist: i64,
        onembed: In<i64>,
        ostride: i64,
        odist: i64,
        kind: u32,
        batch: i64,
        work_size: Out<usize>,
    ) -> Status {
        let sides = [(inembed, istride, idist), (onembed, ostride, odist)];
        Plan::many(types_of(kind)?, rank, n, sides, batch)?.measure(handle, work_size)
    }

    fn cufftXtMakePlanMany(
        handle: i32,
        rank: i32,
        n: In<i64>,
        inembed: In<i64>,
        istride: i64,
        idist: i64,
        input_type: u32,
        onembed: In<i64>,
        ostride: i64,
        odist: i64,
        output_type: u32,
        batch: i64,
        work_size: Out<usize>,
        execution_type: u32,
    ) -> Status {
        let types = extended_types(input_type, output_type, execution_type)?;
        let sides = [(inembed, istride, idist), (onembed, ostride, odist)];
        Plan::many(types, rank, n, sides, batch)?.install(handle, work_size)
    }

    fn cufftXtGetSizeMany(
        handle: i32,
        rank: i32,
        n: In<i64>,
        inembed: In<i64>,
        istride: i64,
        idist: i64,
        input_type: u32,
        onembed: In<i64>,
        ostride: i64,
        odist: i64,
        output_type: u32,
        batch: i64,
        work_size: Out<usize>,
        execution_type: u32,
    ) -> Status {
        let types = extended_types(input_type, output_type, execution_type)?;
        let sides = [(inembed, istride, idist), (onembed, ostride, odist)];
        Plan::many(types, rank, n, sides, batch)?.measure(handle, work_size)
    }

    fn cufftExecC2C(handle: i32, input: u64, output: u64, direction: i32) -> Status {
        execute("cufftExecC2C", handle, Some(CUFFT_C2C), [input, output], direction)
    }

    fn cufftExecZ2Z(handle: i32, input: u64, output: u64, direction: i32) -> Status {
        execute("cufftExecZ2Z", handle, Some(CUFFT_Z2Z), [input, output], direction)
    }

    fn cufftExecR2C(handle: i32, input: u64, output: u64) -> Status {
        execute("cufftExecR2C", handle, Some(CUFFT_R2C), [input, output], 0)
    }

    fn cufftExecC2R(handle: i32, input: u64, output: u64) -> Status {
        execute("cufftExecC2R", handle, Some(CUFFT_C2R), [input, output], 0)
    }

    fn cufftExecD2Z(handle: i32, input: u64, output: u64) -> Status {
        execute("cufftExecD2Z", handle, Some(CUFFT_D2Z), [input, output], 0)
    }

    fn cufftExecZ2D(handle: i32, input: u64, output: u64) -> Status {
        execute("cufftExecZ2D", handle, Some(CUFFT_Z2D), [input, output], 0)
    }

    fn cufftXtExec(handle: i32, input: u64, output: u64, direction: i32) -> Status {
        execute("cufftXtExec", handle, None, [input, output], direction)
    }
);
