# The libFuzzer targets, each with the functions that it replaces. Only `./dev fuzz` builds them.
fuzz_targets = {
  'api': [],
  'datagrams': ['sn_iface_receive'],
  'formats': ['sn_crc16', 'sn_keyed_hash'],
  'tls': ['send'],
  'wire': ['sn_handshake_send'],
}

foreach name, wrapped : fuzz_targets
  link_args = ['-fsanitize=fuzzer']
  foreach function : wrapped
    link_args += '-Wl,--wrap=' + function
  endforeach
  executable(
    'fuzz-' + name,
    name + '.c',
    include_directories: core_include,
    dependencies: [stress_dep] + (name == 'datagrams' ? [sim_dep] : []),
    link_args: link_args,
    build_by_default: false,
  )
endforeach
