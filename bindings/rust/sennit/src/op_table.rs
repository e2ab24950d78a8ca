//! The table of a worker's operations. An operation's token is the index of its slot.
//!
//! An orphan is an operation that is still running after its `Pending` was dropped or detached. The
//! table keeps its buffer until it ends.
//!
//! The table is behind the worker's lock, so it must run none of the user's code. It hands out
//! wakers and buffers, which the caller wakes and drops once the lock is free.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::task::Waker;

use sennit_sys as sys;

use crate::buffer::Abandoned;
use crate::completion::Completion;
use crate::filter::Pattern;

enum Slot {
    /// Also the state of a free slot, so that a quick operation never writes to its own.
    Running(Option<Waker>),
    Done(Completion),
    /// Still running, though its `Pending` is gone.
    Orphan(Box<dyn Abandoned>),
}

#[derive(Default)]
pub(crate) struct OpTable {
    slots: Vec<Slot>,
    free: Vec<usize>,
    /// The messages that multi-receives have taken and not yet shown.
    parts: BTreeMap<usize, VecDeque<Completion>>,
    /// Orphaned receives that had matched a message, which must not be lost.
    matched_orphans: Vec<(usize, Pattern)>,
    /// How many slots are done.
    done: usize,
    /// Whether any completion was stored since `take_unseen`.
    unseen: bool,
}

/// What is left to do for a batch of completions once the lock is free.
#[derive(Default)]
pub(crate) struct Deferred {
    pub wakers: Vec<Waker>,
    /// The library has given these back.
    pub buffers: Vec<Box<dyn Abandoned>>,
    /// The ends of closes that nobody waits for. Each also has an entry in `buffers`.
    pub closes: Vec<Completion>,
    pub multi_receive_changed: bool,
}

impl OpTable {
    #[inline]
    pub fn open(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.slots.push(Slot::Running(None));
        self.slots.len() - 1
    }

    /// Frees the slot of an operation whose completion went straight to its waiter, unless a
    /// waker or a multi-receive needs the general path.
    #[inline]
    pub fn bypass(&mut self, slot: usize) -> bool {
        let is_simple = matches!(self.slots[slot], Slot::Running(None)) && self.parts.is_empty();
        if is_simple {
            self.free.push(slot);
        }
        is_simple
    }

    /// Frees a slot that has no completion to come, and returns the one that it holds.
    #[inline]
    pub fn close(&mut self, slot: usize) -> Option<Completion> {
        self.free.push(slot);
        if !self.parts.is_empty() {
            self.parts.remove(&slot);
        }
        match mem::replace(&mut self.slots[slot], Slot::Running(None)) {
            Slot::Done(completion) => {
                self.done -= 1;
                Some(completion)
            }
            _ => None,
        }
    }

    /// More than the ends that can be waiting now, with room for events and multi-receives' parts.
    pub fn most_ready(&self) -> usize {
        self.slots.len() + 4096
    }

    #[inline]
    pub fn is_done(&self, slot: usize) -> bool {
        matches!(self.slots[slot], Slot::Done(_))
    }

    #[inline]
    pub fn take(&mut self, slot: usize) -> Option<Completion> {
        if self.is_done(slot) { self.close(slot) } else { None }
    }

    /// Whether a result may lie here that the user has not seen. Asking about one operation moves
    /// the completions of all into this table, where a wait in the library would not notice them.
    pub fn take_unseen(&mut self) -> bool {
        mem::take(&mut self.unseen)
            && (self.done > 0 || self.parts.values().any(|it| !it.is_empty()))
    }

    /// Swaps `waker` with the one that a running operation will wake.
    pub fn swap_waker(&mut self, slot: usize, waker: &mut Option<Waker>) {
        if let Slot::Running(current) = &mut self.slots[slot] {
            mem::swap(current, waker);
        }
    }

    pub fn take_part(&mut self, slot: usize) -> Option<Completion> {
        self.parts.get_mut(&slot)?.pop_front()
    }

    /// Keeps the buffer of a running operation until it ends.
    pub fn orphan(&mut self, slot: usize, buffer: Box<dyn Abandoned>, matched: Option<Pattern>) {
        self.slots[slot] = Slot::Orphan(buffer);
        self.matched_orphans.extend(matched.map(|pattern| (slot, pattern)));
    }

    /// Hands an orphaned receive to a new one that is just like it, so that no later message
    /// overtakes the one that it is fetching.
    #[inline]
    pub fn adopt(&mut self, pattern: &Pattern) -> Option<usize> {
        let index = self.matched_orphans.iter().position(|(_, matched)| matched == pattern)?;
        let (slot, _) = self.matched_orphans.remove(index);
        self.slots[slot] = Slot::Running(None);
        Some(slot)
    }

    /// Stores a completion. Returns it if it holds a message that must go back to matching.
    #[inline]
    pub fn store(&mut self, completion: Completion, after: &mut Deferred) -> Option<Completion> {
        // Events come here only when nobody asked for them.
        if completion.kind() >= sys::SENNIT_KIND_AM {
            return None;
        }
        let slot = completion.fields().token as usize;
        self.unseen = true;
        if completion.has(sys::SENNIT_COMPLETION_MORE) {
            after.multi_receive_changed = true;
            self.parts.entry(slot).or_default().push_back(completion);
            return None;
        }
        after.multi_receive_changed |= completion.kind() == sys::SENNIT_KIND_MULTI_RECV;
        self.done += 1;
        match mem::replace(&mut self.slots[slot], Slot::Done(completion)) {
            Slot::Running(None) => None,
            Slot::Running(Some(waker)) => {
                after.wakers.push(waker);
                None
            }
            Slot::Orphan(buffer) => {
                after.buffers.push(buffer);
                let completion = self.close(slot)?;
                if completion.kind() == sys::SENNIT_KIND_CLOSE {
                    after.closes.push(completion);
                    return None;
                }
                let index =
                    self.matched_orphans.iter().position(|&(matched, _)| matched == slot)?;
                self.matched_orphans.remove(index);
                Some(completion).filter(Completion::has_message)
            }
            Slot::Done(_) => unreachable!("an operation ends exactly once"),
        }
    }

    /// The buffers of the orphans.
    pub fn into_buffers(self) -> impl Iterator<Item = Box<dyn Abandoned>> {
        self.slots.into_iter().filter_map(|slot| match slot {
            Slot::Orphan(buffer) => Some(buffer),
            _ => None,
        })
    }
}
