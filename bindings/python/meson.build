python = import('python').find_installation(pure: false, modules: ['cffi'])

if get_option('system_library')
  library = dependency('sennit', version: '>=' + meson.project_version())
  header = library.get_variable(pkgconfig: 'header')
else
  library = sennit_static_dep
  header = files('../../include/sennit.h')
endif

native_source = custom_target(
  input: ['native/generate.py', header, 'native/layout.h', 'native/log.h', 'native/engine.h'],
  output: '_native.c',
  command: [python, '@INPUT0@', '@OUTPUT@', '@INPUT1@', '@INPUT2@', '@INPUT3@', '@INPUT4@'],
)

# The stable ABI needs Meson 1.3, and a Python with a GIL.
stable_abi = {}
if meson.version().version_compare('>=1.3.0') and python.get_variable('Py_GIL_DISABLED', 0) != 1
  stable_abi = {'limited_api': '3.11'}
endif

python.extension_module(
  '_native',
  native_source,
  'native/engine.c',
  'native/layout.c',
  'native/log.c',
  'native/quick.c',
  # For the code that cffi writes.
  c_args: cc.get_supported_arguments('-Wno-missing-prototypes', '-Wno-unused-parameter'),
  # Another copy of Sennit in the process must not meet this one's symbols.
  link_args: '-Wl,--exclude-libs,ALL',
  include_directories: 'native',
  dependencies: [library, threads, python.dependency()],
  subdir: 'sennit',
  install: true,
  install_tag: 'python-runtime',
  kwargs: stable_abi,
)

python.extension_module(
  '_memory',
  'native/memory.c',
  dependencies: python.dependency(),
  subdir: 'sennit',
  install: true,
  install_tag: 'python-runtime',
  kwargs: stable_abi,
)

python.install_sources(
  'sennit/__init__.py',
  'sennit/_abandoned.py',
  'sennit/_arrays.py',
  'sennit/_blocking.py',
  'sennit/_buffers.py',
  'sennit/_call.py',
  'sennit/_counter.py',
  'sennit/_dask_tls.py',
  'sennit/_elements.py',
  'sennit/_endpoint.py',
  'sennit/_engine.py',
  'sennit/_errors.py',
  'sennit/_events.py',
  'sennit/_group.py',
  'sennit/_inbox.py',
  'sennit/_joined.py',
  'sennit/_layout.py',
  'sennit/_listener.py',
  'sennit/_loan.py',
  'sennit/_log.py',
  'sennit/_memory.pyi',
  'sennit/_message.py',
  'sennit/_native.pyi',
  'sennit/_pending.py',
  'sennit/_quick.py',
  'sennit/_quick.pyi',
  'sennit/_reactor.py',
  'sennit/_remote.py',
  'sennit/_request.py',
  'sennit/_settings.py',
  'sennit/_shaped.py',
  'sennit/_ssl_context.py',
  'sennit/_stream.py',
  'sennit/_torch.py',
  'sennit/_values.py',
  'sennit/_waiting.py',
  'sennit/_worker.py',
  'sennit/aio.py',
  'sennit/dask.py',
  'sennit/py.typed',
  subdir: 'sennit',
)

python.install_sources(
  'sennit/torch/__init__.py',
  'sennit/torch/_backend.py',
  'sennit/torch/_peers.py',
  'sennit/torch/_tensors.py',
  'sennit/torch/_work.py',
  subdir: 'sennit/torch',
)
