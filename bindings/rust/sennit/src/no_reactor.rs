//! Without the feature `tokio` there are no futures to wake.

#[derive(Default)]
pub(crate) struct Reactor(());

#[derive(Default)]
pub(crate) struct Watcher(());

impl Reactor {
    #[inline]
    pub fn wake_tasks(&self) {}

    #[inline]
    pub fn wake_all(&self) {}

    #[inline]
    pub fn is_driven(&self) -> bool {
        false
    }
}
