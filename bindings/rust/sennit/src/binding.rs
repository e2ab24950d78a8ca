//! Saying where the arrivals with one id go, and running callbacks for them.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::{fmt, mem, thread};

use sennit_sys as sys;

use crate::completion::Completion;
use crate::error::{Error, Result};
use crate::ffi::sized;
use crate::mode::{Mode, Runs};
use crate::sharing::{Single, lock};
use crate::worker_state::{IN_CALLBACK, WorkerRef, WorkerState};

/// Keeps an id bound to a callback or a counter, or discarded. Dropping it unbinds the id, after
/// waiting for the callback if that is running in another thread.
///
/// If the callback panics it is not called again, and later arrivals are held as for an id that is
/// not bound; [`finish`](Self::finish) returns the panic.
#[must_use = "dropping a binding unbinds its id"]
pub struct Binding<M: Mode = Single> {
    key: (sys::sennit_kind, u16),
    callback: Option<Erased>,
    worker: WorkerRef<M>,
}

/// What the library's `argument` points to.
struct Callback<F, T, M: Mode> {
    key: (sys::sennit_kind, u16),
    function: Mutex<Option<F>>,
    decode: fn(Completion, &WorkerRef<M>) -> T,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    /// Weak, so that the callback never is what keeps the worker alive.
    worker: M::Weak<WorkerState<M>>,
}

impl<F, T, M: Mode> Callback<F, T, M> {
    fn unbind(&self) {
        if let (Some(worker), (kind, id)) = (M::upgrade(&self.worker), self.key) {
            // SAFETY: the worker is held.
            unsafe { sys::sennit_worker_unbind(worker.handle.0, kind, id.into()) };
        }
    }
}

trait Outcome {
    fn take_panic(&self) -> Option<Box<dyn Any + Send>>;
}

impl<F, T, M: Mode> Outcome for Callback<F, T, M> {
    fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        lock(&self.panic).take()
    }
}

struct Erased(Arc<dyn Outcome>);

// SAFETY: it lives only in a `Binding`, which is `Send` and `Sync` only for a shared worker. There
// `Runs` has required a `Send` function, which is behind a mutex.
unsafe impl Send for Erased {}
// SAFETY: as above.
unsafe impl Sync for Erased {}

impl<M: Mode> Binding<M> {
    /// `options` name no callback, and only objects of this worker.
    pub(crate) fn new(
        worker: &WorkerRef<M>,
        kind: sys::sennit_kind,
        id: u16,
        options: &sys::sennit_binding_options,
    ) -> Result<Self> {
        Self::reserve(worker, (kind, id), None)?.bind(options)
    }

    pub(crate) fn with_callback<T: 'static, F: FnMut(T) + 'static>(
        worker: &WorkerRef<M>,
        kind: sys::sennit_kind,
        id: u16,
        decode: fn(Completion, &WorkerRef<M>) -> T,
        function: F,
    ) -> Result<Self>
    where
        M: Runs<F>,
    {
        let callback = Arc::new(Callback::<F, T, M> {
            key: (kind, id),
            function: Mutex::new(Some(function)),
            decode,
            panic: Mutex::new(None),
            worker: M::downgrade(worker),
        });
        let options = sized!(sennit_binding_options,
            callback: Some(run::<F, T, M>),
            argument: Arc::as_ptr(&callback).cast_mut().cast(),
        );
        Self::reserve(worker, (kind, id), Some(Erased(callback)))?.bind(&options)
    }

    /// The library would replace an earlier binding, whose owner would then undo this one.
    fn reserve(worker: &WorkerRef<M>, key: (u32, u16), callback: Option<Erased>) -> Result<Self> {
        if !worker.with(|state| state.bound.insert(key)) {
            let text = format!("id {} is bound already: drop its inbox or binding first", key.1);
            return Err(Error::new(sys::SENNIT_ERR_ADDRESS_IN_USE, text));
        }
        Ok(Self { key, callback, worker: worker.clone() })
    }

    fn bind(self, options: &sys::sennit_binding_options) -> Result<Self> {
        let (worker, (kind, id)) = (self.worker.handle, self.key);
        // SAFETY: the worker is held, and `self` keeps the callback's argument until the id is
        // unbound.
        self.worker.done(unsafe { sys::sennit_worker_bind(worker.0, kind, id.into(), options) })?;
        Ok(self)
    }

    pub(crate) fn kind(&self) -> sys::sennit_kind {
        self.key.0
    }

    /// Unbinds the id, and returns the callback's panic if it had one.
    pub fn finish(self) -> thread::Result<()> {
        let callback = self.callback.as_ref().map(|callback| callback.0.clone());
        drop(self);
        callback.and_then(|callback| callback.take_panic()).map_or(Ok(()), Err)
    }
}

unsafe extern "C" fn run<F: FnMut(T), T, M: Mode>(
    argument: *mut c_void,
    arrival: *const sys::sennit_completion,
) -> i32 {
    let argument = argument.cast_const().cast::<Callback<F, T, M>>();
    // SAFETY: the binding holds a count while the library may call. This one of our own covers a
    // function that drops its binding. By answering "keep", we own the arrival's message.
    let (callback, completion) = unsafe {
        Arc::increment_strong_count(argument);
        (Arc::from_raw(argument), Completion::new(*arrival))
    };
    let outer = IN_CALLBACK.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        // Taken out while it runs, so that a panic is the end of it.
        let function = lock(&callback.function).take();
        if let (Some(mut function), Some(worker)) = (function, M::upgrade(&callback.worker)) {
            function((callback.decode)(completion, &worker));
            *lock(&callback.function) = Some(function);
        }
    }));
    if let Err(panic) = outcome {
        *lock(&callback.panic) = Some(panic);
        // If the callback dropped its own binding, the id may have a new one by now.
        if Arc::strong_count(&callback) > 1 {
            callback.unbind();
        }
    }
    // If that was the last count, the user's destructors run. A panic of theirs has nowhere to go.
    let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(callback))).map_err(mem::forget);
    IN_CALLBACK.set(outer);
    sys::SENNIT_CALLBACK_KEEP as i32
}

impl<M: Mode> Drop for Binding<M> {
    fn drop(&mut self) {
        let (kind, id) = self.key;
        // SAFETY: the worker is held.
        if unsafe { sys::sennit_worker_unbind(self.worker.handle.0, kind, id.into()) } < 0 {
            mem::forget(self.callback.take());
        }
        self.worker.with(|state| state.bound.remove(&self.key));
    }
}

impl<M: Mode> fmt::Debug for Binding<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Binding").field("id", &self.key.1).finish_non_exhaustive()
    }
}
