//! [`Vectors`] in AVX2 and in AVX-512.
//!
//! Each `unsafe` block here is sound because a value of the type exists, so the processor has the
//! instructions, and because it loads and stores only slices that it has cut to a vector's size.

use std::arch::x86_64::*;
use std::mem::transmute;

use softwarp_ir::eval::CANONICAL_NAN;
use softwarp_ir::{HalfFormat, Major};

use super::vectors::{TILE, Vectors, source_in_groups, source_in_transpose};
use crate::span::{CHUNK, Chunk};
use crate::{Each, Level, Simd};

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    /// Runs `body` out of line, compiled for AVX2.
    #[inline(always)]
    pub fn run<R>(level: Level, body: impl FnOnce(Self) -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2")]
        fn compiled<R>(body: impl FnOnce(Avx2) -> R) -> R {
            body(Avx2(()))
        }
        assert!(level.has_avx2());
        // SAFETY: a `Level` is one that the processor has.
        unsafe { compiled(body) }
    }

    #[inline(always)]
    fn widen_eight(self, format: HalfFormat, halves: __m128i) -> __m256 {
        // SAFETY: see the module.
        unsafe {
            match format {
                HalfFormat::F16 => _mm256_cvtph_ps(halves),
                HalfFormat::Bf16 => {
                    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves)))
                }
            }
        }
    }

    /// Puts the even halves of each 128 bits before the odd ones.
    #[inline(always)]
    fn even_then_odd(self, halves: __m256i) -> __m256i {
        // SAFETY: see the module.
        unsafe {
            let order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
            _mm256_shuffle_epi8(halves, _mm256_broadcastsi128_si256(order))
        }
    }

    /// A tile's columns, two to a vector, each with its even rows before its odd ones.
    #[inline(always)]
    fn columns(self, tile: &Each<u32>) -> [__m256i; 4] {
        // SAFETY: see the module.
        unsafe {
            // The low 128 bits of each vector are an even row, and the high 128 an odd one.
            let [a, b, c, d] = transmute::<Each<u32>, [__m256i; 4]>(*tile);
            let ab_left = _mm256_unpacklo_epi16(a, b);
            let cd_left = _mm256_unpacklo_epi16(c, d);
            let ab_right = _mm256_unpackhi_epi16(a, b);
            let cd_right = _mm256_unpackhi_epi16(c, d);
            [
                _mm256_permute4x64_epi64::<SWAP_MIDDLE>(_mm256_unpacklo_epi32(ab_left, cd_left)),
                _mm256_permute4x64_epi64::<SWAP_MIDDLE>(_mm256_unpackhi_epi32(ab_left, cd_left)),
                _mm256_permute4x64_epi64::<SWAP_MIDDLE>(_mm256_unpacklo_epi32(ab_right, cd_right)),
                _mm256_permute4x64_epi64::<SWAP_MIDDLE>(_mm256_unpackhi_epi32(ab_right, cd_right)),
            ]
        }
    }

    /// Widens the low and the high 128 bits.
    #[inline(always)]
    fn widen_both(self, format: HalfFormat, halves: __m256i) -> [__m256; 2] {
        // SAFETY: see the module.
        let [low, high] = unsafe { transmute::<__m256i, [__m128i; 2]>(halves) };
        [self.widen_eight(format, low), self.widen_eight(format, high)]
    }
}

/// The permutation of four elements that exchanges the second and the third.
const SWAP_MIDDLE: i32 = 0b11_01_10_00;

