unit_environment = {'RELEASED_WIRE': meson.project_source_root() / 'abi/released-wire'}

# These reach inside the library, so they link it statically.
foreach name : [
  'brisk',
  'containers',
  'copier',
  'exit',
  'formats',
  'golden',
  'matcher',
  'paths',
  'reactor',
  'reduce',
  'ring',
  'spin',
  'text',
  'tls',
]
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    include_directories: core_include,
    dependencies: [cmocka, sennit_static_dep],
  )
  test(name, program, suite: 'unit', timeout: 120, env: unit_environment)
endforeach

if cc.has_header_symbol('openssl/ssl.h', 'SSL_get0_peer_certificate')
  program = executable(
    'test_openssl',
    'test_openssl.c',
    include_directories: [public_include, core_include],
    dependencies: cmocka,
  )
  test('openssl', program, suite: 'unit')
endif
