# The simulator links the library statically, and puts its own functions in place of these.
sim_wraps = []
foreach name : [
  'clock_gettime',
  'epoll_wait',
  'getrandom',
  'poll',
  'sn_scheduler_admit',
  'sn_transports_rank',
  'timerfd_settime',
]
  sim_wraps += '-Wl,--wrap=' + name
endforeach

sim_dep = declare_dependency(
  link_whole: static_library(
    'sim',
    files('invariants.c', 'network.c', 'sim.c', 'wires.c'),
    include_directories: [public_include, core_include],
  ),
  include_directories: [core_include, include_directories('.')],
  dependencies: sennit_static_dep,
  link_args: sim_wraps,
)

# This one runs the collectives' algorithms alone, and needs no simulated workers.
test(
  'sim_collectives',
  executable(
    'sim_collectives',
    'collectives.c',
    include_directories: core_include,
    dependencies: [sennit_static_dep, stress_dep],
  ),
  args: get_option('b_sanitize') == 'none' ? ['100', '200'] : ['20', '24'],
  suite: 'sim',
  timeout: 300,
)

# Each program, and its arguments under a sanitizer, where it is many times slower.
workloads = {
  'corners': [],
  'cuts': ['300'],
  'delivery': ['60'],
  'distance': [],
  'fairness': [],
  'farewells': ['100'],
  'flapping': ['30'],
  'openings': ['200'],
  'protocols': [],
  'scale': ['2000'],
}
foreach name, fewer : workloads
  program = executable('sim_' + name, name + '.c', dependencies: [sim_dep, stress_dep])
  arguments = get_option('b_sanitize') == 'none' ? [] : fewer
  test('sim_' + name, program, args: arguments, suite: 'sim', timeout: 300)
  if name == 'protocols'
    # A dial that was closed and replaced speaks after its replacement has welcomed the peer's own.
    test('sim_late_hello', program, args: ['93697', '1'], suite: 'sim')
  endif
endforeach
