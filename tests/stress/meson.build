actors = static_library(
  'actors',
  ['actor.c', 'acts.c', 'checks.c', 'couple.c', 'farewell.c', 'host.c', 'ledger.c'],
  include_directories: public_include,
  # A fuzzer is to be guided by the library's branches, and not by these.
  c_args: cc.get_supported_arguments('-fno-sanitize=fuzzer-no-link'),
  build_by_default: false,
)
stress_dep = declare_dependency(
  link_with: actors,
  include_directories: include_directories('.'),
  dependencies: sennit_static_dep,
)

foreach name : ['burst', 'deaths', 'outage', 'soak']
  executable(name, name + '.c', dependencies: stress_dep, build_by_default: false)
endforeach

# The functions that fault.c stands in for.
fallible = '''
  malloc calloc realloc aligned_alloc posix_memalign strdup mmap64 getaddrinfo getifaddrs getrandom
  memfd_create ftruncate64 fstat64 eventfd timerfd_create epoll_create1 epoll_ctl epoll_wait socket
  bind listen accept4 connect getsockname getpeername send sendmsg recv recvmsg
'''.split()
foreach name : ['faults', 'groups']
  executable(
    name,
    [name + '.c', 'fault.c'],
    dependencies: stress_dep,
    link_args: '-Wl,--wrap=' + ',--wrap='.join(fallible),
    build_by_default: false,
  )
endforeach
