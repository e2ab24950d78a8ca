//! Settings, devices and the log.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::{fmt, ptr};

use sennit_sys as sys;

use crate::checked;
use crate::error::{Error, Result, check};
use crate::ffi::{self, Handle, sized, string};
use crate::log_line::{LogLevel, LogLine};
#[cfg(feature = "log")]
use crate::logging::Forwarder;

/// Settings, devices and registered memory, which its workers share. Clones refer to the same
/// context.
///
/// ```
/// # fn main() -> sennit::Result<()> {
/// let context = sennit::Context::builder().setting("transports", "shm,tcp").build()?;
/// let worker = context.worker().name("solver").shared()?;
/// assert_eq!(worker.info()?.name, "solver");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    handle: Handle<sys::sennit_context>,
    /// Workers and regions keep the context, so this outlives everything that can log.
    _log: Option<Arc<SyncSender<LogLine>>>,
    /// It is dropped after the channel's sender, whose end it waits for.
    #[cfg(feature = "log")]
    _forwarder: Option<Forwarder>,
}

/// The options of a [`Context`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    pub(crate) flags: u32,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) log: Option<Arc<SyncSender<LogLine>>>,
    credentials: Credentials,
}

#[derive(Clone, Default)]
struct Credentials {
    key: Option<Vec<u8>>,
    certificate: Option<String>,
    private_key: Option<String>,
    ca: Option<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Where a setting got its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// Nothing set it.
    Default,
    /// From its `SENNIT_` variable.
    Environment,
    /// From [`ContextBuilder::setting`].
    Options,
}

/// A setting of a context.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SettingInfo {
    /// Such as `transports`.
    pub name: String,
    /// Such as `SENNIT_TRANSPORTS`.
    pub variable: String,
    /// What it does.
    pub meaning: String,
    /// The values that it takes.
    pub accepts: String,
    /// Its value if nothing sets it.
    pub default_value: String,
    /// Its value in this context.
    pub value: String,
    /// Where that came from.
    pub origin: Origin,
}

/// A transport of a context.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransportInfo {
    /// Such as `shm`.
    pub name: String,
    /// What it is.
    pub summary: String,
    /// `None` if it is available.
    pub why_unavailable: Option<String>,
    /// Whether peers map the regions that the library allocates.
    pub maps_regions: bool,
    /// A nominal cost, by which transports are ranked.
    pub latency_ns: u64,
    /// A nominal rate, by which transports are ranked.
    pub bytes_per_second: u64,
    /// The largest frame.
    pub max_frame: u64,
    /// The largest piece in which a long transfer moves.
    pub max_bulk: u64,
}

/// A network device that a context found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Such as `eth0`.
    pub name: String,
    /// The transport that can use it.
    pub transport: String,
    /// Its address, as text.
    pub address: String,
    /// Whether workers use it.
    pub in_use: bool,
}

/// What the library that is linked can do.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LibraryInfo {
    /// Major, minor and patch.
    pub version: (u32, u32, u32),
    /// The newest wire format that it speaks.
    pub wire_version: u32,
    /// The header's `SENNIT_FEATURE_` bits.
    pub features: u32,
}

/// Describes the library that is linked.
pub fn library() -> Result<LibraryInfo> {
    let mut info = sized!(sennit_library_info);
    // SAFETY: `info` states its size.
    check(unsafe { sys::sennit_library_query(&mut info) })?;
    Ok(LibraryInfo {
        version: (info.version_major, info.version_minor, info.version_patch),
        wire_version: info.wire_version,
        features: info.features,
    })
}

impl ContextBuilder {
    /// Sets a setting, such as `("transports", "shm,tcp")`, over its `SENNIT_` variable.
    pub fn setting(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.settings.push((name.into(), value.to_string()));
        self
    }