impl Vectors for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;

    #[inline(always)]
    fn holds_two_panels(self) -> bool {
        false
    }

    #[inline(always)]
    fn zero(self) -> __m256 {
        // SAFETY: see the module.
        unsafe { _mm256_setzero_ps() }
    }

    #[inline(always)]
    fn load(self, values: &[f32]) -> __m256 {
        // SAFETY: see the module.
        unsafe { _mm256_loadu_ps(values[..8].as_ptr()) }
    }

    #[inline(always)]
    fn store(self, vector: __m256, values: &mut [f32]) {
        // SAFETY: see the module.
        unsafe { _mm256_storeu_ps(values[..8].as_mut_ptr(), vector) }
    }

    #[inline(always)]
    fn repeat(self, values: &[f32; 4]) -> __m256 {
        // SAFETY: see the module.
        unsafe { _mm256_broadcast_ps(&_mm_loadu_ps(values.as_ptr())) }
    }

    #[inline(always)]
    fn spread(self, vector: __m256) -> [__m256; 4] {
        // SAFETY: see the module.
        unsafe {
            [
                _mm256_permute_ps::<0x00>(vector),
                _mm256_permute_ps::<0x55>(vector),
                _mm256_permute_ps::<0xAA>(vector),
                _mm256_permute_ps::<0xFF>(vector),
            ]
        }
    }

    #[inline(always)]
    fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
        // SAFETY: see the module.
        unsafe { _mm256_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn accumulate(self, sums: __m256, words: &mut [u32]) {
        let place = words[..8].as_mut_ptr().cast();
        // SAFETY: see the module.
        unsafe {
            let totals = _mm256_add_ps(_mm256_loadu_ps(place), sums);
            let is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(totals, totals);
            let nan = _mm256_set1_ps(f32::from_bits(CANONICAL_NAN));
            _mm256_storeu_ps(place, _mm256_blendv_ps(totals, nan, is_nan));
        }
    }

    #[inline(always)]
    fn widen(self, format: HalfFormat, words: &[u32]) -> [__m256; 2] {
        // SAFETY: see the module.
        unsafe {
            let pairs = _mm256_loadu_si256(words[..8].as_ptr().cast());
            let sorted = _mm256_permute4x64_epi64::<SWAP_MIDDLE>(self.even_then_odd(pairs));
            self.widen_both(format, sorted)
        }
    }

    #[inline(always)]
    fn widen_rows(self, format: HalfFormat, major: Major, tile: &Each<u32>, values: &mut [f32]) {
        let values = &mut values[..TILE];
        // Each has an even k and the next: one step of each group.
        let steps = match major {
            Major::K => self.columns(tile),
            Major::Mn => {
                // SAFETY: see the module.
                let mut steps = unsafe { transmute::<Each<u32>, [__m256i; 4]>(*tile) };
                for step in &mut steps {
                    *step = self.even_then_odd(*step);
                }
                steps
            }
        };
        for (step, &halves) in steps.iter().enumerate() {
            let [even, odd] = self.widen_both(format, halves);
            self.store(even, &mut values[8 * step..]);
            self.store(odd, &mut values[32 + 8 * step..]);
        }
    }

    #[inline(always)]
    fn are_chunks(self, addresses: &[[u32; 8]], last: i32) -> bool {
        // SAFETY: see the module.
        unsafe {
            // An address past the last chunk is negative, or leaves a negative distance to it.
            let mut bits = _mm256_setzero_si256();
            for eight in addresses {
                let eight = _mm256_loadu_si256(eight.as_ptr().cast());
                let distances = _mm256_sub_epi32(_mm256_set1_epi32(last), eight);
                bits = _mm256_or_si256(bits, _mm256_or_si256(eight, distances));
            }
            _mm256_testz_si256(bits, _mm256_set1_epi32(i32::MIN | (CHUNK as i32 - 1))) != 0
        }
    }

    #[inline(always)]
    fn join(self, rows: [Chunk; 8]) -> Each<u32> {
        // SAFETY: see the module.
        unsafe {
            let rows = transmute::<[Chunk; 8], [__m128i; 8]>(rows);
            transmute::<[__m256i; 4], Each<u32>>([
                _mm256_setr_m128i(rows[0], rows[1]),
                _mm256_setr_m128i(rows[2], rows[3]),
                _mm256_setr_m128i(rows[4], rows[5]),
                _mm256_setr_m128i(rows[6], rows[7]),
            ])
        }
    }

    #[inline(always)]
    fn transposed(self, tile: &Each<u32>) -> Each<u32> {
        let mut columns = self.columns(tile);
        // SAFETY: see the module.
        unsafe {
            let interleave = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
            for pair in &mut columns {
                *pair = _mm256_shuffle_epi8(*pair, _mm256_broadcastsi128_si256(interleave));
            }
            transmute::<[__m256i; 4], Each<u32>>(columns)
        }
    }
}

/// For each place in a tile, which half goes there.
type Permutation = [u16; TILE];

/// The [`Permutation`] that an expression gives, when softwarp is compiled.
macro_rules! permutation {
    (|$place:ident| $source:expr) => {{
        let mut table = [0; TILE];
        let mut $place = 0;
        while $place < TILE {
            table[$place] = $source as u16;
            $place += 1;
        }
        table
    }};
}

const TRANSPOSE: Permutation = permutation!(|place| source_in_transpose(place));
const K_MAJOR: Permutation = permutation!(|place| source_in_groups(Major::K, place));
const MN_MAJOR: Permutation = permutation!(|place| source_in_groups(Major::Mn, place));

#[derive(Clone, Copy)]
pub struct Avx512(Avx2);

impl Avx512 {
    /// Runs `body` out of line, compiled for AVX-512.
    #[inline(always)]
    pub fn run<R>(level: Level, body: impl FnOnce(Self) -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2")]
        fn compiled<R>(body: impl FnOnce(Avx512) -> R) -> R {
            body(Avx512(Avx2(())))
        }
        assert!(level.simd() == Simd::Avx512);
        // SAFETY: a `Level` is one that the processor has.
        unsafe { compiled(body) }
    }

