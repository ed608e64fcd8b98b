//! What a host needs to know to launch a kernel: its parameters and tuning directives.

use softwarp_ptx::ast::{self, Element};
use softwarp_ptx::{Problem, Source, StateSpace, Type};

use crate::layout::{Layout, scalar};
use crate::{Result, limits};

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Its type, or that of its elements.
    pub ty: Type,
    /// Where it lies among the parameters.
    pub offset: u32,
    /// Its bytes: more than the type's for an array, which is how a struct is passed.
    pub size: u32,
    /// Its alignment.
    pub align: u32,
    /// Whether it is marked `.ptr`.
    pub pointer: bool,
}

/// An entry point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Its name.
    pub name: String,
    /// The name of its module's file.
    pub file: String,
    /// The line of its name there.
    pub line: u32,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The bytes up to the end of the last parameter.
    pub parameter_bytes: u32,
    /// `.maxntid`: the product bounds the threads in a CTA.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`: the one shape of CTA that it may be launched with.
    pub required_threads: Option<[u32; 3]>,
    /// `.reqnctapercluster`: the one shape of cluster that it may be launched with.
    pub required_cluster: Option<[u32; 3]>,
    /// `.explicitcluster`: whether a launch must have clusters.
    pub explicit_cluster: bool,
    /// `.maxclusterrank`: the most CTAs in a cluster.
    pub max_cluster_blocks: Option<u32>,
    /// `.blocksareclusters`: whether a launch's grid counts clusters, not CTAs.
    pub blocks_are_clusters: bool,
    /// `.maxnreg`
    pub max_registers: Option<u32>,
    /// Its module's `.version`.
    pub version: (u32, u32),
    /// The number in its module's `.target`.
    pub target: u32,
    /// Its module's `.address_size`, or 32 where none is given. Files before PTX 2.3 give none,
    /// whatever their pointers.
    pub address_bits: u32,
}

impl Kernel {
    pub(crate) fn describe(
        source: &Source,
        module: &ast::Module,
        function: &ast::Function,
    ) -> Result<Self> {
        let mut parameters = Vec::new();
        let mut end = 0u64;
        for variable in &function.signature.parameters {
            let Layout { size, align, .. } = Layout::of(variable)?;
            if variable.space != StateSpace::Param || size == 0 {
                return Err(Problem::invalid(
                    variable.span,
                    "a kernel's parameter must be a `.param` of known size",
                ));
            }
            let offset = end.next_multiple_of(align.into());
            end = offset + size;
            if end > limits::PARAMETER_BYTES {
                let message = format!(
                    "the parameters take more than the limit of {} bytes",
                    limits::PARAMETER_BYTES
                );
                return Err(Problem::limit(variable.span, message));
            }
            parameters.push(Parameter {
                name: module.names[variable.name].to_owned(),
                ty: scalar(variable),
                offset: offset as u32,
                size: size as u32,
                align,
                pointer: variable.pointer && matches!(variable.element, Element::Scalar(_)),
            });
        }
        let directive = |name| function.tuning.iter().rfind(|tuning| tuning.name == name);
        let shape = |name| {
            directive(name)
                .map(|tuning| [0, 1, 2].map(|axis| *tuning.values.get(axis).unwrap_or(&1)))
        };
        if let (Some(_), Some(required)) = (directive("maxntid"), directive("reqntid")) {
            return Err(Problem::invalid(
                required.span,
                "a kernel cannot have both `.maxntid` and `.reqntid`",
            ));
        }
        if let Some(zero) = function
            .tuning
            .iter()
            .find(|tuning| tuning.name.ends_with("ntid") && tuning.values.contains(&0))
        {
            return Err(Problem::invalid(
                zero.span,
                format!("`.{}` takes positive numbers", zero.name),
            ));
        }
        check_cluster_directives(module, &function.tuning)?;
        Ok(Self {
            name: module.names[function.name].to_owned(),
            file: source.name.clone(),
            line: function.line,
            parameters,
            parameter_bytes: end as u32,
            max_threads: shape("maxntid"),
            required_threads: shape("reqntid"),
            required_cluster: shape("reqnctapercluster"),
            explicit_cluster: directive("explicitcluster").is_some(),
            max_cluster_blocks: shape("maxclusterrank").map(|[count, ..]| count),
            blocks_are_clusters: directive("blocksareclusters").is_some(),
            max_registers: shape("maxnreg").map(|[count, ..]| count),
            version: module.version,
            target: module.architecture(),
            address_bits: module.address_bits,
        })
    }
}

fn check_cluster_directives(module: &ast::Module, directives: &[ast::Tuning]) -> Result<()> {
    let has = |name| directives.iter().any(|directive| directive.name == name);
    for directive in directives.iter().filter(|directive| directive.name.contains("cluster")) {
        let fault = match directive.name {
            _ if module.architecture() < 90 => "needs `.target sm_90` or later",
            _ if directive.values.contains(&0) => "takes positive numbers",
            "maxclusterrank" if has("reqnctapercluster") => "cannot go with `.reqnctapercluster`",
            "blocksareclusters" if module.version < (9, 0) => "needs `.version 9.0` or later",
            "blocksareclusters" if !(has("reqntid") && has("reqnctapercluster")) => {
                "needs `.reqntid` and `.reqnctapercluster`"
            }
            _ => continue,
        };
        return Err(Problem::invalid(directive.span, format!("`.{}` {fault}", directive.name)));
    }
    Ok(())
}
