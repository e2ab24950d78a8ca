//! The safe API against the real library, on every transport. It is one program, to link once.

#![forbid(unsafe_code)]

mod active;
mod asynchronous;
mod calls;
mod closing;
mod connections;
mod dropping;
mod fairness;
mod forgetting;
mod groups;
mod holding;
mod layers;
mod loans;
mod one_sided;
mod processes;
mod services;
mod streams;
mod support;
mod tagged;
mod threads;
mod tls;
mod watching;
