# shellcheck shell=bash
# ./dev docs: builds the manual as a site in build/site. A broken link or anchor fails it.
source bindings/rust/dev.sh
need_pip docs/requirements.txt
need_rust
install_library

# The pages link to examples and sources, so the site is made from a copy of the whole tree.
pages=build/site-pages
rm -rf "$pages"
mkdir "$pages"
sources . | tar --create --files-from - | tar --extract --directory "$pages"
RUSTDOCFLAGS='--deny warnings' in_workspace doc --quiet --no-deps --features tokio,log
cp -r "$CARGO_TARGET_DIR/doc" "$pages/rust"

NO_MKDOCS_2_WARNING=1 mkdocs build --strict
echo "dev: to read and search it, run: python3 -m http.server --bind 127.0.0.1 --directory build/site" >&2
