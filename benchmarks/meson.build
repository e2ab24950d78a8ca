bench_support = static_library('bench_support', 'support.c', dependencies: sennit_dep)
foreach name : ['bare', 'collectives', 'crowd', 'distance', 'hot_path', 'idle', 'matching', 'overtake', 'peers', 'ranks', 'sleep']
  executable(name, name + '.c', link_with: bench_support, dependencies: sennit_dep)
endforeach
executable('work', 'work.c', 'work_sennit.c', dependencies: sennit_dep)

openssl = dependency('openssl', version: '>=3', method: 'pkg-config', required: false)
if openssl.found()
  executable(
    'bare_tls',
    'bare_tls.c',
    link_with: bench_support,
    dependencies: [sennit_dep, openssl],
    build_by_default: false,
  )
endif