    /// A cluster key of at least 32 bytes, in place of the file of the setting `key_file`. Peers
    /// must have the same, and all that crosses a network is encrypted.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.credentials.key = Some(key.into());
        self
    }

    /// This side's certificate chain and its private key, in place of the files of the settings
    /// `tls_certificate` and `tls_private_key`.
    pub fn certificate_pem(mut self, chain: &str, private_key: &str) -> Self {
        self.credentials.certificate = Some(chain.into());
        self.credentials.private_key = Some(private_key.into());
        self
    }

    /// The authorities to trust, in place of the file of the setting `tls_ca`.
    pub fn ca_pem(mut self, authorities: &str) -> Self {
        self.credentials.ca = Some(authorities.into());
        self
    }

    /// Does not read `SENNIT_` variables.
    pub fn ignore_environment(mut self) -> Self {
        self.flags |= sys::SENNIT_CONTEXT_NO_ENVIRONMENT;
        self
    }

    /// Sends the log here instead of to standard error, and raises the default of the setting
    /// `log_level` to `warning`. Lines that find the channel full are dropped.
    ///
    /// It is a channel because lines arise deep inside the library, which a closure could enter
    /// again.
    pub fn log(mut self, lines: SyncSender<LogLine>) -> Self {
        self.log = Some(Arc::new(lines));
        self
    }

    /// Does nothing if the program has no logger, or has its own channel for the lines.
    #[cfg(feature = "log")]
    fn forward_log(&mut self) -> Option<Forwarder> {
        let level = crate::logging::wanted_level().filter(|_| self.log.is_none())?;
        let (forwarder, sender) = Forwarder::start()?;
        if !self.has_log_level() {
            self.settings.push(("log_level".into(), level.into()));
        }
        self.log = Some(Arc::new(sender));
        Some(forwarder)
    }

    #[cfg(feature = "log")]
    fn has_log_level(&self) -> bool {
        let reads_environment = self.flags & sys::SENNIT_CONTEXT_NO_ENVIRONMENT == 0;
        self.settings.iter().any(|(name, _)| name.to_ascii_lowercase().ends_with("log_level"))
            || (reads_environment
                && std::env::var_os("SENNIT_LOG_LEVEL").is_some_and(|it| !it.is_empty()))
    }

    /// Makes the context.
    pub fn build(mut self) -> Result<Context> {
        #[cfg(feature = "log")]
        let _forwarder = self.forward_log();
        let handle = self.create().inspect_err(|_| self.log = None)?;
        Ok(Context(Arc::new(Inner {
            handle,
            _log: self.log,
            #[cfg(feature = "log")]
            _forwarder,
        })))
    }

    fn create(&self) -> Result<Handle<sys::sennit_context>> {
        let mut strings = Vec::new();
        for (name, value) in &self.settings {
            let name = checked::c_string("a setting's name", name)?;
            strings.push((name, checked::c_string("a setting's value", value)?));
        }
        let settings: Vec<_> = strings
            .iter()
            .map(|(name, value)| sys::sennit_setting { name: name.as_ptr(), value: value.as_ptr() })
            .collect();
        let Credentials { key, certificate, private_key, ca } = &self.credentials;
        let pem = |text: &Option<String>| {
            text.as_ref().map(|text| checked::c_string("PEM text", text)).transpose()
        };
        let (certificate, private_key, ca) = (pem(certificate)?, pem(private_key)?, pem(ca)?);
        let options = sized!(sennit_context_options,
            flags: self.flags,
            settings: settings.as_ptr(),
            setting_count: settings.len() as u64,
            log: self.log.is_some().then_some(forward_line as _),
            log_argument: self.log.as_ref().map_or(ptr::null(), Arc::as_ptr).cast_mut().cast(),
            key: key.as_ref().map_or(ptr::null(), |key| key.as_ptr().cast()),
            key_size: key.as_ref().map_or(0, Vec::len) as u64,
            certificate_pem: certificate.as_deref().map_or(ptr::null(), CStr::as_ptr),
            private_key_pem: private_key.as_deref().map_or(ptr::null(), CStr::as_ptr),
            ca_pem: ca.as_deref().map_or(ptr::null(), CStr::as_ptr),
        );
        // SAFETY: the log's argument outlives the context, and all else outlives the call.
        checked::handle(|out| unsafe { sys::sennit_context_create(&options, out) })
    }
}

