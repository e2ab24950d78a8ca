bench_support = static_library('bench_support', 'support.c', dependencies: sennit_dep)
foreach name : ['bare', 'collectives', 'hot_path', 'idle', 'matching', 'peers', 'sleep']
  executable(name, name + '.c', link_with: bench_support, dependencies: sennit_dep)
endforeach
