common = static_library(
  'tools-common',
  ['common/json.c', 'common/places.c', 'common/tool.c'],
  include_directories: public_include,
)

tools = {
  'sennit-info': ['info.c', 'reach.c'],
  'sennit-perf': [
    'perf/catalog.c',
    'perf/check.c',
    'perf/child.c',
    'perf/inventory.c',
    'perf/link.c',
    'perf/loans.c',
    'perf/main.c',
    'perf/memory.c',
    'perf/one_sided.c',
    'perf/options.c',
    'perf/pattern.c',
    'perf/report.c',
    'perf/run.c',
    'perf/two_sided.c',
  ],
}

foreach name, sources : tools
  executable(
    name,
    sources,
    dependencies: sennit_dep,
    link_with: common,
    install: true,
    # Find the library that was installed beside the tool, under any prefix.
    install_rpath: get_option('prefix') == '/usr' ? '' : '$ORIGIN/..' / get_option('libdir'),
  )
endforeach
