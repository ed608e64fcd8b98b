//! A job on a device: its modules loaded, its buffers filled, its steps run.

mod launch;
mod texture;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use softwarp::{Buffer, Device, Kernel, Module, Texture};
use softwarp_formats::{Array, DType, limits};

use crate::error::{At, Result, refuse};
use crate::job::{self, Action, Job, Output, Placed, Step, Storage};
use crate::source::Sources;
use crate::supervisor::Supervisor;

/// A buffer or a variable, and how its bytes are read.
struct Slot {
    memory: Buffer<u8>,
    dtype: DType,
    shape: Vec<usize>,
    is_variable: bool,
    is_picture: bool,
}

/// What is done with a step's output: it gets the values and the iteration's number.
pub(crate) type Emit<'a> = dyn FnMut(&Output, Array, u64) -> Result<()> + 'a;

pub(crate) struct Runner<'a> {
    job: &'a Job,
    device: Device,
    modules: HashMap<PathBuf, Module>,
    kernels: HashMap<(&'a Path, Option<&'a str>), Kernel>,
    slots: HashMap<&'a str, Slot>,
    textures: HashMap<&'a str, Texture>,
}

impl<'a> Runner<'a> {
    /// Sets up everything that `job` names, and checks each step, so that a slip in the last does
    /// not wait for the rest.
    pub(crate) fn new(job: &'a Job, device: Device, sources: &mut Sources) -> Result<Self> {
        let mut runner = Self {
            job,
            device,
            modules: HashMap::new(),
            kernels: HashMap::new(),
            slots: HashMap::new(),
            textures: HashMap::new(),
        };
        job::each_action(&job.steps, &mut |action| match action {
            Action::Launch(call) => runner.find_kernel(call, sources),
            _ => Ok(()),
        })?;
        for Placed { place, item } in &job.buffers {
            let slot = runner.slot(item, sources).at(place)?;
            runner.slots.insert(&item.name, slot);
        }
        for Placed { place, item } in &job.textures {
            if let Some((module, _)) = &item.reference {
                runner.module(module, sources).at(place)?;
            }
            runner.make_texture(item).at(place)?;
        }
        job::each_action(&job.steps, &mut |action| runner.check(action))?;
        Ok(runner)
    }

    fn module(&mut self, path: &Path, sources: &mut Sources) -> Result<&Module> {
        if !self.modules.contains_key(path) {
            let source = sources.get(path)?;
            self.modules
                .insert(path.to_owned(), self.device.load_named(&source.name, &source.text)?);
        }
        Ok(&self.modules[path])
    }

    fn slot(&mut self, storage: &Storage, sources: &mut Sources) -> Result<Slot> {
        let Storage { name, module, data } = storage;
        let variable = match module {
            Some(path) => Some(self.module(path, sources)?.variable::<u8>(name)?),
            None => None,
        };
        let contents = data.open(None, variable.as_ref().map(Buffer::len))?;
        let memory = match variable {
            Some(memory) if memory.len() < contents.byte_size => {
                refuse!(
                    "the variable `{name}` has {} bytes, too few for {}",
                    memory.len(),
                    contents.byte_size
                )
            }
            Some(memory) => memory,
            None => self.device.zeros(contents.byte_size)?,
        };
        memory.set_name(name);
        let is_variable = module.is_some();
        contents.each_piece(|offset, bytes| {
            // Fresh memory is zero already.
            if is_variable || bytes.iter().any(|&byte| byte != 0) {
                memory.write_at(offset, bytes)?;
            }
            Ok(())
        })?;
        Ok(Slot {
            memory,
            dtype: contents.dtype,
            shape: contents.shape,
            is_variable,
            is_picture: data.is_picture(),
        })
    }

