//! The traits that soundness rests on cannot be implemented outside the crate.

pub struct Mine;

impl sennit::Buffer for Mine {} //~ E0277
impl sennit::Mode for Mine {} //~ E0277

pub struct NotSend(*const ());

impl sennit::Runs<NotSend> for sennit::Shared {} //~ E0119
