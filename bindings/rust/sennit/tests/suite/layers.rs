//! The crate's modules depend on each other in one direction.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// The names that follow `crate::` in a module's code. Links in its documentation do not count.
fn uses(source: &str) -> BTreeSet<String> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let name = |path: &str| path.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    code.flat_map(|line| line.split("crate::").skip(1)).map(name).collect()
}

#[test]
fn the_modules_form_no_cycle() {
    let mut left = BTreeMap::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        left.insert(module, uses(&fs::read_to_string(path).unwrap()));
    }
    // An import through the crate's root names no module, so it is never resolved either.
    while let Some(lowest) = left.iter().find(|(_, uses)| uses.is_empty()).map(|it| it.0.clone()) {
        left.remove(&lowest);
        left.values_mut().for_each(|uses| _ = uses.remove(&lowest));
    }
    assert_eq!(left, BTreeMap::new());
}
