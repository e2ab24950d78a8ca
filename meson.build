project(
  'sennit',
  'c',
  version: '1.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized', 'b_ndebug=true'],
)

cc = meson.get_compiler('c')
if host_machine.system() != 'linux' or cc.sizeof('void *') != 8 or host_machine.endian() != 'little'
  error('Sennit runs on 64-bit little-endian Linux.')
endif

add_project_arguments(
  '-D_GNU_SOURCE',
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wformat=2',
    '-Wundef',
    '-Wvla',
  ),
  language: 'c',
)

if not get_option('fast_paths')
  add_project_arguments('-DSN_FAST_PATHS=0', language: 'c')
endif

threads = dependency('threads')
# Like the threads, this is a library of its own before glibc 2.34.
dl = dependency('dl')
public_include = include_directories('include')

if get_option('system_library')
  if not get_option('python')
    error('system_library builds only the Python package: add -Dpython=true.')
  endif
  subdir('bindings/python')
  subdir_done()
endif

install_headers('include/sennit.h')

subdir('core')
subdir('capi')
subdir('man')

if get_option('python')
  subdir('bindings/python')
endif
if get_option('tools')
  subdir('tools')
endif
if get_option('examples')
  subdir('examples')
  subdir('benchmarks')
  subdir('tests/cuda')
endif

# The tests replace functions at link time, which LTO defeats. A parent project gets them, and
# the provider, only if it asks.
want_tests = get_option('tests').disable_auto_if(meson.is_subproject() or get_option('b_lto'))
want_provider = get_option('libfabric').disable_auto_if(meson.is_subproject())
cmocka = dependency('cmocka', required: want_tests)
if cmocka.found()
  subdir('tests')
endif
libfabric = dependency('libfabric', version: '>=1.17', required: want_provider)
if libfabric.found()
  subdir('bindings/libfabric')
endif
