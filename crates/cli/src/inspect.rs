//! `softwarp inspect`: checks a module, and lists what a launch needs to know.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use softwarp_lower::{self as lower, Image, VariableKind};

use crate::error::{Result, refuse};
use crate::source;

#[derive(Args, Debug)]
pub(crate) struct InspectArgs {
    /// PTX: plain, in a C string, in a web page's text or in a fatbin
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,

    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing {
    version: u32,
    file: String,
    ptx_version: String,
    target: String,
    address_size: u32,
    kernels: Vec<Kernel>,
    variables: Vec<Variable>,
}

#[derive(Serialize)]
struct Kernel {
    name: String,
    demangled: Option<String>,
    line: u32,
    parameters: Vec<Parameter>,
    max_threads: Option<[u32; 3]>,
    required_threads: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    required_cluster: Option<[u32; 3]>,
    /// Missing for a kernel that cannot run.
    memory: Option<Memory>,
    /// Why it cannot run.
    unsupported: Option<String>,
}

#[derive(Serialize)]
struct Parameter {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
    offset: u32,
    size: u32,
}

#[derive(Serialize)]
struct Memory {
    shared_bytes: u32,
    dynamic_shared: bool,
    local_bytes: u32,
    const_bytes: u64,
    registers: u32,
}

#[derive(Serialize)]
struct Variable {
    name: String,
    kind: &'static str,
    /// Missing for a texture, sampler or surface reference, as is the size.
    #[serde(rename = "type")]
    type_name: Option<String>,
    size: Option<u64>,
}

impl InspectArgs {
    pub(crate) fn run(&self) -> Result<()> {
        let image = Image::load(source::read(&self.file)?)?;
        let module = &image.modules()[0];
        let (major, minor) = module.version();
        let listing = Listing {
            version: 1,
            file: self.file.display().to_string(),
            ptx_version: format!("{major}.{minor}"),
            target: module.target().join(", "),
            address_size: module.address_bits(),
            kernels: (0..image.kernels().len())
                .map(|index| Kernel::describe(&image, index))
                .collect(),
            variables: image.variables().iter().map(Variable::describe).collect(),
        };
        if self.json {
            crate::print_json(&listing)?
        } else {
            listing.print()?
        }

        let reasons: Vec<_> =
            listing.kernels.iter().filter_map(|kernel| kernel.unsupported.as_deref()).collect();
        match reasons.first() {
            None => Ok(()),
            Some(first) => {
                refuse!(
                    "{} of {} kernels cannot run; the first:\n{first}",
                    reasons.len(),
                    listing.kernels.len()
                )
            }
        }
    }
}

/// `f32`, or `f32[16]` where `size` holds several.
fn type_name(element: lower::Type, size: u64) -> String {
    match size / u64::from(element.bytes().max(1)) {
        1 => element.name().to_owned(),
        count => format!("{}[{count}]", element.name()),
    }
}

impl Kernel {
    fn describe(image: &Image, index: usize) -> Self {
        let kernel = &image.kernels()[index];
        let parameter = |parameter: &lower::Parameter| Parameter {
            name: parameter.name.clone(),
            type_name: type_name(parameter.ty, parameter.size.into()),
            offset: parameter.offset,
            size: parameter.size,
        };
        let needs = image.needs(index);
        let memory = |needs: &lower::Needs| Memory {
            shared_bytes: needs.shared_bytes,
            dynamic_shared: needs.dynamic_shared,
            local_bytes: needs.local_bytes,
            const_bytes: needs.const_bytes,
            registers: needs.registers,
        };
        Self {
            name: kernel.name.clone(),
            demangled: source::demangle(&kernel.name),
            line: kernel.line,
            parameters: kernel.parameters.iter().map(parameter).collect(),
            max_threads: kernel.max_threads,
            required_threads: kernel.required_threads,
            required_cluster: kernel.required_cluster,
            memory: needs.as_ref().ok().map(memory),
            unsupported: needs.err().map(|error| error.to_string()),
        }
    }

    fn print(&self, out: &mut impl Write) -> std::io::Result<()> {
        writeln!(out, "\nkernel {} (line {})", self.name, self.line)?;
        if let Some(demangled) = &self.demangled {
            writeln!(out, "  {demangled}")?;
        }
        for (number, Parameter { name, type_name, .. }) in (1..).zip(&self.parameters) {
            writeln!(out, "  {number:>2}. {type_name:<7} {name}")?;
        }
        if let Some([x, y, z]) = self.required_threads {
            writeln!(out, "  block: exactly {x}x{y}x{z}")?;
        }
        if let Some([x, y, z]) = self.required_cluster {
            writeln!(out, "  cluster: exactly {x}x{y}x{z}")?;
        }
        if let Some(sizes) = self.max_threads {
            writeln!(
                out,
                "  block: at most {} threads",
                sizes.map(u128::from).iter().product::<u128>()
            )?;
        }
        if let Some(Memory { shared_bytes, dynamic_shared, local_bytes, const_bytes, registers }) =
            self.memory
        {
            let dynamic = if dynamic_shared { " + dynamic" } else { "" };
            write!(
                out,
                "  bytes: {shared_bytes}{dynamic} shared, {local_bytes} local, {const_bytes} \
                 constant"
            )?;
            writeln!(out, "; {registers} PTX registers")?;
        }
        match self.unsupported.as_deref().and_then(|reason| reason.lines().next()) {
            Some(reason) => writeln!(out, "  cannot run: {reason}"),
            None => Ok(()),
        }
    }
}

impl Variable {
    fn describe(variable: &lower::Variable) -> Self {
        let (kind, has_bytes) = match variable.kind {
            VariableKind::Global => ("global", true),
            VariableKind::Const => ("const", true),
            VariableKind::Texture => ("texture", false),
            VariableKind::Sampler => ("sampler", false),
            VariableKind::Surface => ("surface", false),
        };
        let size = has_bytes.then_some(variable.size);
        Self {
            name: variable.name.clone(),
            kind,
            type_name: size.map(|size| type_name(variable.ty, size)),
            size,
        }
    }
}

impl Listing {
    fn print(&self) -> std::io::Result<()> {
        let Self { file, ptx_version, target, address_size, kernels, variables, .. } = self;
        let mut out = BufWriter::new(std::io::stdout().lock());
        let plural = if kernels.len() == 1 { "" } else { "s" };
        writeln!(
            out,
            "{file}: PTX {ptx_version}, {target}, {address_size}-bit, {} kernel{plural}",
            kernels.len()
        )?;
        for kernel in kernels {
            kernel.print(&mut out)?;
        }
        if !variables.is_empty() {
            writeln!(out, "\nvariables")?;
        }
        for Variable { name, kind, type_name, .. } in variables {
            writeln!(
                out,
                "  {kind:<7} {:<10} {name}",
                type_name.as_deref().unwrap_or("reference")
            )?;
        }
        out.flush()
    }
}
