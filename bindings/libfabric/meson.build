# libfabric loads whatever ends in "fi.so" from its own directory, or from FI_PROVIDER_PATH.
provider = shared_module(
  'sennit-fi',
  files(
    'access.c',
    'address.c',
    'atomic.c',
    'av.c',
    'av_ops.c',
    'chores.c',
    'connection.c',
    'counter.c',
    'cq.c',
    'domain.c',
    'endpoint.c',
    'eq.c',
    'fabric.c',
    'held.c',
    'info.c',
    'keys.c',
    'message.c',
    'mr.c',
    'options.c',
    'passive.c',
    'peek.c',
    'peers.c',
    'provider.c',
    'request.c',
    'rma.c',
    'setup.c',
    'tally.c',
    'transfer.c',
    'trigger.c',
    'waitable.c',
    'worker.c',
  ),
  dependencies: [sennit_dep, libfabric, threads],
  c_args: '-fno-plt',
  gnu_symbol_visibility: 'hidden',
  # A worker's thread may still call the log when libfabric unloads its providers at exit.
  link_args: '-Wl,-z,nodelete',
  install: true,
  install_dir: get_option('libdir') / 'libfabric',
  install_rpath: get_option('prefix') == '/usr' ? '' : '$ORIGIN/..',
)

if cmocka.found()
  subdir('tests')
endif
