//! The oldest `.target` and `.version` in which each instruction exists, as NVIDIA's assembler has
//! them.
//!
//! softwarp could run any instruction for any target, but a file that a GPU would refuse must not
//! pass here.

use crate::instruction::{Form, Inst};
use crate::{Module, Result};

/// An architecture's number, and a version of PTX.
pub(crate) type Since = (u32, (u32, u32));

/// A pattern is opcodes (or `*`) and then the modifiers that must be there, each a list of
/// alternatives.
const INTRODUCED: &[(Since, &[&str])] = &[
    ((10, (7, 8)), &["ld|st|atom|red|cvta|isspacep shared::cta"]),
    ((10, (8, 3)), &["* param::entry|param::func"]),
    ((20, (4, 3)), &["add|sub|mad|addc|subc|madc cc u64|s64"]),
    ((30, (3, 0)), &["shfl"]),
    ((30, (6, 0)), &["barrier|brx|fns", "shfl|vote sync", "bar warp"]),
    ((30, (6, 2)), &["activemask"]),
    ((32, (3, 1)), &["shf", "ld nc", "atom|red and|or|xor|min|max b64|u64|s64"]),
    ((50, (4, 3)), &["lop3"]),
    ((52, (7, 3)), &["alloca|stacksave|stackrestore"]),
    ((53, (4, 2)), &["add|sub|mul|fma|set|setp f16|f16x2"]),
    ((53, (6, 0)), &["neg f16|f16x2"]),
    ((53, (6, 5)), &["abs f16|f16x2"]),
    ((60, (5, 0)), &["atom|red cta|gpu|sys|f64"]),
    ((60, (6, 2)), &["atom|red noftz"]),
    ((61, (5, 0)), &["dp2a|dp4a"]),
    ((70, (6, 0)), &["fence|match|wmma", "* weak|relaxed|acquire|release|acq_rel"]),
    ((70, (6, 2)), &["nanosleep"]),
    ((70, (6, 3)), &["atom|red b16|f16"]),
    ((70, (6, 4)), &["mma"]),
    (
        (70, (7, 4)),
        &["* L1::evict_first|L1::evict_last|L1::evict_normal|L1::evict_unchanged|L1::no_allocate"],
    ),
    ((70, (7, 6)), &["bmsk|szext"]),
    ((70, (7, 7)), &["cvta|isspacep param"]),
    ((70, (8, 2)), &["* mmio", "lop3 and|or"]),
    ((70, (8, 3)), &["* b128"]),
    ((72, (6, 3)), &["wmma s8|u8|s32"]),
    ((72, (6, 5)), &["cvt pack"]),
    ((75, (6, 5)), &["ldmatrix", "mma m16n8k8|m8n8k16|m8n8k32", "cvt s2|u2|s4|u4"]),
    ((75, (7, 0)), &["tanh", "ex2 f16|f16x2"]),
    ((75, (7, 4)), &["* L2::64B|L2::128B"]),
    ((75, (7, 8)), &["movmatrix"]),
    (
        (80, (7, 0)),
        &[
            "cp|mbarrier|redux",
            "wmma m16n16k8|m8n8k4",
            "* bf16|bf16x2|tf32|NaN|relu",
            "cvt f16x2 f32",
            "min|max f16|f16x2",
            "mma|wmma f64",
            "mma m16n8k16|m16n8k32|m16n8k64|m16n8k128|m16n8k256",
        ],
    ),
    ((80, (7, 4)), &["applypriority|createpolicy|discard", "* L2::256B|L2::cache_hint"]),
    ((86, (7, 2)), &["min|max xorsign"]),
    ((89, (7, 8)), &["* e4m3|e5m2|e4m3x2|e5m2x2"]),
    (
        (90, (7, 8)),
        &[
            "griddepcontrol|stmatrix",
            "mma f64 m16n8k4|m16n8k8|m16n8k16",
            "* cluster|shared::cluster",
            "add|sub|mul|set|setp|ex2|tanh|atom|red bf16|bf16x2",
            "cvt bf16 f16|f64|s8|s16|s32|s64|u8|u16|u32|u64",
            "cvt rn|rz tf32",
            "mbarrier try_wait",
            "mapa|getctarank",
        ],
    ),
    (
        (90, (8, 0)),
        &[
            "elect",
            "* s16x2|u16x2",
            "min|max relu",
            "fence async|mbarrier_init",
            "cp bulk",
            "wgmma|setmaxnreg",
            "prefetch tensormap",
            "mbarrier expect_tx|complete_tx",
        ],
    ),
    ((90, (8, 1)), &["atom|red v2|v4|v8", "st|red async", "fma oob"]),
    ((90, (8, 2)), &["wgmma sp"]),
    ((90, (8, 3)), &["atom b128", "tensormap", "fence tensormap::generic"]),
    ((90, (8, 4)), &["wgmma s8 u8"]),
    ((90, (8, 6)), &["fence sync_restrict::shared::cta|sync_restrict::shared::cluster"]),
    (
        (100, (8, 6)),
        &[
            "add|sub|mul|fma f32x2",
            "add|sub|fma f32 f16|bf16",
            "cvt e2m1x2|e2m3x2|e3m2x2|ue8m0x2",
            "redux f32",
            "st bulk",
            "clusterlaunchcontrol",
        ],
    ),
    ((100, (8, 7)), &["st|red async release"]),
    ((100, (8, 8)), &["ld|st v8 b32|u32|s32|f32", "ld|st v4 b64|u64|s64|f64"]),
];

fn matches(pattern: &str, form: &Form) -> bool {
    let mut parts = pattern.split(' ');
    let opcodes = parts.next().unwrap_or_default();
    (opcodes == "*" || opcodes.split('|').any(|opcode| opcode == &*form.opcode))
        && parts
            .all(|part| part.split('|').any(|wanted| form.modifiers().any(|word| word == wanted)))
}

/// What `form` needs of a module of `architecture` and `version`, if they are too old for it.
pub(crate) fn unmet(form: &Form, (architecture, version): Since) -> Option<Since> {
    let mut newer = INTRODUCED
        .iter()
        .rev()
        .filter(|((since, first), _)| *since > architecture || *first > version);
    newer
        .find(|(_, patterns)| patterns.iter().any(|pattern| matches(pattern, form)))
        .map(|&(since, _)| since)
}

pub(crate) fn check(module: &Module, inst: &Inst<'_>) -> Result<()> {
    match inst.form.unmet {
        None => Ok(()),
        Some((since, _)) if since > module.syntax.architecture() => {
            Err(inst.invalid(format!("needs `.target sm_{since}` or later")))
        }
        Some((_, version)) => require_version(module, inst, version),
    }
}

/// For a form that a pattern cannot tell from the others of its instruction.
pub(crate) fn require_version(module: &Module, inst: &Inst<'_>, version: (u32, u32)) -> Result<()> {
    if module.version() < version {
        let (major, minor) = version;
        return Err(inst.invalid(format!("needs `.version {major}.{minor}` or later")));
    }
    Ok(())
}

/// For an instruction that later architectures need not have, so that a portable target lacks it.
pub(crate) fn require_specific_target(module: &Module, inst: &Inst<'_>) -> Result<()> {
    let is_specific = |word: &String| {
        word.strip_suffix(['a', 'f'])
            .is_some_and(|rest| rest.ends_with(|c: char| c.is_ascii_digit()))
    };
    if module.target().iter().any(is_specific) {
        Ok(())
    } else {
        Err(inst.invalid("needs a target of one architecture or family, such as `.target sm_90a`"))
    }
}
