//! The macros that the generated layouts call.

/// Marks a record as plain data, whose default is all zeros.
macro_rules! plain_data {
    ($name:ident, $size:literal) => {
        const _: () = assert!(size_of::<$name>() == $size);

        // SAFETY: it is made of numbers, for which all bits are valid.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: likewise; and it has no padding, as its fields' sizes add up to its own.
        unsafe impl bytemuck::Pod for $name {}

        impl Default for $name {
            fn default() -> Self {
                bytemuck::Zeroable::zeroed()
            }
        }
    };
}

/// A C structure, with each field after the offset that it must have.
macro_rules! structure {
    (
        $name:ident, size $size:literal, align $align:literal;
        $($offset:literal => $field:ident: $type:ty,)+
    ) => {
        #[repr(C, align($align))]
        #[derive(Clone, Copy, Debug)]
        pub struct $name {
            $(pub $field: $type,)+
        }

        const _: () = {
            $(assert!(core::mem::offset_of!($name, $field) == $offset);)+
            assert!(0 $(+ size_of::<$type>())+ == $size);
        };

        plain_data!($name, $size);
    };
}

/// A C union, as bytes. Each member has a function to read it, and one to make a union of it.
macro_rules! union {
    (
        $name:ident, size $size:literal, align $align:literal;
        $($member:ident / $from_member:ident: $type:ty,)+
    ) => {
        #[repr(C, align($align))]
        #[derive(Clone, Copy, Debug)]
        pub struct $name([u8; $size]);

        impl $name {
            $(
                #[inline]
                pub fn $member(&self) -> $type {
                    bytemuck::pod_read_unaligned(&self.0[..size_of::<$type>()])
                }

                #[inline]
                pub fn $from_member(member: $type) -> Self {
                    let mut bytes = [0; $size];
                    bytes[..size_of::<$type>()].copy_from_slice(bytemuck::bytes_of(&member));
                    Self(bytes)
                }
            )+
        }

        plain_data!($name, $size);
    };
}
