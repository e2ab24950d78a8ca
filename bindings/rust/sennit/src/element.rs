//! What collectives work on.

use std::ops::Range;

use sennit_sys as sys;

use crate::buffer::{Buffer, BufferMut, Readable, Span, Writable};

/// A number that collectives can move and reduce. The trait is sealed.
pub trait Element: Typed + Copy + Default + Send + Sync + 'static {}

/// # Safety
/// The type has the size of the library's, no padding, and no invalid values.
pub unsafe trait Typed {
    const TYPE: sys::sennit_type;
}

/// The bits of an IEEE half-precision number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a bfloat16, which are the upper half of an `f32`'s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Bf16(pub u16);

macro_rules! elements {
    ($($type:ty: $code:ident),*) => {$(
        impl Element for $type {}

        // SAFETY: each is a plain number of the width that its code names.
        unsafe impl Typed for $type {
            const TYPE: sys::sennit_type = sys::$code;
        }
    )*};
}

elements!(i8: SENNIT_TYPE_INT8, i16: SENNIT_TYPE_INT16, i32: SENNIT_TYPE_INT32);
elements!(u8: SENNIT_TYPE_UINT8, u16: SENNIT_TYPE_UINT16, u32: SENNIT_TYPE_UINT32);
elements!(i64: SENNIT_TYPE_INT64, u64: SENNIT_TYPE_UINT64, f64: SENNIT_TYPE_FLOAT64);
elements!(F16: SENNIT_TYPE_FLOAT16, Bf16: SENNIT_TYPE_BFLOAT16, f32: SENNIT_TYPE_FLOAT32);

/// How the members' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum Reduction {
    /// Integers wrap around.
    Sum = sys::SENNIT_OPERATOR_SUM,
    /// Integers wrap around.
    Product = sys::SENNIT_OPERATOR_PRODUCT,
    /// A NaN wins.
    Min = sys::SENNIT_OPERATOR_MIN,
    /// A NaN wins.
    Max = sys::SENNIT_OPERATOR_MAX,
    /// The mean. Integers are summed in 64 bits, and the division rounds towards zero.
    Average = sys::SENNIT_OPERATOR_AVERAGE,
    /// Bitwise, for integers.
    And = sys::SENNIT_OPERATOR_AND,
    /// Bitwise, for integers.
    Or = sys::SENNIT_OPERATOR_OR,
    /// Bitwise, for integers.
    Xor = sys::SENNIT_OPERATOR_XOR,
}

/// The memory of a collective, as its [`Error`](crate::Error) hands it back.
#[derive(Clone, Debug)]
pub struct Elements<T> {
    pub(crate) all: Vec<T>,
    /// The part that is the collective's result.
    pub(crate) result: Range<usize>,
}

impl<T: Element> Elements<T> {
    /// Input and output alike. After a [`Mismatch`](crate::ErrorKind::Mismatch) or a refusal, a
    /// vector that was passed in is unchanged at its start.
    pub fn into_vec(self) -> Vec<T> {
        self.all
    }

    pub(crate) fn into_result(mut self) -> Vec<T> {
        self.all.truncate(self.result.end);
        self.all.drain(..self.result.start);
        self.all
    }
}

impl<T: Element> Buffer for Elements<T> {}
impl<T: Element> BufferMut for Elements<T> {}

// SAFETY: the vector points to its elements, which have no padding.
unsafe impl<T: Element> Readable for Elements<T> {
    fn span(&self) -> Span {
        Span::one(self.all.as_ptr().cast(), size_of_val(&*self.all))
    }
}

// SAFETY: the vector is their only owner, and any bytes make valid elements.
unsafe impl<T: Element> Writable for Elements<T> {
    fn span_mut(&mut self) -> Span {
        let size = size_of_val(&*self.all);
        Span::one(self.all.as_mut_ptr().cast(), size)
    }
}
