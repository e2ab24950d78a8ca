support = static_library('libfabric-support', 'support.c', dependencies: [libfabric, cmocka])

environment = {
  'FI_PROVIDER': 'sennit',
  'FI_PROVIDER_PATH': meson.current_build_dir() / '..',
  # Two libraries that Debian's libfabric links would otherwise take over the fatal signals.
  'HFI_NO_BACKTRACE': '1',
  'IPATH_NO_BACKTRACE': '1',
}

topics = ['setup', 'addresses', 'connections', 'messages', 'matching', 'access']
topics += ['completions', 'waiting', 'closing'] + (is_variable('cuda_standin') ? ['devices'] : [])
foreach topic : topics
  program = executable(
    'test_' + topic,
    'test_' + topic + '.c',
    link_with: topic == 'devices' ? [support, cuda_standin] : support,
    dependencies: [libfabric, threads, cmocka],
  )
  foreach way : [['shm', 'domain'], ['shm', 'safe'], ['tcp', 'safe'], ['shm', 'auto']]
    test(
      '-'.join([topic] + way),
      program,
      args: way,
      env: environment,
      depends: provider,
      suite: 'libfabric',
      timeout: 300,
    )
  endforeach
endforeach
