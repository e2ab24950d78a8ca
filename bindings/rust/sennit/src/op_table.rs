//! The operations of one worker. An operation's token is the index of its slot.
//!
//! This is all behind the worker's lock, so it runs none of the user's code: wakers and buffers are
//! handed out, to be woken and dropped once the lock is free.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::task::Waker;

use sennit_sys as sys;

use crate::buffer::Abandoned;
use crate::record::Record;
use crate::tag::Pattern;

enum Slot {
    /// Also the state of a free slot, so that a quick operation never writes to its own.
    Running(Option<Waker>),
    Done(Record),
    /// Still running, though its `Pending` is gone.
    Orphan(Box<dyn Abandoned>),
}

#[derive(Default)]
pub(crate) struct Ledger {
    slots: Vec<Slot>,
    free: Vec<usize>,
    /// The messages that multi-receives have taken and not yet shown.
    parts: BTreeMap<usize, VecDeque<Record>>,
    /// Orphaned receives that had matched a message, which must not be lost.
    strays: Vec<(usize, Pattern)>,
    /// How many slots are done.
    done: usize,
    /// Whether anything was filed since `take_news`.
    news: bool,
}

/// What is left to do after a batch of completions.
#[derive(Default)]
pub(crate) struct Aftermath {
    pub wakers: Vec<Waker>,
    /// The library has given these back.
    pub buffers: Vec<Box<dyn Abandoned>>,
    /// The ends of closes that nobody waits for. Each also has an entry in `buffers`.
    pub closes: Vec<Record>,
    pub multi_receive_changed: bool,
}

impl Ledger {
    #[inline]
    pub fn open(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.slots.push(Slot::Running(None));
        self.slots.len() - 1
    }

    /// Frees the slot of an operation whose completion went straight to its waiter, unless that
    /// takes more work.
    #[inline]
    pub fn bypass(&mut self, slot: usize) -> bool {
        let plain = matches!(self.slots[slot], Slot::Running(None)) && self.parts.is_empty();
        if plain {
            self.free.push(slot);
        }
        plain
    }

    /// Frees a slot that has no completion to come, and returns the one that it holds.
    #[inline]
    pub fn close(&mut self, slot: usize) -> Option<Record> {
        self.free.push(slot);
        if !self.parts.is_empty() {
            self.parts.remove(&slot);
        }
        match mem::replace(&mut self.slots[slot], Slot::Running(None)) {
            Slot::Done(record) => {
                self.done -= 1;
                Some(record)
            }
            _ => None,
        }
    }

    #[inline]
    pub fn is_done(&self, slot: usize) -> bool {
        matches!(self.slots[slot], Slot::Done(_))
    }

    #[inline]
    pub fn take(&mut self, slot: usize) -> Option<Record> {
        if self.is_done(slot) { self.close(slot) } else { None }
    }

    /// Whether a result may lie here that the user has not seen. Asking about one operation files
    /// the completions of all, and the library then no longer knows of them.
    pub fn take_news(&mut self) -> bool {
        mem::take(&mut self.news) && (self.done > 0 || self.parts.values().any(|it| !it.is_empty()))
    }

    /// Swaps `waker` with the one that a running operation will wake.
    pub fn swap_waker(&mut self, slot: usize, waker: &mut Option<Waker>) {
        if let Slot::Running(current) = &mut self.slots[slot] {
            mem::swap(current, waker);
        }
    }

    pub fn take_part(&mut self, slot: usize) -> Option<Record> {
        self.parts.get_mut(&slot)?.pop_front()
    }

    /// Keeps the buffer of a running operation until it ends.
    pub fn orphan(&mut self, slot: usize, buffer: Box<dyn Abandoned>, stray: Option<Pattern>) {
        self.slots[slot] = Slot::Orphan(buffer);
        self.strays.extend(stray.map(|pattern| (slot, pattern)));
    }

    /// Hands an orphaned receive to a new one that is just like it, so that no later message
    /// overtakes the one that it is fetching.
    #[inline]
    pub fn adopt(&mut self, pattern: &Pattern) -> Option<usize> {
        let index = self.strays.iter().position(|(_, stray)| stray == pattern)?;
        let (slot, _) = self.strays.remove(index);
        self.slots[slot] = Slot::Running(None);
        Some(slot)
    }

    /// Files a completion. Returns it if it holds a message that must go back to matching.
    #[inline]
    pub fn file(&mut self, record: Record, after: &mut Aftermath) -> Option<Record> {
        // Events come here only when nobody asked for them.
        if record.kind() >= sys::SENNIT_KIND_AM {
            return None;
        }
        let slot = record.fields().token as usize;
        self.news = true;
        if record.has(sys::SENNIT_COMPLETION_MORE) {
            after.multi_receive_changed = true;
            self.parts.entry(slot).or_default().push_back(record);
            return None;
        }
        after.multi_receive_changed |= record.kind() == sys::SENNIT_KIND_MULTI_RECV;
        self.done += 1;
        match mem::replace(&mut self.slots[slot], Slot::Done(record)) {
            Slot::Running(None) => None,
            Slot::Running(Some(waker)) => {
                after.wakers.push(waker);
                None
            }
            Slot::Orphan(buffer) => {
                after.buffers.push(buffer);
                let record = self.close(slot)?;
                if record.kind() == sys::SENNIT_KIND_CLOSE {
                    after.closes.push(record);
                    return None;
                }
                let index = self.strays.iter().position(|&(stray, _)| stray == slot)?;
                self.strays.remove(index);
                Some(record).filter(Record::has_message)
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
