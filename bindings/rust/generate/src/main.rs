//! Prints `sennit-sys/src/bindings.rs` for the header that the one argument names.

use std::error::Error;

use bindgen::{EnumVariation, RustEdition, RustTarget};

fn main() -> Result<(), Box<dyn Error>> {
    let header = std::env::args().nth(1).ok_or("usage: sennit-generate HEADER")?;
    let bindings = bindgen::builder()
        .header(header)
        .allowlist_item("sennit_.*")
        // A newer library may return values that are not listed, which a Rust enum cannot hold.
        .default_enum_style(EnumVariation::Consts)
        .prepend_enum_name(false)
        .use_core()
        .derive_default(true)
        .merge_extern_blocks(true)
        .generate_comments(false)
        .rust_target(RustTarget::stable(85, 0).map_err(|error| error.to_string())?)
        .rust_edition(RustEdition::Edition2024)
        .generate()?;
    print!("{bindings}");
    Ok(())
}
