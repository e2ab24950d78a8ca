//! Memory that a peer can write at any time.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use sennit_sys as sys;

use crate::error::{Error, Result};

const WORD: usize = size_of::<u64>();

/// A view of memory that peers can write at any time, and which therefore is never a slice.
///
/// A copy is atomic for each aligned 8-byte word, not as a whole: use a flush, a notification or a
/// flag word to know when a peer has finished.
// Rust forbids racing atomics of different sizes, so each byte is only ever reached in one way: as
// part of its aligned word, or alone if that word is not wholly inside.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    head: &'a [AtomicU8],
    words: &'a [AtomicU64],
    tail: &'a [AtomicU8],
    writable: bool,
}

/// The part of an access that falls in one cell, or in a run of whole words.
enum Piece<'a> {
    Byte(&'a AtomicU8),
    PartOfWord { word: &'a AtomicU64, skip: usize },
    Words(&'a [AtomicU64]),
}

impl<'a> Memory<'a> {
    /// # Safety
    /// For `'a`, these bytes stay mapped, writable if so stated, and outside any plain reference.
    pub(crate) unsafe fn new(data: *mut u8, len: usize, writable: bool) -> Self {
        let bytes = if len == 0 {
            &[]
        } else {
            // SAFETY: the caller's promise. Read-only pages allow the relaxed loads that we make.
            unsafe { std::slice::from_raw_parts(data.cast::<AtomicU8>(), len) }
        };
        // SAFETY: any bytes are a valid word.
        let (head, words, tail) = unsafe { bytes.align_to() };
        Self { head, words, tail, writable }
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.head.len() + size_of_val(self.words) + self.tail.len()
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies bytes out, from `offset` on.
    pub fn read(&self, offset: usize, mut out: &mut [u8]) -> Result<()> {
        for (piece, size) in self.pieces(offset, out.len())? {
            let (here, rest) = out.split_at_mut(size);
            match piece {
                Piece::Byte(byte) => here[0] = byte.load(Relaxed),
                Piece::PartOfWord { word, skip } => {
                    here.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[skip..][..size]);
                }
                Piece::Words(words) => {
                    for (word, bytes) in words.iter().zip(here.chunks_exact_mut(WORD)) {
                        bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes());
                    }
                }
            }
            out = rest;
        }
        fence(Acquire);
        Ok(())
    }

    /// Copies bytes in, from `offset` on.
    pub fn write(&self, offset: usize, mut data: &[u8]) -> Result<()> {
        self.check_writable()?;
        fence(Release);
        for (piece, size) in self.pieces(offset, data.len())? {
            let (here, rest) = data.split_at(size);
            match piece {
                Piece::Byte(byte) => byte.store(here[0], Relaxed),
                Piece::PartOfWord { word, skip } => {
                    let _ =
                        word.fetch_update(Relaxed, Relaxed, |old| Some(splice(old, skip, here)));
                }
                Piece::Words(words) => {
                    for (word, bytes) in words.iter().zip(here.chunks_exact(WORD)) {
                        word.store(splice(0, 0, bytes), Relaxed);
                    }
                }
            }
            data = rest;
        }
        Ok(())
    }

    /// A copy of all of it.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut copy = vec![0; self.len()];
        self.read(0, &mut copy).expect("the whole is within bounds");
        copy
    }

    /// The aligned word at `offset`. Its operations are atomic against peers' atomics, also against
    /// 32-bit ones on either half.
    pub fn word(&self, offset: usize) -> Result<&'a AtomicU64> {
        self.check_writable()?;
        match self.pieces(offset, WORD)?.next() {
            Some((Piece::Words([word]), _)) => Ok(word),
            _ => Err(Error::new(
                sys::SENNIT_ERR_MISALIGNED,
                format!("the word at offset {offset} is not aligned to 8 bytes"),
            )),
        }
    }

    fn check_writable(&self) -> Result<()> {
        if self.writable {
            return Ok(());
        }
        Err(Error::new(sys::SENNIT_ERR_DENIED, "the key is read-only: ask for the write right"))
    }

    /// The pieces of a range, in order, each with its size.
    fn pieces(
        self,
        offset: usize,
        size: usize,
    ) -> Result<impl Iterator<Item = (Piece<'a>, usize)>> {
        let len = self.len();
        let Some(end) = offset.checked_add(size).filter(|&end| end <= len) else {
            let text = format!("{size} bytes at offset {offset} do not fit in a region of {len}");
            return Err(Error::new(sys::SENNIT_ERR_OUT_OF_BOUNDS, text));
        };
        let mut at = offset;
        Ok(std::iter::from_fn(move || {
            let (piece, size) = (at < end).then(|| self.piece(at, end - at))?;
            at += size;
            Some((piece, size))
        }))
    }

    fn piece(self, offset: usize, wanted: usize) -> (Piece<'a>, usize) {
        let Some(past_head) = offset.checked_sub(self.head.len()) else {
            return (Piece::Byte(&self.head[offset]), 1);
        };
        if let Some(past_words) = past_head.checked_sub(size_of_val(self.words)) {
            return (Piece::Byte(&self.tail[past_words]), 1);
        }
        let (words, skip) = (&self.words[past_head / WORD..], past_head % WORD);
        if skip != 0 || wanted < WORD {
            return (Piece::PartOfWord { word: &words[0], skip }, wanted.min(WORD - skip));
        }
        let words = &words[..words.len().min(wanted / WORD)];
        (Piece::Words(words), size_of_val(words))
    }
}

/// `word` with some of its bytes replaced.
#[inline]
fn splice(word: u64, skip: usize, bytes: &[u8]) -> u64 {
    let mut all = word.to_ne_bytes();
    all[skip..][..bytes.len()].copy_from_slice(bytes);
    u64::from_ne_bytes(all)
}

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory")
            .field("len", &self.len())
            .field("writable", &self.writable)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_at_every_alignment_acts_like_a_slice() {
        for (start, len) in (0..8).flat_map(|start| (0..=27).map(move |len| (start, len))) {
            let mut backing = [0u64; 5];
            // SAFETY: the range is inside `backing`, which nothing else uses meanwhile.
            let memory =
                unsafe { Memory::new(backing.as_mut_ptr().cast::<u8>().add(start), len, true) };
            let mut model = vec![0; len];
            for (from, to) in (0..=len).flat_map(|from| (from..=len).map(move |to| (from, to))) {
                model[from..to].iter_mut().zip(1..).for_each(|(byte, n)| *byte ^= n + to as u8);
                memory.write(from, &model[from..to]).unwrap();
                let mut part = vec![0; to - from];
                memory.read(from, &mut part).unwrap();
                assert_eq!((&part[..], memory.to_vec()), (&model[from..to], model.clone()));
            }
            for offset in 0..=len {
                let fits = (start + offset) % 8 == 0 && offset + 8 <= len;
                assert_eq!(memory.word(offset).is_ok(), fits);
            }
            let all: Vec<u8> = backing.iter().flat_map(|word| word.to_ne_bytes()).collect();
            assert!(all[..start].iter().chain(&all[start + len..]).all(|&byte| byte == 0));
        }
    }
}
