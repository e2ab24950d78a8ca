//! How a worker is shared among its objects, with or without threads.
//!
//! Every object of a worker holds a `WorkerRef` to it, which is an `Rc` or an `Arc` according to
//! the mode. The compiler derives `Send` and `Sync` from that; nothing here asserts them.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::{self, Rc};
use std::sync::{self, Arc, Mutex, MutexGuard, PoisonError};

/// A worker without locks. It and its objects are neither `Send` nor `Sync`, because their calls
/// must not overlap; [`Worker::into_portable`](crate::Worker::into_portable) moves a worker that
/// has no other object.
#[derive(Debug)]
pub enum Single {}

/// A worker whose calls may overlap. It and its objects are `Send` and `Sync`.
#[derive(Debug)]
pub enum Shared {}

/// The reference count and the lock that suit a mode.
pub trait Sharing: Sized + 'static {
    const SINGLE: bool;
    type Strong<T>: Clone + Deref<Target = T>;
    type Weak<T>;
    type Lock<T>;

    fn share<T>(value: T) -> Self::Strong<T>;
    fn downgrade<T>(strong: &Self::Strong<T>) -> Self::Weak<T>;
    fn upgrade<T>(weak: &Self::Weak<T>) -> Option<Self::Strong<T>>;
    fn lock<T>(value: T) -> Self::Lock<T>;
    fn with<T, R>(lock: &Self::Lock<T>, body: impl FnOnce(&mut T) -> R) -> R;
}

impl Sharing for Single {
    const SINGLE: bool = true;
    type Strong<T> = Rc<T>;
    type Weak<T> = rc::Weak<T>;
    type Lock<T> = RefCell<T>;

    fn share<T>(value: T) -> Rc<T> {
        Rc::new(value)
    }

    fn downgrade<T>(strong: &Rc<T>) -> rc::Weak<T> {
        Rc::downgrade(strong)
    }

    fn upgrade<T>(weak: &rc::Weak<T>) -> Option<Rc<T>> {
        weak.upgrade()
    }

    fn lock<T>(value: T) -> RefCell<T> {
        RefCell::new(value)
    }

    #[inline(always)]
    fn with<T, R>(lock: &RefCell<T>, body: impl FnOnce(&mut T) -> R) -> R {
        body(&mut lock.borrow_mut())
    }
}

impl Sharing for Shared {
    const SINGLE: bool = false;
    type Strong<T> = Arc<T>;
    type Weak<T> = sync::Weak<T>;
    type Lock<T> = Mutex<T>;

    fn share<T>(value: T) -> Arc<T> {
        Arc::new(value)
    }

    fn downgrade<T>(strong: &Arc<T>) -> sync::Weak<T> {
        Arc::downgrade(strong)
    }

    fn upgrade<T>(weak: &sync::Weak<T>) -> Option<Arc<T>> {
        weak.upgrade()
    }

    fn lock<T>(value: T) -> Mutex<T> {
        Mutex::new(value)
    }

    #[inline(always)]
    fn with<T, R>(mutex: &Mutex<T>, body: impl FnOnce(&mut T) -> R) -> R {
        body(&mut lock(mutex))
    }
}

/// No panic leaves this crate's state half changed, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
