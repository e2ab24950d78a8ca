foreach name : ['all_reduce', 'first', 'hello', 'kv_cache']
  executable(name, name + '.c', dependencies: sennit_dep)
endforeach
