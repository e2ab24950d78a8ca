# rdma-core's headers are optional, and its libraries are loaded at run time.
core_sources += files(
  'abilities.c',
  'address.c',
  'choice.c',
  'device.c',
  'domain.c',
  'events.c',
  'library.c',
  'loopback.c',
  'pool.c',
  'status.c',
)
