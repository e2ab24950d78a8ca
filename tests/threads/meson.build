support = static_library('threads-support', 'support.c', dependencies: [sennit_dep, threads])

foreach topic : ['sharing', 'races', 'wakeups']
  program = executable(
    'test_' + topic,
    'test_' + topic + '.c',
    link_with: support,
    dependencies: [sennit_dep, threads, cmocka],
  )
  foreach transport : ['self', 'shm', 'tcp']
    test(
      topic + '-' + transport,
      program,
      args: transport,
      suite: 'threads',
      is_parallel: false,
      timeout: 900,
    )
  endforeach
endforeach