    #[inline(always)]
    fn permuted(self, tile: &Each<u32>, permutation: &Permutation) -> [__m512i; 2] {
        // SAFETY: see the module.
        unsafe {
            let [upper, lower] = transmute::<Each<u32>, [__m512i; 2]>(*tile);
            let [first, second] = transmute::<Permutation, [__m512i; 2]>(*permutation);
            [
                _mm512_permutex2var_epi16(upper, first, lower),
                _mm512_permutex2var_epi16(upper, second, lower),
            ]
        }
    }

    #[inline(always)]
    fn widen_sixteen(self, format: HalfFormat, halves: __m256i) -> __m512 {
        // SAFETY: see the module.
        unsafe {
            match format {
                HalfFormat::F16 => _mm512_cvtph_ps(halves),
                HalfFormat::Bf16 => {
                    _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves)))
                }
            }
        }
    }
}

impl Vectors for Avx512 {
    type Vector = __m512;
    const LANES: usize = 16;

    #[inline(always)]
    fn holds_two_panels(self) -> bool {
        true
    }

    #[inline(always)]
    fn zero(self) -> __m512 {
        // SAFETY: see the module.
        unsafe { _mm512_setzero_ps() }
    }

    #[inline(always)]
    fn load(self, values: &[f32]) -> __m512 {
        // SAFETY: see the module.
        unsafe { _mm512_loadu_ps(values[..16].as_ptr()) }
    }

    #[inline(always)]
    fn store(self, vector: __m512, values: &mut [f32]) {
        // SAFETY: see the module.
        unsafe { _mm512_storeu_ps(values[..16].as_mut_ptr(), vector) }
    }

    #[inline(always)]
    fn repeat(self, values: &[f32; 4]) -> __m512 {
        // SAFETY: see the module.
        unsafe { _mm512_broadcast_f32x4(_mm_loadu_ps(values.as_ptr())) }
    }

    #[inline(always)]
    fn spread(self, vector: __m512) -> [__m512; 4] {
        // SAFETY: see the module.
        unsafe {
            [
                _mm512_permute_ps::<0x00>(vector),
                _mm512_permute_ps::<0x55>(vector),
                _mm512_permute_ps::<0xAA>(vector),
                _mm512_permute_ps::<0xFF>(vector),
            ]
        }
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        // SAFETY: see the module.
        unsafe { _mm512_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn accumulate(self, sums: __m512, words: &mut [u32]) {
        // A digit for each class of float: 0 picks the first operand for the two kinds of NaN, and
        // 1 leaves the others as they are.
        const REPLACE_NANS: i32 = 0x1111_1100;
        let place = words[..16].as_mut_ptr().cast();
        // SAFETY: see the module.
        unsafe {
            let totals = _mm512_add_ps(_mm512_loadu_ps(place), sums);
            let nan = _mm512_set1_ps(f32::from_bits(CANONICAL_NAN));
            let table = _mm512_set1_epi32(REPLACE_NANS);
            _mm512_storeu_ps(place, _mm512_fixupimm_ps::<0>(nan, totals, table));
        }
    }

    #[inline(always)]
    fn widen(self, format: HalfFormat, words: &[u32]) -> [__m512; 2] {
        // SAFETY: see the module.
        unsafe {
            let pairs = _mm512_loadu_si512(words[..16].as_ptr().cast());
            let low = _mm512_cvtepi32_epi16(pairs);
            let high = _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(pairs));
            [self.widen_sixteen(format, low), self.widen_sixteen(format, high)]
        }
    }

    #[inline(always)]
    fn widen_rows(self, format: HalfFormat, major: Major, tile: &Each<u32>, values: &mut [f32]) {
        let values = &mut values[..TILE];
        let sorted = self.permuted(tile, if major == Major::K { &K_MAJOR } else { &MN_MAJOR });
        // SAFETY: see the module.
        let quarters = unsafe { transmute::<[__m512i; 2], [__m256i; 4]>(sorted) };
        for (number, &halves) in quarters.iter().enumerate() {
            self.store(self.widen_sixteen(format, halves), &mut values[16 * number..]);
        }
    }

    #[inline(always)]
    fn are_chunks(self, addresses: &[[u32; 8]], last: i32) -> bool {
        self.0.are_chunks(addresses, last)
    }

    #[inline(always)]
    fn join(self, rows: [Chunk; 8]) -> Each<u32> {
        // SAFETY: see the module.
        unsafe {
            let [a, b, c, d] = transmute::<Each<u32>, [__m256i; 4]>(self.0.join(rows));
            transmute::<[__m512i; 2], Each<u32>>([
                _mm512_inserti64x4::<1>(_mm512_castsi256_si512(a), b),
                _mm512_inserti64x4::<1>(_mm512_castsi256_si512(c), d),
            ])
        }
    }

    #[inline(always)]
    fn transposed(self, tile: &Each<u32>) -> Each<u32> {
        // SAFETY: see the module.
        unsafe { transmute::<[__m512i; 2], Each<u32>>(self.permuted(tile, &TRANSPOSE)) }
    }
}