unsafe extern "C" fn forward_line(argument: *mut c_void, level: u32, line: *const c_char) {
    let level = match level {
        sys::SENNIT_LOG_ERROR => LogLevel::Error,
        sys::SENNIT_LOG_WARNING => LogLevel::Warning,
        sys::SENNIT_LOG_INFO => LogLevel::Info,
        _ => LogLevel::Debug,
    };
    // SAFETY: the argument is the sender that `Inner` keeps, and the line is terminated.
    let (sender, text) = unsafe { (&*argument.cast::<SyncSender<LogLine>>(), string(line)) };
    let _ = sender.try_send(LogLine { level, text });
}

impl Context {
    /// A context with the settings of the environment.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Begins a context with options.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    pub(crate) fn raw(&self) -> *mut sys::sennit_context {
        self.0.handle.0
    }

    /// One line for each `SENNIT_` variable that is no setting, with the real name if one is near.
    pub fn warnings(&self) -> Result<Vec<String>> {
        // SAFETY: `text` passes a buffer with its capacity.
        let text = ffi::text(|text, capacity| unsafe {
            sys::sennit_context_warnings(self.raw(), text, capacity)
        });
        Ok(text.map_err(Error::last)?.lines().map(String::from).collect())
    }

    /// Every setting, with its value.
    pub fn settings(&self) -> Result<Vec<SettingInfo>> {
        let items = self.list(sys::sennit_context_setting, sized!(sennit_setting_info))?;
        // SAFETY: the strings are valid until the context is released.
        let describe = |info: &sys::sennit_setting_info| unsafe {
            SettingInfo {
                name: string(info.name),
                variable: string(info.variable),
                meaning: string(info.meaning),
                accepts: string(info.accepts),
                default_value: string(info.default_value),
                value: string(info.value),
                origin: match info.origin {
                    sys::SENNIT_ORIGIN_ENVIRONMENT => Origin::Environment,
                    sys::SENNIT_ORIGIN_OPTIONS => Origin::Options,
                    _ => Origin::Default,
                },
            }
        };
        Ok(items.iter().map(describe).collect())
    }

    /// Every transport, available or not.
    pub fn transports(&self) -> Result<Vec<TransportInfo>> {
        let items = self.list(sys::sennit_context_transport, sized!(sennit_transport_info))?;
        // SAFETY: the strings are valid until the context is released.
        let describe = |info: &sys::sennit_transport_info| unsafe {
            TransportInfo {
                name: string(info.name),
                summary: string(info.summary),
                why_unavailable: (info.flags & sys::SENNIT_TRANSPORT_AVAILABLE == 0)
                    .then(|| string(info.why_unavailable)),
                maps_regions: info.flags & sys::SENNIT_TRANSPORT_MAPS_REGIONS != 0,
                latency_ns: info.latency_ns,
                bytes_per_second: info.bytes_per_second,
                max_frame: info.max_frame,
                max_bulk: info.max_bulk,
            }
        };
        Ok(items.iter().map(describe).collect())
    }

    /// Every network device, in use or not.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let items = self.list(sys::sennit_context_device, sized!(sennit_device_info))?;
        // SAFETY: the strings are valid until the context is released.
        let describe = |info: &sys::sennit_device_info| unsafe {
            DeviceInfo {
                name: string(info.name),
                transport: string(info.transport),
                address: string(info.address),
                in_use: info.flags & sys::SENNIT_DEVICE_IN_USE != 0,
            }
        };
        Ok(items.iter().map(describe).collect())
    }

    fn list<T: Copy>(
        &self,
        describe: unsafe extern "C" fn(*mut sys::sennit_context, u32, *mut T) -> i32,
        blank: T,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let mut info = blank;
            // SAFETY: `info` states its size.
            match unsafe { describe(self.raw(), ffi::length32(&items), &mut info) } {
                sys::SENNIT_ERR_NOT_FOUND => return Ok(items),
                status => check(status)?,
            };
            items.push(info);
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: safe from any thread.
        unsafe { sys::sennit_context_release(self.handle.0) };
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.0.handle).finish()
    }
}