    fn check(&self, action: &Action) -> Result<()> {
        match action {
            Action::Launch(call) => self.arguments(call, 0).map(drop),
            Action::Copy { from: first, to: second } | Action::Swap(first, second) => {
                let a = &self.slots[&**first];
                let b = &self.slots[&**second];
                if (a.dtype, a.memory.len()) != (b.dtype, b.memory.len()) {
                    refuse!(
                        "`{first}` is {}{:?}, but `{second}` is {}{:?}",
                        a.dtype,
                        a.shape,
                        b.dtype,
                        b.shape
                    );
                }
                if matches!(action, Action::Swap(..)) && (a.is_variable || b.is_variable) {
                    refuse!("a module's variable cannot be swapped; use `copy`");
                }
                Ok(())
            }
            Action::Steps(_) | Action::Output(_) => Ok(()),
        }
    }

    /// Runs the job's steps.
    pub(crate) fn run(&mut self, supervisor: &Supervisor, emit: &mut Emit<'_>) -> Result<()> {
        let steps = &self.job.steps;
        supervisor.during(job::launch_count(steps), || self.run_steps(steps, 0, supervisor, emit))
    }

    fn run_steps(
        &mut self,
        steps: &'a [Placed<Step>],
        outer: u64,
        supervisor: &Supervisor,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        for Placed { place, item: step } in steps {
            for count in 0..step.repeat.unwrap_or(1) {
                let iteration = if step.repeat.is_some() { count } else { outer };
                for action in &step.actions {
                    match action {
                        Action::Steps(inner) => {
                            self.run_steps(inner, iteration, supervisor, emit)?
                        }
                        Action::Launch(call) => {
                            self.launch(call, iteration).at(place)?;
                            supervisor.launched();
                        }
                        Action::Copy { from, to } => {
                            self.slots[&**to]
                                .memory
                                .copy_from(&self.slots[&**from].memory)
                                .at(place)?;
                        }
                        Action::Swap(first, second) => self.swap(first, second).at(place)?,
                        Action::Output(output) => {
                            self.array(&output.buffer)
                                .and_then(|array| emit(output, array, iteration))
                                .at(place)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Exchanges the memory behind two names. A texture that reads one in place follows the name.
    fn swap(&mut self, first: &str, second: &str) -> Result<()> {
        if first != second
            && let [Some(a), Some(b)] = self.slots.get_disjoint_mut([first, second])
        {
            std::mem::swap(&mut a.memory, &mut b.memory);
        }
        for Placed { item: texture, .. } in &self.job.textures {
            if texture.in_place == Some(true) && [first, second].contains(&&*texture.buffer) {
                self.make_texture(texture)?;
            }
        }
        Ok(())
    }

    /// The type and shape of the buffer `name`, which the job defines.
    pub(crate) fn layout(&self, name: &str) -> (DType, &[usize]) {
        (self.slots[name].dtype, &self.slots[name].shape)
    }

    /// The buffer `name` on one line: its type, its shape, and the values at both ends.
    pub(crate) fn preview(&self, name: &str) -> Result<String> {
        const EDGE: usize = 4;
        let Slot { memory, dtype, shape, .. } = &self.slots[name];
        let text = |range: std::ops::Range<usize>| -> Result<String> {
            let mut bytes = vec![0; range.len() * dtype.size()];
            memory.read_at(range.start * dtype.size(), &mut bytes)?;
            Ok(bytes
                .chunks(dtype.size())
                .map(|value| dtype.format(value))
                .collect::<Vec<_>>()
                .join(" "))
        };
        let len = shape.iter().product();
        let shown = if len <= 4 * EDGE {
            text(0..len)?
        } else {
            text(0..EDGE)? + " ... " + &text(len - EDGE..len)?
        };
        Ok(format!("{} = {shown}", crate::output::layout(*dtype, shape)))
    }

    /// Copies the buffer `name`, which the job defines, to the host.
    pub(crate) fn array(&self, name: &str) -> Result<Array> {
        let Slot { memory, dtype, shape, .. } = &self.slots[name];
        let mut bytes = limits::try_vec(0, Array::byte_size(*dtype, shape)?)?;
        memory.read_at(0, &mut bytes)?;
        Ok(Array::new(*dtype, shape.clone(), bytes)?)
    }
}
