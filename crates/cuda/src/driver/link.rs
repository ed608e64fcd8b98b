//! The linker. What it returns in place of a cubin is the text of its inputs, which loading links
//! again.

use std::collections::HashSet;

use softwarp_lower::Module;

use super::options::Log;
use crate::abi::prelude::*;
use crate::image;

static LINKERS: Table<Mutex<Linker>> = Table::new(INVALID_HANDLE);

struct Linker {
    log: Log,
    modules: Vec<Arc<Module>>,
    /// Archives, by name, which are opened only if the modules lack something.
    libraries: Vec<(String, Vec<u8>)>,
    /// Each result, which the caller may read until it destroys the linker.
    outputs: Vec<Vec<u8>>,
}

impl Linker {
    fn add(&mut self, kind: u32, name: &str, bytes: &[u8]) -> Status {
        let sources = match kind {
            CU_JIT_INPUT_CUBIN | CU_JIT_INPUT_PTX | CU_JIT_INPUT_FATBINARY => {
                image::in_bytes(name, bytes)?
            }
            CU_JIT_INPUT_OBJECT => image::embedded(name, bytes)?,
            CU_JIT_INPUT_LIBRARY => {
                self.libraries.push((name.to_owned(), bytes.to_vec()));
                return Ok(());
            }
            CU_JIT_INPUT_NVVM => {
                return Err(NOT_SUPPORTED
                    .advise("softwarp links PTX, not NVVM IR; turn link-time optimisation off"));
            }
            _ => return Err(INVALID_VALUE),
        };
        self.modules.extend(image::parse(sources)?.into_iter().map(Arc::new));
        Ok(())
    }

    /// The modules, and those members of the archives that define what the modules use.
    fn select(&self) -> Result<Vec<Arc<Module>>> {
        let mut chosen = self.modules.clone();
        if self.libraries.is_empty() || rt::Image::link(chosen.clone()).is_ok() {
            return Ok(chosen);
        }
        let mut members = Vec::new();
        for (name, bytes) in &self.libraries {
            members.extend(image::parse(image::embedded(name, bytes)?)?.into_iter().map(Arc::new));
        }
        // As a system linker does: a member that is taken may itself need another.
        loop {
            let defined: HashSet<_> = chosen.iter().flat_map(|module| module.exports()).collect();
            let lacking: HashSet<_> = chosen
                .iter()
                .flat_map(|module| module.imports())
                .filter(|name| !defined.contains(name))
                .collect();
            match members
                .iter()
                .position(|member| member.exports().any(|name| lacking.contains(name)))
            {
                Some(index) => chosen.push(members.remove(index)),
                None => return Ok(chosen),
            }
        }
    }

    fn complete(&mut self) -> Result<&[u8]> {
        let linked = rt::Image::link(self.select()?)?;
        self.outputs.push((image::bundle(linked.modules()) + "\0").into_bytes());
        Ok(&self.outputs[self.outputs.len() - 1])
    }
}

fn add(linker: Handle, log: Log, kind: u32, name: &str, bytes: &[u8]) -> Status {
    let linker = LINKERS.get(linker)?;
    let mut linker = lock(&linker);
    log.or(linker.log).report(linker.add(kind, name, bytes))
}

api!(
    const FAMILY: Family = Family::Driver;

    #[also(cuLinkCreate)]
    fn cuLinkCreate_v2(count: u32, keys: In<u32>, values: Out<u64>, linker: Out<Handle>) -> Status {
        super::context::current()?;
        let log = Log::from_options(count, keys, values)?;
        let made = Linker { log, modules: Vec::new(), libraries: Vec::new(), outputs: Vec::new() };
        linker.make(|| Ok(LINKERS.add(Mutex::new(made))))
    }

    #[also(cuLinkAddData)]
    fn cuLinkAddData_v2(
        linker: Handle,
        kind: u32,
        data: In<u8>,
        size: usize,
        name: Text,
        count: u32,
        keys: In<u32>,
        values: Out<u64>,
    ) -> Status {
        require(size != 0)?;
        let name = name
            .string()
            .ok()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| image::unnamed().into());
        add(linker, Log::from_options(count, keys, values)?, kind, &name, data.bytes(size)?)
    }

    #[also(cuLinkAddFile)]
    fn cuLinkAddFile_v2(
        linker: Handle,
        kind: u32,
        path: Text,
        count: u32,
        keys: In<u32>,
        values: Out<u64>,
    ) -> Status {
        let (name, bytes) = image::read(path)?;
        add(linker, Log::from_options(count, keys, values)?, kind, &name, &bytes)
    }

    fn cuLinkComplete(linker: Handle, output: Out<*const u8>, size: Out<usize>) -> Status {
        let linker = LINKERS.get(linker)?;
        let mut linker = lock(&linker);
        let log = linker.log;
        let bytes = log.report(linker.complete())?;
        size.set_if_present(bytes.len());
        output.set(bytes.as_ptr())
    }

    fn cuLinkDestroy(linker: Handle) -> Status {
        LINKERS.remove(linker).map(drop)
    }
);
