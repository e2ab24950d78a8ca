# Tests load it by its path. Its soname is then all that the library needs to find it.
cuda_standin = shared_library(
  'cuda',
  ['driver.c', 'memory.c'],
  soversion: '1',
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
  c_args: '-Wno-missing-prototypes',
)
shared_library('dmabuf', 'dmabuf.c', gnu_symbol_visibility: 'hidden')
