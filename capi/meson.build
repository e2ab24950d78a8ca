capi_sources = files(
  'access.c',
  'array.c',
  'call.c',
  'collective.c',
  'connect.c',
  'context.c',
  'counter.c',
  'endpoint.c',
  'group.c',
  'key.c',
  'library.c',
  'loan.c',
  'message.c',
  'name.c',
  'operation.c',
  'pending.c',
  'post.c',
  'queue.c',
  'reach.c',
  'region.c',
  'send.c',
  'service.c',
  'stream.c',
  'tag.c',
  'wait.c',
  'wait_any.c',
  'worker.c',
)

version_script = meson.project_source_root() / 'abi' / 'sennit.map'

# Packing neighbouring scalar stores into vectors only makes the hot paths slower.
tuning = ['-fno-tree-slp-vectorize']
# GCC would copy and zero short structs with string instructions, which are slow to start.
tuning += '-mstringop-strategy=libcall'
if host_machine.cpu_family() == 'aarch64'
  # Atomics that are chosen at run time would bring a constructor.
  tuning += '-mno-outline-atomics'
endif

# nodelete: the fork handlers cannot be taken back, so their code must stay.
sennit = both_libraries(
  'sennit',
  core_sources + capi_sources,
  include_directories: [public_include, core_include],
  dependencies: [threads, dl],
  c_args: cc.get_supported_arguments(tuning),
  gnu_symbol_visibility: 'hidden',
  pic: true,
  # A subproject would otherwise be held to its parent's standard.
  override_options: 'c_std=c11',
  version: meson.project_version(),
  link_args: [
    '-Wl,--version-script=' + version_script,
    '-Wl,--no-undefined-version',
    '-Wl,-z,nodelete',
  ],
  link_depends: version_script,
  install: true,
)

sennit_dep = declare_dependency(
  link_with: sennit.get_shared_lib(),
  include_directories: public_include,
)
sennit_static_dep = declare_dependency(
  link_with: sennit.get_static_lib(),
  include_directories: public_include,
  dependencies: [threads, dl],
)

# A parent project that does not say which kind it wants gets the first.
static_first = get_option('default_library') == 'static'
foreach static : [static_first, not static_first]
  meson.override_dependency('sennit', static ? sennit_static_dep : sennit_dep, static: static)
endforeach

import('pkgconfig').generate(
  sennit.get_shared_lib(),
  name: 'Sennit',
  filebase: 'sennit',
  description: 'Messages and one-sided access between processes',
  # For bindings that are generated from the header.
  variables: {'header': '${includedir}/sennit.h'},
  uninstalled_variables: {'header': '${srcdir}/include/sennit.h'},
)

# Meson's own module for these files needs CMake to be installed.
foreach name : ['sennit-config.cmake', 'sennit-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'VERSION': meson.project_version(),
      'MAJOR': meson.project_version().split('.')[0],
    },
    install_dir: get_option('libdir') / 'cmake' / 'sennit',
    install_tag: 'devel',
  )
endforeach
