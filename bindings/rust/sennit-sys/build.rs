//! Finds libsennit with pkg-config, or builds the bundled copy.

use std::env;
use std::process::ExitCode;

/// Not `SENNIT_…`: the library reports such a variable as a misspelt setting.
const NO_VENDOR: &str = "LIBSENNIT_NO_VENDOR";

const INSTALL: &str = "install pkg-config and Sennit (the package libsennit-dev, or `meson setup \
    build && meson install -C build` in its sources), and if sennit.pc is in an unusual folder, \
    name that in PKG_CONFIG_PATH";

fn main() -> ExitCode {
    match link() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn link() -> Result<(), String> {
    println!("cargo::rerun-if-env-changed={NO_VENDOR}");
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if [target("OS"), target("POINTER_WIDTH"), target("ENDIAN")] != ["linux", "64", "little"] {
        return Err("Sennit runs on 64-bit little-endian Linux".into());
    }

    let forbidden = env::var_os(NO_VENDOR).is_some_and(|value| !value.is_empty() && value != "0");
    #[cfg(feature = "vendored")]
    if !forbidden {
        return vendored::build();
    }

    let version = env!("CARGO_PKG_VERSION");
    pkg_config::Config::new().atleast_version(version).probe("sennit").map(drop).map_err(|cause| {
        let or_else = if forbidden {
            format!("unset {NO_VENDOR}, which forbids the feature `vendored`")
        } else {
            "turn on the feature `vendored`, which needs only a C compiler".into()
        };
        format!("found no libsennit {version} or later. Either {INSTALL}; or {or_else}.\n{cause}")
    })
}

#[cfg(feature = "vendored")]
mod vendored {
    use std::path::{Path, PathBuf};
    use std::{env, fs, io};

    pub fn build() -> Result<(), String> {
        let root = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join("vendor");
        let mut sources = Vec::new();
        for folder in ["core", "capi"] {
            find_sources(&root.join(folder), &mut sources).map_err(|cause| {
                format!("cannot read vendor/{folder}, which a checkout keeps as a symlink: {cause}")
            })?;
        }
        sources.sort();
        println!("cargo::rerun-if-changed=vendor");
        println!("cargo::metadata=include={}", root.join("include").display());
        cc::Build::new()
            .files(sources)
            .includes([root.join("include"), root.join("core")])
            .std("c11")
            .define("_GNU_SOURCE", None)
            .define("NDEBUG", None)
            .flag_if_supported("-fvisibility=hidden")
            .flag_if_supported("-fno-tree-slp-vectorize")
            .flag_if_supported("-mstringop-strategy=libcall")
            .flag_if_supported("-mno-outline-atomics")
            .warnings(false)
            .try_compile("sennit")
            .map_err(|cause| {
                format!(
                    "cannot build the bundled libsennit: {cause}\nEither install a C compiler (on \
                     Debian, gcc and libc6-dev); or turn off the feature `vendored`, {}.",
                    super::INSTALL
                )
            })
    }

    fn find_sources(folder: &Path, sources: &mut Vec<PathBuf>) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                find_sources(&path, sources)?;
            } else if path.extension().is_some_and(|extension| extension == "c") {
                sources.push(path);
            }
        }
        Ok(())
    }
}
