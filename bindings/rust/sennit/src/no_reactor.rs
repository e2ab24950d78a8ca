//! Without the feature `tokio` there are no futures to wake.

#[derive(Default)]
pub(crate) struct Reactor(());

#[derive(Default)]
pub(crate) struct Ticket(());

impl Reactor {
    #[inline]
    pub fn stir(&self) {}

    #[inline]
    pub fn wake_all(&self) {}
}
