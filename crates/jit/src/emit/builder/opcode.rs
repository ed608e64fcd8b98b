//! LLVM's opcodes, predicates and intrinsics, with their spellings.

/// Defines an enum whose variants print as LLVM spells them.
macro_rules! spelled {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(dead_code, reason = "each enum lists a whole family of LLVM's")]
        pub enum $name {
            $($variant,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(match self {
                    $($name::$variant => $text,)*
                })
            }
        }
    };
}

spelled! {
    /// The binary operators on integers.
    IntOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        UDiv = "udiv",
        SDiv = "sdiv",
        URem = "urem",
        SRem = "srem",
        And = "and",
        Or = "or",
        Xor = "xor",
        Shl = "shl",
        LShr = "lshr",
        AShr = "ashr",
    }
}

spelled! {
    /// The binary operators on floats.
    FloatOp {
        Add = "fadd",
        Sub = "fsub",
        Mul = "fmul",
        Div = "fdiv",
    }
}

spelled! {
    /// The conditions of `icmp`.
    Predicate {
        Eq = "eq",
        Ne = "ne",
        Ult = "ult",
        Ule = "ule",
        Ugt = "ugt",
        Uge = "uge",
        Slt = "slt",
        Sle = "sle",
        Sgt = "sgt",
        Sge = "sge",
    }
}

spelled! {
    /// The conditions of `fcmp`. All but `Uno` are false when either side is NaN.
    FloatPredicate {
        Oeq = "oeq",
        One = "one",
        Olt = "olt",
        Ole = "ole",
        Ogt = "ogt",
        Oge = "oge",
        Ord = "ord",
        Uno = "uno",
    }
}

spelled! {
    /// The conversions.
    Cast {
        Trunc = "trunc",
        ZExt = "zext",
        SExt = "sext",
        FpTrunc = "fptrunc",
        FpExt = "fpext",
        FpToSi = "fptosi",
        FpToUi = "fptoui",
        SiToFp = "sitofp",
        UiToFp = "uitofp",
        PtrToInt = "ptrtoint",
        IntToPtr = "inttoptr",
    }
}

spelled! {
    /// The orderings of `fence`.
    Ordering {
        Acquire = "acquire",
        Release = "release",
        AcqRel = "acq_rel",
        SeqCst = "seq_cst",
    }
}

spelled! {
    /// The intrinsics whose result has the type of their first operand.
    Intrinsic {
        Ctpop = "ctpop",
        Ctlz = "ctlz",
        Cttz = "cttz",
        BitReverse = "bitreverse",
        FunnelShiftLeft = "fshl",
        FunnelShiftRight = "fshr",
        SMin = "smin",
        SMax = "smax",
        UMin = "umin",
        UMax = "umax",
        USubSat = "usub.sat",
        Fabs = "fabs",
        Sqrt = "sqrt",
        Fma = "fma",
        NearbyInt = "nearbyint",
        Trunc = "trunc",
        Floor = "floor",
        Ceil = "ceil",
        ArithmeticFence = "arithmetic.fence",
    }
}

spelled! {
    /// The operations of `llvm.vector.reduce`.
    Reduction {
        Add = "add",
        And = "and",
        Or = "or",
        Xor = "xor",
        SMin = "smin",
        SMax = "smax",
        UMin = "umin",
        UMax = "umax",
    }
}
